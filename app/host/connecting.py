"""A store on a server, and a board for the nodes that serve it. A client needs no more, so it loads no node."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Unpack

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.settings import Settings
from callboard.actors.runtime.protocol.trouble import TroubleWatch
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.address import ServerAddress
from callboard.bus.store.store import Store
from callboard.client.addressing import (
    Access,
    find_server,
    working_namespace,
)
from callboard.client.board import Board
from callboard.host.opening import opens_a_board
from callboard.sources.files import PathLike

if TYPE_CHECKING:
    from callboard.bus.nats.jetstream import JetStreamBroker

_SHORTEST_DUPLICATE_WINDOW_SEC = 0.1
"""The server takes 0 to mean its default."""
_LONGEST_DUPLICATE_WINDOW_SEC = 120
"""The server holds these ids in memory. Runs remember them for the rest of the time."""


@asynccontextmanager
async def closing(store: Store) -> AsyncIterator[Store]:
    try:
        yield store
    finally:
        await store.close()


@asynccontextmanager
async def store_on(address: ServerAddress, replicas: int | None, settings: Settings) -> AsyncIterator[Store]:
    """With `replicas` None, as for a client, a store that exists is left as it is."""
    async with store_and_broker(address, replicas, settings) as (store, _):
        yield store


@asynccontextmanager
async def store_and_broker(
    address: ServerAddress, replicas: int | None, settings: Settings
) -> AsyncIterator[tuple[Store, "JetStreamBroker"]]:
    from callboard.bus.nats.jetstream import connect as connect_broker

    broker = await connect_broker(address)
    async with closing(Store(broker)) as store:
        if replicas is not None or not await broker.is_provisioned():
            await broker.reserve(settings.partitions or settings.partitions_if_new, replicas or 1)
            window_sec = min(max(settings.dedupe_sec, _SHORTEST_DUPLICATE_WINDOW_SEC), _LONGEST_DUPLICATE_WINDOW_SEC)
            await asyncio.gather(broker.provision(replicas or 1), broker.outside.provision(replicas or 1, window_sec))
        if replicas is not None:
            await broker.open_filing_connection()
        yield store, broker


@asynccontextmanager
async def board_on(store: Store) -> AsyncIterator[Board]:
    """A client of the nodes that serve the store."""
    catalog = Catalog(store, {})
    session = Session(store, (await read_store_format(store)).partitions, lambda: catalog.sequence, TroubleWatch(store))
    try:
        await asyncio.gather(session.listen(), session.troubles.listen(), catalog.listen())
        yield Board(store, session, catalog, Clock(), None)
    finally:
        await session.hang_up()


@opens_a_board
async def connect(
    url: str | None = None, *, data: PathLike | None = None, namespace: str | None = None, **access: Unpack[Access]
) -> AsyncIterator[Board]:
    """A client of a node elsewhere. With no URL: CALLBOARD_NATS, or else the local server of `data`."""
    async with store_on(find_server(url, data, access), None, Settings()) as store, board_on(store) as board:
        board.namespace = working_namespace(namespace)
        yield board
