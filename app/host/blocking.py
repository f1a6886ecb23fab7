"""The client for code that does not await. It wraps the async one, so whatever a Board can do, a SyncBoard can.

Calls are listed here only for their types. Generic ones are spelled out, as `blocking` loses a type variable's default.
"""

# The arguments `input` and `id` have the names that the client gives them.
# ruff: noqa: A002

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from msgspec import Struct
from typing_extensions import TypeForm, TypeVar

from callboard.client.addressing import Access
from callboard.client.board import Board, Named
from callboard.client.handle import Run
from callboard.client.history import HistoryItem
from callboard.host.connecting import connect
from callboard.host.facade import Facade, blocking
from callboard.host.loop_thread import LoopThread
from callboard.sources.files import PathLike
from callboard.spec.program.code import WorkflowRef

_Inner = TypeVar("_Inner")
_T = TypeVar("_T")
_In = TypeVar("_In", default=Any)
_Out = TypeVar("_Out", default=Any)
_Out_co = TypeVar("_Out_co", covariant=True, default=Any)

_READ_AHEAD = 200


class _End(Struct):
    error: Exception | None


class _Proxy(Facade[_Inner]):
    """Touches the inner object only on its loop's thread, which is what makes it safe to share."""

    _thread: LoopThread

    def __init__(self, inner: _Inner, thread: LoopThread) -> None:
        vars(self).update(_inner=inner, _thread=thread)

    def __repr__(self) -> str:
        return f"<blocking {self._inner!r}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not inspect.isfunction(method := getattr(type(self._inner), name, None)):
            return self._call(getattr, self._inner, name)
        return wraps(method)(partial(self._call, getattr(self._inner, name)))

    def __setattr__(self, name: str, value: Any) -> None:
        self._call(setattr, self._inner, name, value)

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        async def call() -> Any:
            given = function(*(each._inner if isinstance(each, _Proxy) else each for each in args), **kwargs)
            return await given if inspect.iscoroutine(given) else given

        return self._wait(call)

    def _wait(self, call: Callable[[], Awaitable[_T]]) -> _T:
        value: _T = self._proxy_of(self._thread.wait(call))
        return value

    def _proxy_of(self, value: Any) -> Any:
        if isinstance(value, Run):
            return SyncRun(value, self._thread)
        if inspect.isasyncgen(value):
            return _items(value, self._thread)
        if type(value) is tuple:
            return tuple(map(self._proxy_of, value))
        if _has_async_calls(type(value)):  # type: ignore[arg-type]
            return (_IterableProxy if isinstance(value, AsyncIterable) else _Proxy)(value, self._thread)
        return value


class _IterableProxy(_Proxy[Any]):
    def __iter__(self) -> Iterator[Any]:
        return _items(self._inner, self._thread)


@cache
def _has_async_calls(cls: type) -> bool:
    """Of the client's own classes. A user's value is given as it is."""
    return cls.__module__.startswith("callboard.") and bool(inspect.getmembers(cls, inspect.iscoroutinefunction))


def _items(source: AsyncIterable[_T], thread: LoopThread) -> Iterator[_T]:
    """If it is dropped halfway, asyncio closes the batches on their own loop."""
    batches = _in_batches(source)
    while True:
        for item in thread.wait(batches.__anext__):
            if not isinstance(item, _End):
                yield item
            elif item.error is None:
                return
            else:
                raise item.error


async def _in_batches(source: AsyncIterable[_T]) -> AsyncIterator[list[_T | _End]]:
    """Each has all the items that are ready, since a change of threads costs several times what an item does."""
    ready = asyncio.Queue[_T | _End](_READ_AHEAD)

    async def read() -> None:
        try:
            async for item in source:
                await ready.put(item)
        except Exception as error:
            await ready.put(_End(error))
        else:
            await ready.put(_End(None))

    reading = asyncio.create_task(read())
    try:
        while True:
            yield [await ready.get(), *(ready.get_nowait() for _ in range(ready.qsize()))]
    finally:
        reading.cancel()


class SyncRun(_Proxy[Run[_Out_co]], Generic[_Out_co]):
    """A `Run` whose calls block."""

    @property
    def id(self) -> str:
        return self._inner.id

    if TYPE_CHECKING:

        def result(self, timeout: float | None = None) -> _Out_co: ...

        def request(
            self, event_type: str | None, data: Any = None, *, returns: TypeForm[_Out] = ..., **options: Any
        ) -> _Out: ...

        def query(self, name: str, *, returns: TypeForm[_Out] = ...) -> _Out: ...

        def history(self, *, follow: bool = False) -> Iterator[HistoryItem]: ...

    send = blocking(Run[Any].send)
    send_with_receipt = blocking(Run[Any].send_with_receipt)
    outcome = blocking(Run[Any].outcome)
    status = blocking(Run[Any].status)
    history_page = blocking(Run[Any].history_page)
    cancel = blocking(Run[Any].cancel)
    terminate = blocking(Run[Any].terminate)
    retry = blocking(Run[Any].retry)
    pause = blocking(Run[Any].pause)
    resume = blocking(Run[Any].resume)


class SyncBoard(_Proxy[Board]):
    """A `Board` whose calls block. Any number of threads may use it at once, and their calls share messages."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that other threads are still waiting for raise Unavailable."""
        self._thread.close()

    def run(self, id: str, workflow: WorkflowRef[_Out] | None = None) -> SyncRun[_Out]:
        """As `Board.run`, which changes nothing and so needs no change of threads."""
        return SyncRun(self._inner.run(id, workflow), self._thread)

    if TYPE_CHECKING:

        def start(self, workflow: Named[_Out, _In], input: _In | None = None, **options: Any) -> SyncRun[_Out]: ...

        def execute(self, workflow: Named[_Out, _In], input: _In | None = None, **options: Any) -> _Out: ...

    deploy = blocking(Board.deploy)
    emit = blocking(Board.emit)
    list = blocking(Board.list)
    upgrade = blocking(Board.upgrade)
    replay = blocking(Board.replay)
    undeploy = blocking(Board.undeploy)
    triggers = blocking(Board.triggers)
    pause_triggers = blocking(Board.pause_triggers)
    resume_triggers = blocking(Board.resume_triggers)
    queues = blocking(Board.queues)
    nodes = blocking(Board.nodes)


def connect_sync(
    url: str | None = None, *, data: PathLike | None = None, namespace: str | None = None, **access: Unpack[Access]
) -> SyncBoard:
    """`connect`, for code that does not await. Use it in a `with` block, or keep it and call `close()`."""
    thread = LoopThread(connect(url, data=data, namespace=namespace, **access))
    return SyncBoard(thread.board, thread)
