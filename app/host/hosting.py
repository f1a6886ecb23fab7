"""A board with a node of its own, in memory or on a server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from callboard.activities.brokers.access import read_broker
from callboard.activities.catalog import own_activities
from callboard.activities.secrets.store import SecretStore
from callboard.actors.runtime.catalog.activity_offers import add_workers_offers, offer_as_node
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Functions
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.node.node import Node, new_node, running
from callboard.actors.runtime.node.store_monitor import StoreMonitor
from callboard.actors.runtime.protocol.clock import Clock, SkippingClock
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.actors.runtime.protocol.trouble import TroubleWatch
from callboard.bus.address import ServerAddress
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.client.addressing import Access, address_of
from callboard.client.board import Board
from callboard.host.admission import admit, code_of
from callboard.host.connecting import closing, store_and_broker
from callboard.host.dependencies import provide_dependencies
from callboard.host.node_settings import fitted_to
from callboard.host.opening import opens_a_board
from callboard.observing import observe
from callboard.sources.files import PathLike, Source, Sources
from callboard.spec.errors import Refused, Unavailable
from callboard.spec.program.activities import ActivityType
from callboard.spec.program.refs import DEFAULT_NAMESPACE

if TYPE_CHECKING:
    from callboard.bus.nats.local_server import LocalServer

IN_MEMORY = Settings(stop_grace_sec=None, lease_sec=None, pace=Pace(isolation_sec=0))

_SERVER_CHECK_SEC = 0.5


class Hosted(Struct, frozen=True):
    node: Node
    board: Board
    url: str
    """Without its secrets."""


@asynccontextmanager
async def node_on(
    store: Store,
    activities: dict[str, ActivityType],
    clock: Clock,
    settings: Settings,
    url: str = "memory",
    functions: Functions | None = None,
    data: PathLike | None = None,
    monitor: StoreMonitor | None = None,
    namespace: str = DEFAULT_NAMESPACE,
) -> AsyncIterator[Hosted]:
    node = await new_node(store, activities, {} if functions is None else functions, clock, settings, monitor)
    if settings.takes_partitions:
        node.read_code = lambda: code_of(namespace, node.catalog.functions, activities)
    session = Session(
        store, node.partitions, lambda: node.catalog.sequence, monitor.watch if monitor else TroubleWatch(store)
    )
    session.on_stored = node.wakeup.set
    node.attach(session.name, session.receive, session.all_mail_senders)
    node.failed.add_done_callback(lambda failed: session.fail(failed.result()))
    try:
        board = Board(store, session, node.catalog, clock, activities if settings.takes_partitions else None)
        board.namespace = namespace
        observe(node)
        provide_dependencies(node.executor, board, data, embedded_node)
        node.read_broker = partial(read_broker, board.secrets)
        if settings.lease_sec is not None:
            await session.listen()
        async with running(node, settings.stop_grace_sec):
            yield Hosted(node, board, url)
    finally:
        await session.hang_up()


def embedded_node(
    store: Store, activities: dict[str, ActivityType], clock: Clock, functions: Functions
) -> AbstractAsyncContextManager[Hosted]:
    """For a workflow that runs inside an activity."""
    return node_on(store, activities, clock, structs.replace(IN_MEMORY, partitions=1), functions=functions)


@asynccontextmanager
async def hosting(
    sources: Sources,
    clock: Clock,
    settings: Settings,
    *,
    server: ServerAddress | None = None,
    data: PathLike | None = None,
    port: int | None = None,
    replicas: int = 1,
    access: Access | None = None,
    broker: MemoryBroker | None = None,
) -> AsyncIterator[Hosted]:
    """A node on `server`, or on a local one that keeps its files in `data`, or else in memory, on `broker` if given."""
    async with AsyncExitStack() as stack:
        local = None
        if server is None and data is not None:
            from callboard.bus.nats.local_server import local_server

            if replicas != 1:
                raise Refused("the local server keeps one copy; for --replicas, name a cluster with --nats")
            local = await stack.enter_async_context(local_server(data, port))
            server = address_of(local.url, access or {})
        if server is None:
            store = await stack.enter_async_context(closing(Store(broker or MemoryBroker())))
        else:
            store, jetstream = await stack.enter_async_context(store_and_broker(server, replicas, settings))
            settings = await fitted_to(jetstream, settings)
        # Before any write, since a full store takes none until the monitor has released its reserve.
        monitor = None if store.space is None else StoreMonitor(store, store.space, local)
        if monitor is not None:
            await stack.enter_async_context(monitor.running())
        if settings.lease_sec is not None:
            await SecretStore(store, data).check_key()
        if settings.takes_partitions:
            await _prepare(store, sources, settings)
        url = "memory" if server is None else server.redacted_url
        hosted = await stack.enter_async_context(
            node_on(
                store, sources.activities, clock, settings, url, sources.workflows, data, monitor, sources.namespace
            )
        )
        if settings.takes_partitions:
            await _offer_while_eligible(hosted.node, sources)
        else:
            await hosted.board.publish(sources)  # As a client does, against what the owners have loaded.
        if store.outside is not None:
            from callboard.actors.runtime.node.gateway import serving_requests

            await stack.enter_async_context(
                serving_requests(store.outside, hosted.board.session, hosted.node, settings.stop_grace_sec or 0)
            )
        if local is not None:
            stack.callback(asyncio.create_task(_watch_server(local, hosted.node)).cancel)
        yield hosted


async def _prepare(store: Store, sources: Sources, settings: Settings) -> None:
    if settings.lease_sec is not None:
        await add_workers_offers(store, sources.activities)
        sources.check()
        await admit(store, code_of(sources.namespace, sources.workflows, sources.activities), settings.lease_sec)
    # Before the node starts, so that events which came while it was down meet the new triggers.
    await sources.publish(Catalog(store, {}))


async def _offer_while_eligible(node: Node, sources: Sources) -> None:
    """Documents are checked against the offers, so these have to be those of the nodes that will run them."""
    offer = partial(offer_as_node, node.store, sources.activities, own_activities())
    node.on_eligible = lambda: node.begin(offer())
    if not node.stands_by:
        await offer()


async def _watch_server(local: "LocalServer", node: Node) -> None:
    while local.is_running:  # noqa: ASYNC110 - it is not this loop's child, and offers nothing to wait on.
        await asyncio.sleep(_SERVER_CHECK_SEC)
    node.fail(Unavailable(f"the local NATS server has stopped; its log is {local.log}"))


def in_memory_node(sources: Sources, *, skip_time: bool = False) -> AbstractAsyncContextManager[Hosted]:
    return hosting(sources, SkippingClock() if skip_time else Clock(), IN_MEMORY)


@opens_a_board
async def memory(*paths: Source, skip_time: bool = False) -> AsyncIterator[Board]:
    """A board with no server. With `skip_time`, waits take no time while you await a result or a reply."""
    sources = Sources.of(paths)
    sources.check()
    async with in_memory_node(sources, skip_time=skip_time) as hosted:
        await hosted.board.schedules.follow(sources.publications.values())
        yield hosted.board
