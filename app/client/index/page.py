"""One page of the index, held by column: a million rows as objects would take a gigabyte."""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from callboard.actors.runtime.protocol.records import About, IndexPage, Row, RunState
from callboard.client.index.columns import Codes, Ids, LabelColumns, Mask, Times
from callboard.spec.program.labels import Labels

MINUTE_US = 60 * 10**6

_UNKNOWN = About("?", None, 0)


class Kind(NamedTuple):
    """What rows are counted by."""

    state: RunState
    workflow: str | None
    """Empty for the engine's own runs. None for a run of which only the id is known."""
    version: str | None
    machine_state: str | None
    asks: tuple[str, ...]
    namespace: str = ""
    package: str = ""
    is_failing: bool = False
    is_cancelling: bool = False

    @property
    def is_listed(self) -> bool:
        """The engine's own runs are, only when they need an operator."""
        return self.workflow != "" or self.state == "parked"


class Page:
    __slots__ = (
        *("_kind_codes", "_kinds", "_minutes", "_oldest_waits", "current", "ended", "entered", "hashes", "ids"),
        *("is_live", "labels", "rows_by_kind", "sequence", "serials", "started", "waiting", "written_at_us"),
    )

    def __init__(
        self, sequence: int, stored: IndexPage[Row], kinds: Mapping[Any, Kind | None], *, is_live: bool
    ) -> None:
        """`kinds` gives one for a tuple of its fields, or None if such a row only cancels earlier ones."""
        self.sequence, self.written_at_us, self.is_live = sequence, stored.written_at_us, is_live
        rows = stored.rows
        ids, abouts = [row.id for row in rows], [row.about or _UNKNOWN for row in rows]
        self.current: Mask = (1 << len(rows)) - 1
        """The rows that no later one has replaced."""
        self.ids, self.hashes = Ids(ids), array("q", map(hash, ids))
        self.serials = array("q", [row.serial for row in rows])
        self.started = Times([about.started_at_us for about in abouts])
        self.ended = Times([about.ended_at_us or 0 for about in abouts])
        self.waiting = Times([row.waiting_since_us or 0 for row in rows])
        self.entered = Times(
            [0 if row.machine_state is None else row.in_state_since_us or row.waiting_since_us or 0 for row in rows]
        )
        self.labels = LabelColumns([about.labels for about in abouts])
        traits = [
            (
                row.state,
                None if about is _UNKNOWN else about.workflow or "",
                about.version,
                row.machine_state,
                row.asks,
                about.namespace,
                about.package,
                row.is_failing,
                row.is_cancelling,
            )
            for row, about in zip(rows, abouts, strict=True)
        ]
        distinct = list(dict.fromkeys(traits))
        self._kind_codes, self._kinds = Codes(traits, distinct), [kinds[each] for each in distinct]
        self.rows_by_kind = {kind: self._kind_codes.rows_with(code) for code, kind in enumerate(self._kinds) if kind}
        self._minutes: Counter[tuple[str, int, str]] | None = None
        self._oldest_waits: dict[str | None, int] | None = None

    def __len__(self) -> int:
        return len(self.hashes)

    def listed(self) -> Iterator[tuple[Kind, Mask]]:
        for kind, rows in self.rows_by_kind.items():
            if kind.is_listed and (current := rows & self.current):
                yield kind, current

    def rows(self, places: Sequence[int]) -> list[Row]:
        return list(map(self._row, places, self.labels.of(places)))

    def _row(self, place: int, labels: Labels) -> Row:
        kind, about = self._kinds[self._kind_codes[place]], None
        assert kind is not None
        if kind.workflow is not None:
            times = self.started[place], self.ended[place] or None
            about = About(kind.workflow or None, kind.version, *times, kind.namespace, kind.package, labels)
        return Row(
            self.ids[place],
            self.serials[place],
            kind.state,
            about,
            kind.machine_state,
            self.waiting[place] or None,
            kind.asks,
            self.entered[place] or None,
            kind.is_failing,
            kind.is_cancelling,
        )

    def minutes(self) -> Counter[tuple[str, int, str]]:
        """By namespace, how many runs `started` in each minute, and how many ended in each state."""
        if self._minutes is None:
            self._minutes = Counter()
            for kind, rows in self.listed():
                self._minutes.update(
                    [(kind.namespace, at_us // MINUTE_US, "started") for at_us in self.started.of(rows)]
                )
                self._minutes.update(
                    [(kind.namespace, at_us // MINUTE_US, kind.state) for at_us in self.ended.of(rows)]
                )
        return self._minutes

    def oldest_waits(self) -> dict[str | None, int]:
        """By workflow, when the longest wait of its runs began."""
        if self._oldest_waits is None:
            oldest = self._oldest_waits = {}
            for kind, rows in self.listed():
                if since_us := min(self.waiting.of(rows), default=0):
                    oldest[kind.workflow or None] = min(since_us, oldest.get(kind.workflow or None, since_us))
        return self._oldest_waits

    def strike(self, place: int) -> None:
        self.current &= ~(1 << place)
        self._minutes = self._oldest_waits = None
