"""Which fields of its records a workflow reads. The reader of a CSV document needs to know."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from callboard.spec.steps.references import Context, compile_value, path_of, paths_in

_MEASURES = {"tolerance": "amount", "dateWindowDays": "date"}
_SIDES = ("a", "b")


def fields_read(written: Any) -> list[str]:
    """What matchers pair by, and what paths take from a loop's item, a rule's candidate or an array's element."""
    objects = list(_objects_in(written))
    records = {"item", *_SIDES, *_texts([each.get("item_variable_name") for each in objects])}
    paths = list(paths_in(written))
    names: set[str] = set()
    for each in objects:
        paths += map(path_of, _texts(each.get("hasKey")))
        names.update(_texts(each.get("matchOn")), _texts(each.get("descriptionKey")))
    for path in paths:
        for place, (holder, name) in enumerate(pairwise(path)):
            if holder in (records if place == 0 else _SIDES) or holder.isdecimal():
                names.add(name)
    return sorted(names)


def fields_measured(written: Any) -> list[str]:
    """What matchers take for a number or a day."""
    objects = list(_objects_in(written))
    return [field for bound, field in _MEASURES.items() if any(each.get(bound) is not None for each in objects)]


def fields_needed(reference: str | None, loop: dict[str, Any], context: Context) -> list[str]:
    """The fields that a loop, as it is written, reads of that document's records without asking `hasKey` first."""
    if compile_value(loop.get("items_path"))(context) != reference:
        return []
    name = _item_name(loop)
    body = _without_loops_over(name, loop.get("actions_to_execute"))
    tested = {path_of(text)[:2] for each in _objects_in(body) for text in _texts(each.get("hasKey"))}
    return sorted({path[1] for path in paths_in(body) if len(path) > 1 and path[0] == name and path[:2] not in tested})


def _item_name(loop: dict[str, Any]) -> Any:
    return loop.get("item_variable_name") or "item"


def _without_loops_over(name: str, written: Any) -> Any:
    """In the body of an inner loop that gives its items the same name, a path means those."""
    if isinstance(written, list):
        return [_without_loops_over(name, item) for item in written]
    if not isinstance(written, dict):
        return written
    hidden = "actions_to_execute" if _item_name(written) == name else None
    return {key: _without_loops_over(name, item) for key, item in written.items() if key != hidden}


def keys_in(reference: str | None, matcher: dict[str, Any], context: Context) -> list[str]:
    """The fields that a matcher, as it is written, pairs the records of that document by."""
    left, right, keys = (compile_value(matcher.get(name))(context) for name in ("left", "right", "matchOn"))
    return _texts(keys) if reference in (left, right) else []


def _texts(written: Any) -> list[str]:
    return [each for each in (written if isinstance(written, list) else [written]) if isinstance(each, str)]


def _objects_in(written: Any) -> Iterator[dict[str, Any]]:
    if isinstance(written, dict):
        yield written
    if isinstance(written, dict | list):
        for item in written.values() if isinstance(written, dict) else written:
            yield from _objects_in(item)
