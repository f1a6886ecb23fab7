"""Evaluating a task's fields, and checking that they give what the task needs."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.messages import printable
from callboard.actors.behaviours.world import Observer
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.program.activities import RetryPolicy
from callboard.spec.program.tree import Arguments, PolicyOverrides, Value
from callboard.spec.values.storable import keep
from callboard.spec.wording import brief

_Default = TypeVar("_Default")
_LONGEST_ID_BITS = 1024


def misfit(field: str, wanted: str, value: Any, error_type: str = "TypeError") -> WorkflowError:
    return WorkflowError(f"{field} must be {wanted}, not {brief(value)}", error_type)


def value_of(value: Value | None, scope: Scope) -> Any:
    return None if value is None else value.evaluate(scope, {})


def flag(value: Value | None, scope: Scope, default: bool = False) -> bool:
    given = value_of(value, scope)
    return default if given is None else bool(given)


def as_text(field: str, value: Any, default: _Default) -> str | _Default:
    if value is None:
        return default
    if isinstance(value, str):
        return value if value.isascii() else printable(value)
    if type(value) is int and value.bit_length() <= _LONGEST_ID_BITS:  # An id or a code that came as a number.
        return str(value)
    raise misfit(field, "text", value)


def text(field: str, value: Value | None, scope: Scope, default: _Default) -> str | _Default:
    return default if value is None else as_text(field, value.evaluate(scope, {}), default)


def as_number(field: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise misfit(field, "a number", value)
    number: float = max(-1e18, min(value, 1e18))
    return number


def seconds(field: str, value: Value | None, scope: Scope) -> float | None:
    """A wait that was computed from a moment already past is over at once."""
    number = as_number(field, value_of(value, scope))
    return None if number is None else max(0, number)


def run_id(value: Value | None, scope: Scope) -> str | None:
    found = text("target_workflow_id", value, scope, None)
    if found is not None and len(found) > RUN_ID_LENGTH.value:
        raise WorkflowError(RUN_ID_LENGTH.exceeded_by("target_workflow_id"), "EventDeliveryError")
    return found


def mapping(field: str, value: Any) -> dict[Any, Any]:
    """A copy; null counts as empty."""
    if value is not None and not isinstance(value, (dict, Mapping)):
        raise misfit(field, "a mapping", value)
    copy: dict[Any, Any] = keep(value) if value else {}
    return copy


def arguments(written: Arguments, scope: Scope, observer: Observer) -> dict[Any, Any]:
    values = mapping("input", written.value.evaluate(scope, {}))
    for name in written.logged:
        observer.value_logged(name, values.get(name))
    return values


def policy(defaults: RetryPolicy, overrides: PolicyOverrides, scope: Scope) -> RetryPolicy:
    if not overrides:
        return defaults
    changes = {field: _policy_field(field, value.evaluate(scope, {})) for field, value in overrides.items()}
    return defaults.changed(changes)


def _policy_field(field: str, value: Any) -> Any:
    if field == "non_retryable_error_types":
        return tuple(value)
    number = as_number(field, value)
    if number is None:
        raise misfit(field, "a number", value)
    if number < 0:
        raise misfit(field, "0 or more", value, "ValueError")
    if field != "max_attempts":
        return float(number)
    if number != math.floor(number):
        raise misfit(field, "a whole number", value, "ValueError")
    return int(number)
