"""What the verbs that need a server share: a connection, and a limit on how long they wait."""

import asyncio
import functools
import shlex
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, cast

from callboard.actors.runtime.mail import ROUTER, ReadCursors
from callboard.addressing import Access
from callboard.cli.nats_client import import_nats_client
from callboard.cli.options import data_dir_option, data_option, json_option, server_options, timeout_option
from callboard.cli.process import run_until_stopped
from callboard.client import Board
from callboard.hosting import connect
from callboard.spec.errors import Unavailable

_P = ParamSpec("_P")

_ANSWER_SEC = 15


def take_access(options: dict[str, Any]) -> Access:
    return cast("Access", {name: options.pop(name) for name in Access.__annotations__})


async def expect_node(board: Board) -> None:
    """For a verb that may rightly take long, but has no reason to wait for a node to be started."""
    try:
        async with asyncio.timeout(_ANSWER_SEC):
            await board.line.call_partition(ROUTER, ReadCursors())
    except TimeoutError:
        raise Unavailable(f"no answer within {_ANSWER_SEC} s; is `callboard serve` running?") from None


def with_board(
    *, waits: bool = False, data_is_taken: bool = False
) -> Callable[[Callable[Concatenate[Board, _P], Coroutine[Any, Any, None]]], Callable[..., None]]:
    """Makes a verb of a coroutine that takes a board. One that `waits` has no time limit by default."""

    def decorate(verb: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
        @functools.wraps(verb)
        def command(nats: str | None, data: Path | None, timeout: float, **options: Any) -> None:
            if data_is_taken:
                data, options["event_data"] = _tell_apart(data, options["event_data"])
            run_until_stopped(call_with_board(verb, nats, data, take_access(options), timeout or None, options))

        folder_option = data_dir_option if data_is_taken else data_option
        return server_options(folder_option(json_option(timeout_option(0 if waits else _ANSWER_SEC)(command))))

    return decorate


def _tell_apart(folder: Path | None, given: tuple[str, ...]) -> tuple[Path | None, str | None]:
    """`--data` is the event's data, unless it names a data folder, as it does for every other verb."""
    from callboard.bus.local_server import is_data_folder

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
) -> None:
    import_nats_client()
    async with connect(url, data=data, **access) as board:
        # A node that is there is silent too while a run goes on, so it is asked something that it answers at once.
        probing = asyncio.create_task(_probe(board, timeout_sec / 2)) if timeout_sec else None
        try:
            async with asyncio.timeout(timeout_sec):
                await verb(board, **options)
        except TimeoutError:
            raise Unavailable(f"no answer within {timeout_sec:g} s{_advice(board, options.get('run_id'))}") from None
        finally:
            if probing is not None:
                probing.cancel()


def _advice(board: Board, run_id: str | None) -> str:
    if not board.line.has_heard:
        return "; is `callboard serve` running? What was sent will still be applied"
    if run_id is None:
        return ", though a node is running; for longer, give --timeout"
    return f", though a node is running; `callboard status {shlex.quote(run_id)}` says what the run waits for"


async def _probe(board: Board, after_sec: float) -> None:
    await asyncio.sleep(after_sec)
    if not board.line.has_heard:
        with suppress(Unavailable):  # The verb's own call reports that.
            await board.line.call_partition(ROUTER, ReadCursors())
