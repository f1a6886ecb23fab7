"""Tells which of many forms a text may hold, at a cost for each byte that does not grow with their number.

Text and forms are both stripped of what wrapping adds, so a form is found however its lines are broken. The first few
forms are searched for one by one. For the rest the text is cut into pieces of one size: a form that is twice as long
covers a whole piece wherever it lies, so one look-up for each piece finds them all.
"""

import re

from callboard.activities.secrets.spellings import Form

_STRIPPED = b" \t\r\n\\rn"
"""With the letters of an escaped line break, which takes one pass where a search for the escapes would take three."""
_SEARCHED_ONE_BY_ONE = 48
_PIECES = {size: re.compile(b".{%d}" % size, re.DOTALL) for size in (8, 4)}
_PORTION_BYTES = 1 << 16


class FormIndex:
    """One thread at a time may change it, while any other reads."""

    def __init__(self) -> None:
        self._searched: dict[Form, bytes] = {}
        self._by_piece: dict[int, dict[bytes, tuple[Form, ...]]] = {size: {} for size in _PIECES}

    def add(self, form: Form) -> None:
        key = _stripped(form.data)
        pieces = _pieces_of(key) if len(self._searched) >= _SEARCHED_ONE_BY_ONE else ()
        for piece in pieces:
            table = self._by_piece[len(piece)]
            table[piece] = (*table.get(piece, ()), form)
        if not pieces:
            self._searched[form] = key

    def remove(self, form: Form) -> None:
        if self._searched.pop(form, None) is None:
            for piece in _pieces_of(_stripped(form.data)):
                table = self._by_piece[len(piece)]
                if others := tuple(other for other in table[piece] if other != form):
                    table[piece] = others
                else:
                    del table[piece]

    def suspects_in(self, data: bytes) -> set[Form]:
        data = _stripped(data)
        found = {form for form, key in self._searched.copy().items() if key in data}
        for size, table in self._by_piece.items():
            for start in range(0, len(data) if table else 0, _PORTION_BYTES):
                pieces = _PIECES[size].findall(data, start, start + _PORTION_BYTES)
                if hits := set(filter(table.__contains__, pieces)):
                    portion = data[max(0, start - 2 * size) : start + _PORTION_BYTES + 2 * size]
                    near = {form for piece in hits for form in table.get(piece, ())} - found
                    found.update(form for form in near if _stripped(form.data)[1 - 2 * size :] in portion)
        return found


def _stripped(data: bytes) -> bytes:
    return data.translate(None, _STRIPPED)


def _pieces_of(key: bytes) -> set[bytes]:
    """From its end, since the keys of one service begin alike. None if it is too short."""
    for size in _PIECES:
        if len(tail := key[1 - 2 * size :]) == 2 * size - 1:
            return {tail[start : start + size] for start in range(size)}
    return set()
