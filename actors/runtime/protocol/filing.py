"""How a run lies in the store: one record, and a log of its entries.

Both are written many runs to an item, a pack, since each write costs the server an fsync. Packs of records are keys of
the bucket. Packs of log pieces, called pages, are items of one list for each partition. Nothing is ever overwritten: a
run's place in the partition's directory says which record is its current one, and where its log ends.
"""

from msgspec import Raw, Struct

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import loader
from callboard.actors.runtime.protocol.records import Entry

RIDING_BYTES = 16 * 1024
"""A run this small may have its entries beside its record."""

_PIECES_PER_LINK = 8


class Place(Struct, frozen=True, array_like=True, gc=False):
    pack: int
    """The number of the pack with its record."""
    size: int
    """Of its record."""
    head: int = 0
    """The sequence of the page with the last piece of its log. 0 if it has no log."""
    floor: int = 0
    """The log is to be kept from this page on, however old that is. 0 if all of it is only history."""


class LogEnd(Struct, frozen=True, array_like=True, gc=False):
    """What the next piece of a run's log links back to."""

    links: tuple[int, ...] = ()
    """The pages of the last piece, of the last whose number divides by 8, by 64, and so on."""
    pieces: int = 0
    first: int = 0
    """The page of the first piece."""

    @property
    def head(self) -> int:
        return self.links[0] if self.links else 0

    def then(self, page: int) -> "LogEnd":
        """With one more piece, on that page."""
        number = rest = self.pieces + 1
        levels = 1
        while not rest % _PIECES_PER_LINK:
            rest, levels = rest // _PIECES_PER_LINK, levels + 1
        return LogEnd((page,) * levels + self.links[levels:], number, self.first or page)


class LogPiece(Fact, frozen=True):
    run: str
    earlier: LogEnd
    previous: int
    """As in a LogChunk."""
    entries: list[Raw]
    """Encoded, since a page of history needs only a few of them. A piece with none stands for one that was lost."""


class FiledRun(Fact, frozen=True):
    """The run is `record`, then `entries`, then its log past the page `replay_after`."""

    run: str
    record: Raw
    """An encoded RunRecord."""
    has_ended: bool
    entries: list[Raw]
    """A small run's first entries stay here until it needs a log, so that a short run needs none."""
    log: LogEnd
    """As it was when this was filed."""
    replay_after: int
    is_snapshot: bool
    """The record alone is the run as it was then."""


class Whereabouts(Fact, frozen=True):
    """Where a run's history lies."""

    place: Place | None
    tail: list[Entry]
    """What is so far only in the journal."""


load_piece = loader(LogPiece)
load_filed_run = loader(FiledRun)
load_whereabouts = loader(Whereabouts)
