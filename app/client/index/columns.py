"""Columns of a page, which take no object for each row. A set of rows is a mask: a number with a bit for each."""

from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, pairwise

Mask = int

_TO_DIGITS = bytes.maketrans(b"\0\1", b"01")
_FROM_DIGITS = bytes.maketrans(b"01", b"\0\1")
_PICKS = [b"0" * byte + b"1" + b"0" * (255 - byte) for byte in range(256)]
_SEPARATOR = b"\xff"
"""UTF-8 has no use for this byte."""


def mask_of(flags: Iterable[bool]) -> Mask:
    return int(bytes(flags)[::-1].translate(_TO_DIGITS) or b"0", 2)


def places_in(mask: Mask) -> Iterator[int]:
    return compress(count(), f"{mask:b}".encode()[::-1].translate(_FROM_DIGITS))


class Codes:
    """For each row, the number of its value among the distinct ones, as a low byte and a high byte."""

    __slots__ = ("_high", "_low")

    def __init__(self, values: Sequence[Hashable], distinct: Sequence[Hashable]) -> None:
        codes = list(map(dict(zip(distinct, count(), strict=False)).__getitem__, values))
        if len(distinct) <= len(_PICKS):
            self._low, self._high = bytes(codes), b""
        else:
            self._low, self._high = bytes([code & 255 for code in codes]), bytes([code >> 8 for code in codes])

    def __getitem__(self, place: int) -> int:
        return self._low[place] | self._high[place] << 8 if self._high else self._low[place]

    def rows_with(self, code: int) -> Mask:
        low = int(self._low[::-1].translate(_PICKS[code & 255]), 2)
        return low & int(self._high[::-1].translate(_PICKS[code >> 8]), 2) if self._high else low


class Texts:
    """A text or None for each row. Each distinct text is held once."""

    __slots__ = ("_codes", "_joined")

    def __init__(self, values: Sequence[str | None]) -> None:
        distinct = [value for value in dict.fromkeys(values) if value is not None]
        self._codes = Codes(values, [None, *distinct])
        self._joined = _SEPARATOR.join([b"", *map(str.encode, distinct), b""])

    def __getitem__(self, place: int) -> str | None:
        code = self._codes[place]
        return self._joined.split(_SEPARATOR, code + 1)[code].decode() if code else None

    def all(self, size: int) -> list[str | None]:
        distinct = [None, *map(bytes.decode, self._joined.split(_SEPARATOR)[1:])]
        return [distinct[self._codes[place]] for place in range(size)]

    def rows_with(self, text: str) -> Mask:
        at = self._joined.find(_SEPARATOR + text.encode() + _SEPARATOR)
        return 0 if at < 0 else self._codes.rows_with(self._joined.count(_SEPARATOR, 0, at + 1))


class Ids:
    """A text for each row, all different."""

    __slots__ = ("_ends", "joined")

    def __init__(self, ids: Sequence[str]) -> None:
        self.joined = "".join(ids)
        self._ends = array("I", accumulate(map(len, ids), initial=0))

    def __getitem__(self, place: int) -> str:
        return self.joined[self._ends[place] : self._ends[place + 1]]

    def all(self) -> list[str]:
        return [self.joined[start:end] for start, end in pairwise(self._ends)]


class Times:
    """Microseconds since the epoch for each row, or 0."""

    __slots__ = ("_values", "earliest_us", "latest_us", "present")

    def __init__(self, times_us: Sequence[int]) -> None:
        self.earliest_us, self.latest_us = min(filter(None, times_us), default=0), max(times_us, default=0)
        self._values = array("q", times_us if self.latest_us else ())
        self.present = mask_of(map(bool, self._values))
        """The rows that have one."""

    def __getitem__(self, place: int) -> int:
        return self._values[place] if self._values else 0

    def of(self, mask: Mask) -> Iterator[int]:
        """Of those rows that have one."""
        return map(self._values.__getitem__, places_in(mask & self.present))

    def rows_before(self, time_us: int) -> Mask:
        """Of those that have one."""
        if time_us <= self.earliest_us:
            return 0
        return self.present if time_us > self.latest_us else self.present & mask_of(map(time_us.__gt__, self._values))
