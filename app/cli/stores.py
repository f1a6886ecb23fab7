"""For the verbs that need a server but no node. They start a data folder's own server if nobody has."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from callboard.bus.address import ServerAddress
from callboard.bus.nats.local_server import is_data_folder, local_server, running_url
from callboard.cli.options import data_option, json_option, server_options, timeout_option
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import Use, call_with_board, take_access
from callboard.client.addressing import Access, address_of, data_folder, find_server, from_environment
from callboard.client.board import Board
from callboard.host.read_only import reading_board
from callboard.spec.errors import PermanentError, Refused

_Verb = Callable[..., Coroutine[Any, Any, None]]


@asynccontextmanager
async def server_for(
    url: str | None, data: Path | None, access: Access, replicas: int | None = None
) -> AsyncIterator[ServerAddress]:
    """Only a restore, which gives `replicas`, may make a new folder."""
    folder = data_folder(data)
    is_idle = not (url or from_environment("nats") or running_url(folder))
    async with AsyncExitStack() as stack:
        if is_idle and (replicas is not None or is_data_folder(str(folder))):
            if replicas not in (None, 1):
                raise Refused("the local server keeps one copy; for --replicas, name a cluster with --nats")
            address = address_of((await stack.enter_async_context(local_server(folder))).url, access)
        else:
            address = find_server(url, data, access)
        yield address


def with_store(use: Use) -> Callable[[_Verb], Callable[..., None]]:
    """Makes a verb of a coroutine that takes a board."""

    def decorate(verb: _Verb) -> Callable[..., None]:
        @functools.wraps(verb)
        def command(nats: str | None, data: Path | None, timeout: float, **options: Any) -> None:
            run_until_stopped(_call(verb, use, nats, data, take_access(options), timeout or None, options))

        return server_options(data_option(json_option(timeout_option(0)(command))))

    return decorate


async def _call(
    verb: _Verb,
    use: Use,
    url: str | None,
    data: Path | None,
    access: Access,
    timeout_sec: float | None,
    options: dict[str, Any],
) -> None:
    folder = None if url or from_environment("nats") else Path(data_folder(data))

    async def on_board(board: Board) -> None:
        board.secrets.folder = folder
        try:
            await verb(board, **options)
        except PermanentError as error:
            raise Refused(error.error_message) from None

    async with AsyncExitStack() as stack:
        if folder is not None and (data is not None or is_data_folder(str(folder))) and running_url(folder) is None:
            if use == "reads" and not is_data_folder(str(folder)):
                await on_board(await stack.enter_async_context(reading_board(None)))
                return
            url = (await stack.enter_async_context(local_server(folder))).url
        await call_with_board(on_board, url, data, access, timeout_sec, {}, use)
