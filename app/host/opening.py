"""`asynccontextmanager` for the public ways to get a board, with a word for whoever awaits one instead."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import wraps
from typing import Any, NoReturn, ParamSpec

from callboard.client.board import Board

_Arguments = ParamSpec("_Arguments")


class _Opening:
    def __init__(self, name: str, manager: AbstractAsyncContextManager[Board]) -> None:
        self._name = name
        self._manager = manager

    async def __aenter__(self) -> Board:
        return await self._manager.__aenter__()

    async def __aexit__(self, *raised: Any) -> bool | None:
        return await self._manager.__aexit__(*raised)

    def __await__(self) -> NoReturn:
        name = f"callboard.{self._name}"
        raise TypeError(f"{name}() cannot be awaited; write `async with {name}(...) as board:`")


def opens_a_board(
    function: Callable[_Arguments, AsyncIterator[Board]],
) -> Callable[_Arguments, AbstractAsyncContextManager[Board]]:
    """The declared type has no `__await__`, so a type checker still finds the mistake."""
    managed = asynccontextmanager(function)

    @wraps(function)
    def opening(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Any:
        return _Opening(function.__name__, managed(*arguments, **keywords))

    return opening
