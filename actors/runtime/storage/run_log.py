"""Follows the links of one run's log, in either direction. It reads each piece that it gives once."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from callboard.actors.runtime.protocol.filing import LogPiece, load_piece
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.storage.pack_store import PackStore


class RunLog:
    def __init__(self, pack_store: PackStore, run_id: str) -> None:
        self._pack_store = pack_store
        self._run_id = run_id

    async def piece(self, page: int) -> LogPiece | None:
        """None if it has been trimmed, or is damaged."""
        if (part := await self._pack_store.part(-page, self._run_id)) is not None:
            with suppress(Unreadable):
                return load_piece(part)
        return None

    async def forwards(self, head: int, after: int = 0) -> AsyncIterator[tuple[int, LogPiece | None]]:
        """The pieces on the pages past `after` and up to `head`, each with its page."""
        # Each piece waits here until all before it have been given. There are at most eight for each level of links.
        waiting: list[tuple[int, LogPiece | None]] = []
        page: int | None = head if head > after else None
        while page is not None or waiting:
            if page is None:
                after, piece = waiting.pop()
                yield after, piece
            else:
                waiting.append((page, await self.piece(page)))
            later = waiting[-1] if waiting else (0, None)
            links = () if later[1] is None else later[1].earlier.links
            page = next((link for link in reversed(links) if after < link < later[0]), None)

    async def backwards(self, head: int, is_too_late: Callable[[LogPiece], bool]) -> AsyncIterator[LogPiece]:
        """From the last piece that is not too late. It gets there in a few reads, however long the log is."""
        page, piece = head, await self.piece(head) if head else None
        too_early = 0
        while piece is not None and is_too_late(piece):
            for link in sorted({link for link in piece.earlier.links if too_early < link < page}):
                if (earlier := await self.piece(link)) is not None and is_too_late(earlier):
                    page, piece = link, earlier
                    break
                too_early = link
            else:
                break
        while piece is not None:
            if not is_too_late(piece):
                yield piece
            links, piece = sorted({link for link in piece.earlier.links if link < page}), None
            while piece is None and links:  # A damaged piece hides only those up to the next link.
                piece = await self.piece(page := links.pop())
