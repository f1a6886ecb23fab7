"""How the matcher read a CSV document, where that differs from its rows. The step's outputs hold the rows so read."""

from typing import Any

from msgspec import Struct


class Mending(Struct):
    dropped: list[int] = []
    """The indices of rows that are no records."""
    columns: dict[str, list[str]] = {}
    """By field, the cell of each row that is left."""

    def applied_to(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self.dropped:
            rows = [row for index, row in enumerate(rows) if index not in self.dropped]
        for field, cells in self.columns.items():
            rows = [row | {field: cell} for row, cell in zip(rows, cells, strict=True)]
        return rows
