"""A durable node with its further processes and its HTTP server: what `callboard serve` and `callboard.serve` run."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack, cast

from msgspec import Struct

from callboard.actors.runtime.protocol.clock import Clock
from callboard.client.addressing import Access, data_folder, find_server, from_environment, working_namespace
from callboard.client.board import Board
from callboard.host.child_nodes import ChildCommand, child_nodes_of, command_for
from callboard.host.code_check import CodeCheck
from callboard.host.hosting import Hosted, hosting
from callboard.host.node_settings import OPTIONS, NodeOptions, processes_of, settings_of
from callboard.host.opening import opens_a_board
from callboard.sources.files import PathLike, Source, Sources
from callboard.spec.wording import did_you_mean
from callboard.web.address import parse_http_address

if TYPE_CHECKING:
    from callboard.web.server import Site

_log = logging.getLogger("callboard")


class ServeOptions(NodeOptions, Access, total=False):
    pass


class Served(Struct, frozen=True):
    hosted: Hosted
    site: "Site | None"
    warnings: list[str]


@asynccontextmanager
async def serving(
    sources: Sources,
    url: str | None,
    data: PathLike | None,
    options: NodeOptions,
    access: Access,
    child_command: ChildCommand | None = None,
    *,
    is_child: bool = False,
) -> AsyncIterator[Served]:
    """A child uses the local server that its parent runs, and leaves HTTP to its parent."""
    settings, processes = settings_of(**options), processes_of(options)
    listen = None if is_child else parse_http_address(options.get("http") or from_environment("http"))
    if sources.problems:
        sources.check()  # Otherwise that waits until the workers' activities are known.
    url, sources.is_served = url or from_environment("nats"), True
    async with AsyncExitStack() as stack:
        hosted = await stack.enter_async_context(
            hosting(
                sources,
                Clock(),
                settings,
                server=find_server(url, data, access) if url or is_child else None,
                data=None if url else data_folder(data),
                port=options.get("nats_port"),
                replicas=options.get("replicas") or 1,
                access=access,
            )
        )
        await hosted.board.schedules.follow(sources.publications.values())
        if child_command is not None and not is_child:
            await stack.enter_async_context(child_nodes_of(hosted.node, processes - 1, child_command))
        hosted.node.begin(CodeCheck(hosted.node, hosted.board.listing).keep_checking())
        site = None
        if listen is not None:
            from callboard.web.server import serving_http

            site = await stack.enter_async_context(serving_http(hosted, data_folder(data), listen))
        yield Served(hosted, site, _warnings(hosted, options))


def _warnings(hosted: Hosted, options: NodeOptions) -> list[str]:
    warnings = []
    if processes_of(options) > (partitions := hosted.node.partitions):
        warnings.append(f"the store has {partitions} partitions, so further nodes only stand by")
    if options.get("no_partitions") and not hosted.node.has_successors:
        warnings.append("no node owns the partitions, so runs stand still until one is started without --no-partitions")
    if hosted.node.is_paused:
        warnings.append("the store is paused; `callboard resume` lets its runs go on")
    return warnings


@opens_a_board
async def serve(
    *paths: Source,
    data: PathLike | None = None,
    nats: str | None = None,
    namespace: str | None = None,
    **given: Unpack[ServeOptions],
) -> AsyncIterator[Board]:
    """A node inside your own program. With no `nats` URL it starts a server on `data`, on a free port by default.

    It takes the options of `callboard serve` as keywords, but serves HTTP only where `http` or CALLBOARD_HTTP says.
    """
    options, access = _split(dict(given))
    options["http"] = options.get("http") or from_environment("http") or "off"
    sources = Sources.of(paths, working_namespace(namespace))
    command = _child_command(paths, sources, nats, data, options, access) if processes_of(options) > 1 else None
    async with serving(sources, nats, data, options, access, command) as served:
        for warning in (*sources.warnings, *served.warnings):
            _log.warning("%s", warning)
        for line in sources.report:
            _log.info("%s", line)
        if served.site is not None:
            _log.info("dashboard and API on %s", served.site.url)
        served.hosted.node.failed.add_done_callback(_log_failure)
        yield served.hosted.board


def _split(given: dict[str, Any]) -> tuple[NodeOptions, Access]:
    known = {*ServeOptions.__annotations__, "data", "nats", "namespace"}
    if unknown := given.keys() - known:
        hint = did_you_mean(min(unknown), known)
        raise TypeError(f"serve() got an unexpected keyword argument {min(unknown)!r}" + (f"; {hint}" if hint else ""))
    options = {name: given.pop(name) for name in OPTIONS if name in given}
    return cast("NodeOptions", options), cast("Access", given)


def _child_command(
    paths: Sequence[Source],
    sources: Sources,
    url: str | None,
    data: PathLike | None,
    options: NodeOptions,
    access: Access,
) -> ChildCommand:
    settings_of(**options)  # So that a wrong one is refused in the usual words.
    places = {"nats": url, "data": os.fspath(data_folder(data)), "namespace": sources.namespace, **access}
    return command_for(paths, options, places)


def _log_failure(failed: asyncio.Future[BaseException]) -> None:
    """The program around it may make no call for a long time, and so would not hear of it."""
    _log.error("the node has stopped, and its runs stand still until a node is started: %s", failed.result())
