"""Columns of a page, which take no object for each row. A set of rows is a mask: a number with a bit for each."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, count, pairwise

from callboard.spec.program.labels import Labels

Mask = int

_TO_DIGITS = bytes.maketrans(b"\0\1", b"01")
_FROM_DIGITS = bytes.maketrans(b"01", b"\0\1")
_PICKS = [b"0" * byte + b"1" + b"0" * (255 - byte) for byte in range(256)]
_COLUMN_ROWS = 32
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


class _Texts:
    """A text or None for each row. Each distinct text is held once."""

    __slots__ = ("_codes", "_joined")

    def __init__(self, values: Sequence[str | None]) -> None:
        distinct = [value for value in dict.fromkeys(values) if value is not None]
        self._codes, self._joined = Codes(values, [None, *distinct]), _joined(distinct)

    def of(self, places: Sequence[int]) -> list[str | None]:
        codes = [self._codes[place] for place in places]
        texts = self._joined.split(_SEPARATOR, max(codes, default=0) + 1)
        return [texts[code].decode() if code else None for code in codes]

    def rows_with(self, text: str) -> Mask:
        return next((self._codes.rows_with(number + 1) for number in _numbers_of(text, self._joined)), 0)


class LabelColumns:
    """A name that many rows have gets a column. Other labels are listed, or names made of data would each cost one."""

    __slots__ = ("_columns", "_listed", "_listed_places")

    def __init__(self, labels: Sequence[Labels]) -> None:
        names = Counter(chain.from_iterable(labels))
        columns = self._columns = {
            name: _Texts([each.get(name) for each in labels]) for name, rows in names.items() if rows >= _COLUMN_ROWS
        }
        others = [
            (place, f"{name}={text}")
            for place, each in (enumerate(labels) if len(columns) < len(names) else ())
            for name, text in each.items()
            if name not in columns
        ]
        self._listed_places = array("H", [place for place, _ in others])
        self._listed = _joined(pair for _, pair in others)

    def of(self, places: Sequence[int]) -> list[Labels]:
        found: list[Labels] = [{} for _ in places]
        for name, column in self._columns.items():
            for labels, text in zip(found, column.of(places), strict=True):
                if text is not None:
                    labels[name] = text
        listed, owners = self._listed.split(_SEPARATOR)[1:], self._listed_places
        for labels, place in zip(found, places, strict=True) if owners else ():
            for pair in listed[bisect_left(owners, place) : bisect_right(owners, place)]:
                name, _, text = pair.decode().partition("=")
                labels[name] = text
        return [dict(sorted(labels.items())) for labels in found]

    def rows_with(self, name: str, text: str) -> Mask:
        if name in self._columns:
            return self._columns[name].rows_with(text)
        return sum(1 << self._listed_places[number] for number in _numbers_of(f"{name}={text}", self._listed))


def _joined(texts: Iterable[str]) -> bytes:
    return _SEPARATOR.join([b"", *map(str.encode, texts), b""])


def _numbers_of(text: str, joined: bytes) -> Iterator[int]:
    """Where it is among the texts, counted from 0."""
    needle, at = _joined([text]), -1
    while (at := joined.find(needle, at + 1)) >= 0:
        yield joined.count(_SEPARATOR, 0, at)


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
