"""Long lists of records that hold only JSON's types, which can be copied and encoded without a visit to each value.

They are looked at a whole level at a time, so that the loops are the interpreter's own.
"""

from collections.abc import Iterator
from itertools import chain, compress, repeat
from operator import is_, length_hint
from typing import Any

from msgspec import Struct, msgpack

from callboard.spec.limits import NESTING, VALUE_SIZE

MANY = 64
"""A shorter list gains nothing."""
DEEPEST = 8
_PORTION = 256
"""Small enough to stay in the processor's cache from one pass to the next."""

_SCALARS = frozenset({type(None), bool, int, float, str})
_PLAIN = _SCALARS | {dict, list}


class Encoded(Struct):
    """Stands for a list in a value that is on its way to being encoded, or that a steps run keeps folded."""

    data: bytes
    opened: list[Any] | None = None


class _NotPlain(Exception):
    pass


def _levels(records: list[Any]) -> Iterator[list[Any]]:
    """The keys and the values at each depth. Each is given before the next is gathered, so a caller can stop."""
    level = records
    for _ in range(DEEPEST):
        yield level
        types = set(map(type, level))
        if types <= _SCALARS:
            return
        if not types <= _PLAIN:
            break
        mappings, lists = _those(dict, level, types), _those(list, level, types)
        keys = list(chain.from_iterable(mappings))
        if not {str}.issuperset(map(type, keys)):
            break
        yield keys
        level = list(chain.from_iterable(chain(map(dict.values, mappings), lists)))
    raise _NotPlain


def _those(cls: type, level: list[Any], types: set[type]) -> list[Any]:
    if cls not in types:
        return []
    return level if len(types) == 1 else list(compress(level, map(is_, map(type, level), repeat(cls))))


def _portions(records: list[Any]) -> Iterator[list[Any]]:
    return (records[start : start + _PORTION] for start in range(0, len(records), _PORTION))


def encoded(records: list[Any], room: int | None = None) -> bytes | None:
    """As MessagePack. None unless they are plain, with no more items and characters than `room`."""
    try:
        for level in chain.from_iterable(map(_levels, _portions(records))):
            if room is not None and (room := room - sum(map(length_hint, level))) < 0:
                return None
        return msgpack.encode(records)
    except (_NotPlain, OverflowError, UnicodeEncodeError):
        return None


def copied(records: list[Any], room: int) -> tuple[list[Any], int] | None:
    """A deep copy, and its count of items and characters. None unless they are plain and that is within `room`."""
    copy: list[Any] = []
    size = len(records)
    try:
        for portion in _portions(records):
            levels = 0
            for level in _levels(portion):
                size, levels = size + sum(map(length_hint, level)), levels + 1
                if size > room:
                    return None
            is_flat = levels == 3 and {dict}.issuperset(map(type, portion))  # The records, their keys and their values.
            copy += map(dict.copy, portion) if is_flat else msgpack.decode(msgpack.encode(portion))
    except (_NotPlain, OverflowError, UnicodeEncodeError):
        return None
    return copy, size


def packed(value: Any) -> Any:
    """The same, with the long lists of records in a mapping encoded already, so that `keep` need not copy them."""
    if type(value) is not dict or list not in map(type, value.values()) or NESTING.value <= DEEPEST + 1:
        return value
    room, result = VALUE_SIZE.value, dict(value)
    for name, item in value.items():
        if type(item) is list and len(item) >= MANY and type(item[0]) is dict:
            if (data := encoded(item, room)) is None:
                break
            room, result[name] = room - len(data), Encoded(data)
    return result
