"""A node inside this process, with a client attached."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callboard.activities.catalog import builtin_activities
from callboard.actors.runtime.checkpoint import Pace
from callboard.actors.runtime.clock import Clock, SkippingClock
from callboard.actors.runtime.line import Line
from callboard.actors.runtime.node import STOP_GRACE_SEC, Node, running_node
from callboard.bus.address import ServerAddress
from callboard.bus.memory import MemoryBroker
from callboard.bus.store import Store
from callboard.client import Board
from callboard.sources import PathLike
from callboard.spec.activities import ActivityType


@asynccontextmanager
async def open_store(data: PathLike | None) -> AsyncIterator[Store]:
    """On a local server that keeps its files in `data`, or with None in memory."""
    if data is None:
        store = Store(MemoryBroker())
        try:
            yield store
        finally:
            await store.close()
        return
    from callboard.bus.jetstream import connect
    from callboard.bus.local_server import local_server

    async with local_server(data) as server:
        broker = await connect(ServerAddress(server.url))
        store = Store(broker)
        try:
            await broker.provision()
            yield store
        finally:
            await store.close()


@asynccontextmanager
async def hosted(
    store: Store,
    activities: dict[str, ActivityType],
    clock: Clock,
    *,
    grace_sec: float | None = STOP_GRACE_SEC,
    pace: Pace | None = None,
) -> AsyncIterator[tuple[Node, Board]]:
    async with running_node(store, activities, clock=clock, grace_sec=grace_sec, pace=pace) as node:
        line = Line(store, node.partitions, lambda: node.library.sequence)
        line.on_stored = node.stirred.set
        node.attach(line.name, line.receive, line.couriers)
        node.failed.add_done_callback(lambda failed: line.fail(failed.result()))
        try:
            yield node, Board(line, node.library, clock, activities)
        finally:
            await line.hang_up()


@asynccontextmanager
async def memory(*paths: PathLike, skip_time: bool = False) -> AsyncIterator[Board]:
    """A board with no server. With `skip_time`, waits take no time while you await a result or a reply."""
    clock = SkippingClock() if skip_time else Clock()
    async with open_store(None) as store, hosted(store, builtin_activities(), clock, grace_sec=None) as (_, board):
        await board.deploy(*paths)
        yield board
