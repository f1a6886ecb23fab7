"""Boards and stores for commands that only look. Unlike `connect`, they never make a store."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import NoReturn

from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.partition_records import StoreFormat
from callboard.actors.runtime.storage.store_format import STORE_KEY, is_made
from callboard.bus.address import ServerAddress
from callboard.bus.broker import Item, Keyspace
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.frames import frame
from callboard.bus.store.store import Store
from callboard.client.addressing import working_namespace
from callboard.client.board import Board
from callboard.host.connecting import board_on, closing
from callboard.spec.errors import Refused, Unavailable

NO_STORE = "there is no store here yet; start `callboard serve`, or check --nats, --data and --prefix"

_LOOK_AGAIN_SEC = 0.1


class _NoStore(MemoryBroker):
    """Reads as a new store would, and takes no write."""

    async def read_last(self, keyspace: Keyspace, key: str) -> Item | None:
        return Item(1, frame(dump(StoreFormat(1)))) if (keyspace, key) == (Keyspace.META, STORE_KEY) else None

    async def append(self, keyspace: Keyspace, key: str, data: bytes, after: int | None) -> NoReturn:
        raise Unavailable(NO_STORE)


@asynccontextmanager
async def existing_store(address: ServerAddress, patience_sec: float | None = 0) -> AsyncIterator[Store | None]:
    """None if the server has none, and nobody makes one in that time."""
    from callboard.bus.nats.jetstream import connect

    broker, loop = await connect(address), asyncio.get_running_loop()
    began = loop.time()
    async with closing(Store(broker)) as store:
        while not (await broker.has_keyspace(Keyspace.META) and await is_made(store)):
            if patience_sec is not None and loop.time() - began >= patience_sec:
                yield None
                return
            await asyncio.sleep(_LOOK_AGAIN_SEC)
        if not await broker.is_provisioned():
            raise Refused("some of the store's streams are missing; `callboard doctor` says which")
        yield store


@asynccontextmanager
async def reading_board(address: ServerAddress | None) -> AsyncIterator[Board]:
    """Where there is no store, or with no address, everything is empty."""
    async with (
        existing_store(address) if address else nullcontext() as found,
        nullcontext(found) if found else closing(Store(_NoStore())) as store,
        _board(store) as board,
    ):
        yield board


@asynccontextmanager
async def asking_board(address: ServerAddress, patience_sec: float | None) -> AsyncIterator[Board]:
    """For questions to a node. One that is just starting is given that long to make its store."""
    async with existing_store(address, patience_sec) as store:
        if store is None:
            raise Unavailable(NO_STORE)
        async with _board(store) as board:
            yield board


@asynccontextmanager
async def _board(store: Store) -> AsyncIterator[Board]:
    async with board_on(store) as board:
        board.namespace = working_namespace(None)
        yield board
