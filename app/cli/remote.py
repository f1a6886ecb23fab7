"""What the verbs that need a server share: a connection, and a limit on how long they wait."""

import asyncio
import functools
import shlex
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, cast

from callboard.cli.nats_client import import_nats_client
from callboard.cli.options import data_dir_option, data_option, json_option, server_options, timeout_option
from callboard.cli.process import run_until_stopped
from callboard.client.addressing import Access, find_server
from callboard.client.board import Board
from callboard.host.connecting import connect
from callboard.host.read_only import asking_board, reading_board
from callboard.spec.errors import Unavailable
from callboard.spec.program.callers import acting_as, login_name

_P = ParamSpec("_P")

_ANSWER_SEC = 15

Use = Literal["reads", "asks", "writes"]
"""Whether a verb only reads the store, also puts questions to a node, or changes things. Only that makes a store."""


def take_access(options: dict[str, Any]) -> Access:
    return cast("Access", {name: options.pop(name) for name in Access.__annotations__})


async def expect_node(board: Board) -> None:
    """For a verb that may rightly take long, but has no reason to wait for a node to be started."""
    try:
        async with asyncio.timeout(_ANSWER_SEC):
            await board.cluster.ping_node()
    except TimeoutError:
        raise Unavailable(f"no answer within {_ANSWER_SEC} s; is `callboard serve` running?") from None


def with_board(
    use: Use = "reads",
    *,
    waits: bool = False,
    data_is_taken: bool = False,
    dry_run_use: Use = "reads",
    without_id: Callable[[str | None, Path | None, dict[str, Any]], None] | None = None,
) -> Callable[[Callable[Concatenate[Board, _P], Coroutine[Any, Any, None]]], Callable[..., None]]:
    """Makes a verb of a coroutine that takes a board. One that `waits` has no time limit by default.

    `without_id` stands in for it, with no board, if it is given no run.
    """

    def decorate(verb: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
        @functools.wraps(verb)
        def command(nats: str | None, data: Path | None, timeout: float, **options: Any) -> None:
            if without_id is not None and options["run_id"] is None:
                without_id(nats, data, options)
                return
            if data_is_taken:
                data, options["event_data"] = _tell_apart(data, options["event_data"])
            access, actual_use = take_access(options), dry_run_use if options.get("dry_run") else use
            run_until_stopped(call_with_board(verb, nats, data, access, timeout or None, options, actual_use))

        folder_option = data_dir_option if data_is_taken else data_option
        return server_options(folder_option(json_option(timeout_option(0 if waits else _ANSWER_SEC)(command))))

    return decorate


def _tell_apart(folder: Path | None, given: tuple[str, ...]) -> tuple[Path | None, str | None]:
    """`--data` is the event's data, unless it names a data folder, as it does for every other verb."""
    from callboard.bus.nats.local_server import is_data_folder

    event_data = None
    for value in given:
        if is_data_folder(value):
            folder = Path(value)
        else:
            event_data = value
    return folder, event_data


async def call_with_board(
    verb: Callable[..., Coroutine[Any, Any, None]],
    url: str | None,
    data: Path | None,
    access: Access,
    timeout_sec: float | None,
    options: dict[str, Any],
    use: Use = "writes",
) -> None:
    import_nats_client()
    async with _board_for(use, url, data, access, timeout_sec) as board:
        # A node that is there is silent too while a run goes on, so it is asked something that it answers at once.
        probing = asyncio.create_task(_probe(board, timeout_sec / 2)) if timeout_sec and use != "reads" else None
        try:
            async with asyncio.timeout(timeout_sec):
                with acting_as(login_name()):
                    await verb(board, **options)
        except TimeoutError:
            advice = " from the server" if use == "reads" else _advice(board, options.get("run_id"))
            raise Unavailable(f"no answer within {timeout_sec:g} s{advice}") from None
        finally:
            if probing is not None:
                probing.cancel()


def _board_for(
    use: Use, url: str | None, data: Path | None, access: Access, timeout_sec: float | None
) -> AbstractAsyncContextManager[Board]:
    if use == "writes":
        return connect(url, data=data, **access)
    address = find_server(url, data, access)
    return reading_board(address) if use == "reads" else asking_board(address, timeout_sec or _ANSWER_SEC)


def _advice(board: Board, run_id: str | None) -> str:
    contact = board.cluster.contact
    if not contact.is_stored:
        return f": {contact.trouble or 'the server has not acknowledged it'}. What was sent may not have been stored"
    if contact.trouble is not None:
        return f": {contact.trouble}. What was sent is stored, and waits for that"
    if not contact.has_heard:
        return "; is `callboard serve` running? What was sent is stored, and will be applied when it is"
    if run_id is None:
        return ", though a node is running; for longer, give --timeout"
    return f", though a node is running; `callboard status {shlex.quote(run_id)}` says what the run waits for"


async def _probe(board: Board, after_sec: float) -> None:
    await asyncio.sleep(after_sec)
    if not board.cluster.contact.has_heard:
        with suppress(Unavailable):  # The verb's own call reports that.
            await board.cluster.ping_node()
