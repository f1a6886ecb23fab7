"""Texts that are few edits apart.

Cut a text into two more pieces than there may be edits, and two of them must occur unchanged in any text that is close
enough. So only those right texts need a try that have all the pairs of letters of two pieces. Each pair of letters has
a set of bits, one for each right text, which makes that a few operations on integers.
"""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import islice, pairwise

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extract_iter

from callboard.activities.steps.portions import portions

_SETS = 4093
"""Pairs of letters share this many sets, so that a large alphabet costs no more memory."""
_FIRST_BATCH = 4
_BATCH_LETTERS = 100_000
_MARK_FILLED = bytes([0] + [1] * 255)
_BITS = [[bit for bit in range(8) if byte >> bit & 1] for byte in range(256)]


def _sets_of(text: str) -> list[int]:
    return [(first * 131 + second) % _SETS for first, second in pairwise(map(ord, text))]


class Similarity:
    def __init__(self, left: list[str], right: list[str], threshold: Decimal) -> None:
        self._left, self._right = left, right
        # In whole numbers: as floats, a score that is just the threshold may come out below it.
        self._slack, self._whole = (1 - Fraction(threshold) / 100).as_integer_ratio()
        self._rough_cutoff = max(0.0, float(threshold) / 100 - 1e-6)

    def passing(self, left: int, candidates: Iterator[int]) -> Iterator[int]:
        text, right, size = self._left[left], self._right, _FIRST_BATCH
        for other in islice(candidates, size):
            if self._is_close(text, right[other]):
                yield other
        while batch := list(islice(candidates, size := min(4 * size, _BATCH_LETTERS // (len(text) + 1) + 1))):
            texts = list(map(right.__getitem__, batch))
            close = extract_iter(text, texts, scorer=Levenshtein.normalized_similarity, score_cutoff=self._rough_cutoff)
            yield from (batch[place] for other, _, place in close if self._is_close(text, other))

    def shortlist(self, left: int, most: int) -> Iterator[int] | None:
        text, kept = self._left[left], self._whole - self._slack
        # The other text may be the longer, by as many letters as there are edits.
        count = len(text) * self._slack // kept + 2 if kept else len(text)
        if not text or len(text) < 2 * count:
            return None
        sets, having, once, twice = _sets_of(text), self._having, 0, 0
        for start, end in pairwise(len(text) * piece // count for piece in range(count + 1)):
            whole = having[sets[start]]
            for number in sets[start + 1 : end - 1]:
                whole &= having[number]
            twice |= once & whole
            once |= whole
        return self._members(twice) if twice.bit_count() <= most else None

    def _is_close(self, text: str, other: str) -> bool:
        allowed = max(len(text), len(other)) * self._slack // self._whole
        return Levenshtein.distance(text, other, score_cutoff=allowed) <= allowed

    @cached_property
    def _having(self) -> list[int]:
        rows = [bytearray(len(self._right) // 8 + 1) for _ in range(_SETS)]
        for portion in portions(len(self._right), 256):
            for index, text in enumerate(self._right[portion], portion.start):
                place, bit = index // 8, 1 << index % 8
                for number in _sets_of(text):
                    rows[number][place] |= bit
        return [int.from_bytes(row, "little") for row in rows]

    def _members(self, bits: int) -> Iterator[int]:
        row = bits.to_bytes(len(self._right) // 8 + 1, "little")
        marks, place = row.translate(_MARK_FILLED), -1
        while (place := marks.find(1, place + 1)) >= 0:
            for bit in _BITS[row[place]]:
                yield 8 * place + bit
