"""Whether the store and the nodes answer: `board.cluster`."""

from msgspec import Struct

from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import ROUTER, ReadCursors
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.store.store import Store


class Contact(Struct, frozen=True):
    """How far a client's calls have come, for explaining one that has no answer."""

    is_stored: bool
    """Whether the server has acknowledged all that was sent."""
    trouble: str | None
    """What is known to be wrong with the store."""
    has_heard: bool
    """Whether any node has answered."""


class Cluster:
    def __init__(self, store: Store, session: Session) -> None:
        self._store = store
        self._session = session

    @property
    def partitions(self) -> int:
        return len(self._session.mail_senders)

    @property
    def contact(self) -> Contact:
        session, stall = self._session, self._store.oldest_stall
        trouble = session.troubles.trouble or (stall and stall.cause)
        return Contact(stall is None and session.has_stored_all, str(trouble) if trouble else None, session.has_heard)

    async def ping_store(self) -> None:
        """Returns once the store has answered a read."""
        await read_store_format(self._store)

    async def ping_node(self) -> None:
        """Returns once a node has answered, which it does at once whatever its runs are doing."""
        await self._session.call_partition(ROUTER, ReadCursors())
