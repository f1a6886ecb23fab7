"""The `labels` of a header or of a trigger."""

from collections.abc import Callable
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import compile_value, mapping_of
from callboard.spec.limits import LABELS
from callboard.spec.program.labels import with_labels
from callboard.spec.program.tree import Value
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import header_models
from callboard.spec.wfspec.reader import Reader, constant_of

_Complain = Callable[[Path, str, str | None], None]


def compile_header_labels(reader: Reader, metadata: header_models.Metadata | None) -> Value | None:
    """A mistake is only a warning: `metadata` is open, so a published document may have its own use for the key."""

    def warn(path: Path, message: str, hint: str | None) -> None:
        reader.warn(path, f"{message}, so runs do not get it as a label", hint)

    if metadata is None or metadata.labels is None:
        return None
    if not isinstance(metadata.labels, dict):
        warn((*metadata.at, "labels"), "'labels' is not a mapping", "write {name: text}")
        return None
    return _compile(metadata.labels, (*metadata.at, "labels"), warn)


def compile_trigger_labels(reader: Reader, trigger: header_models.EventTrigger) -> Value | None:
    return _compile(trigger.labels or {}, (*trigger.at, "labels"), reader.report)


def _compile(written: dict[Any, Any], path: Path, complain: _Complain) -> Value | None:
    sound: dict[str, Value] = {}
    for name, raw in written.items():
        if len(sound) == LABELS.value:
            complain((*path, name), LABELS.exceeded_by("the mapping"), None)
        elif (value := _compile_one(name, raw, (*path, name), complain)) is not None:
            sound[name] = value
    return mapping_of(sound) if sound else None


def _compile_one(name: Any, raw: Any, path: Path, complain: _Complain) -> Value | None:
    problems: list[tuple[str, str | None]] = []
    value = compile_value(raw, lambda _, message, hint: problems.append((message, hint)))
    try:
        is_computed = isinstance(raw, str) and not value.is_constant
        with_labels({}, {name: "" if problems or is_computed else constant_of(value) if isinstance(raw, str) else raw})
    except WorkflowError as error:
        problems.append((error.error_message, None))
    for message, hint in problems:
        complain(path, message, hint)
    return None if problems else value
