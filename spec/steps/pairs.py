"""A matcher's three outputs, from its two sides and the partner that each left record found."""

from collections.abc import Callable
from itertools import compress, repeat
from operator import is_not, not_
from typing import Any

from msgspec import Raw, Struct

from callboard.spec.values.encoded_lists import encoded_items, list_of
from callboard.spec.values.plain import Encoded


class _EncodedPair(Struct, gc=False):
    a: Raw
    b: Raw


def matched_and_unmatched(left: Any, right: Any, partners: list[Any]) -> list[Any]:
    """If a side is folded, no record is opened."""
    if Encoded not in (type(left), type(right)):
        return _sorted_out(left, right, partners, lambda a, b: {"a": a, "b": b})
    return list(map(list_of, _sorted_out(encoded_items(left), encoded_items(right), partners, _EncodedPair)))


def _sorted_out(left: list[Any], right: list[Any], partners: list[Any], pair: Callable[[Any, Any], Any]) -> list[Any]:
    has_one = list(map(is_not, partners, repeat(None)))
    taken = list(compress(partners, has_one))
    is_free = bytearray([1]) * len(right)
    for index in taken:
        is_free[index] = 0
    return [
        list(map(pair, compress(left, has_one), map(right.__getitem__, taken))),
        list(compress(left, map(not_, has_one))),
        list(compress(right, is_free)),
    ]
