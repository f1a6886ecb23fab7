"""What an action's file sets is the limit of what a model may do with that action, since data can steer a model."""

from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.steps.conditions import equal

_OPEN_TO_ADDITIONS = ("where", "fields")


def within(preset: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """Both together. Raises WorkflowError, so that the model never takes the result for the one that it asked for."""
    joined = asked | preset
    for name in preset.keys() & asked.keys():
        if name in _OPEN_TO_ADDITIONS and isinstance(preset[name], dict) and isinstance(asked[name], dict):
            joined[name] = asked[name] | preset[name]
    for name, value in asked.items():
        _check(name, value, joined[name], may_add=name in _OPEN_TO_ADDITIONS)
    if joined.get("operation") in ("write", "upsert"):
        _check_row(preset, asked)
    return joined


def _check(name: str, asked: Any, preset: Any, *, may_add: bool) -> None:
    if may_add and isinstance(asked, dict) and isinstance(preset, dict):
        for column in asked:
            _check(f"{name}.{column}", asked[column], preset.get(column, asked[column]), may_add=False)
    elif asked is not None and not equal(asked, preset):
        raise _fixed(name)


def _check_row(preset: dict[str, Any], asked: dict[str, Any]) -> None:
    """These operations ignore `where`, lay `fields` over the pairs, and take `key_fields` before `keys`."""
    if "where" in preset and "operation" not in preset:
        raise _fixed("where")
    keys, values = preset.get("keys"), preset.get("values")
    if isinstance(keys, list) and isinstance(values, list):
        pairs = {key: value for key, value in zip(keys, values, strict=False) if isinstance(key, str)}
        _check("fields", asked.get("fields") or {}, pairs, may_add=True)
    if keys is not None and "key_fields" not in preset:
        _check("key_fields", asked.get("key_fields"), keys, may_add=False)


def _fixed(name: str) -> WorkflowError:
    return WorkflowError(f"this tool sets {name!r} itself, and a call cannot change that", "ValidationError")
