"""The stage for plain tests: the async one, on an event loop that turns only during a call."""

# The arguments `input` and `id` have the names that the client gives them.
# ruff: noqa: A002

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, Self, TypeVar

from callboard.host.facade import Facade, blocking
from callboard.spec.errors import CallboardError, Refused
from callboard.testing.mocks import Mock
from callboard.testing.stage import DEFAULT_TIMEOUT_SEC, AsyncStage, AsyncStagedRun

__tracebackhide__ = True

_Inner = TypeVar("_Inner")
_T = TypeVar("_T")


class _Facade(Facade[_Inner]):
    def __init__(self, inner: _Inner, runner: asyncio.Runner) -> None:
        self._inner = inner
        self._runner = runner

    def _wait(self, call: Callable[[], Awaitable[_T]]) -> _T:
        async def awaited() -> _T:
            return await call()

        if asyncio._get_running_loop() is not None:
            raise Refused("this stage is for plain tests; in async code, use `async with AsyncStage() as stage`")
        try:
            return self._runner.run(awaited())
        except CallboardError as error:  # Its message says it all, and the event loop's frames would bury that.
            raise error.with_traceback(None) from None


class StagedRun(_Facade[AsyncStagedRun]):
    """A run on a stage. `AsyncStagedRun` describes its calls."""

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def output(self) -> Any:
        return self._wait(lambda: self._inner.output)

    result = blocking(AsyncStagedRun.result)
    send = blocking(AsyncStagedRun.send)
    request = blocking(AsyncStagedRun.request)
    questions = blocking(AsyncStagedRun.questions)
    answer = blocking(AsyncStagedRun.answer)
    query = blocking(AsyncStagedRun.query)
    status = blocking(AsyncStagedRun.status)
    history = blocking(AsyncStagedRun.history)
    cancel = blocking(AsyncStagedRun.cancel)
    terminate = blocking(AsyncStagedRun.terminate)
    retry = blocking(AsyncStagedRun.retry)


class Stage(_Facade[AsyncStage]):
    """An engine in memory, with a clock that the test moves. `AsyncStage` describes its calls."""

    def __init__(self, *sources: Any, timeout: float | None = DEFAULT_TIMEOUT_SEC) -> None:
        # With a factory, the runner leaves the thread's current event loop alone, which other tests may be using.
        super().__init__(AsyncStage(*sources, timeout=timeout), asyncio.Runner(loop_factory=asyncio.new_event_loop))

    def __enter__(self) -> Self:
        try:
            self._wait(self._inner.__aenter__)
        except BaseException:
            self._runner.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._runner:
            self._wait(self._inner.__aexit__)

    @property
    def now(self) -> datetime:
        return self._inner.now

    @property
    def timeout(self) -> float | None:
        return self._inner.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._inner.timeout = seconds

    def mock(self, activity: str | Callable[..., Any], /, *answers: Any) -> Mock:
        return self._inner.mock(activity, *answers)

    def start(self, workflow: Any, input: Any = None, *, id: str | None = None) -> StagedRun:
        return StagedRun(self._wait(lambda: self._inner.start(workflow, input, id=id)), self._runner)

    def run(self, id: str) -> StagedRun:
        return StagedRun(self._inner.run(id), self._runner)

    deploy = blocking(AsyncStage.deploy)
    emit = blocking(AsyncStage.emit)
    advance = blocking(AsyncStage.advance)
    crash_and_restart = blocking(AsyncStage.crash_and_restart)
    dead_letters = blocking(AsyncStage.dead_letters)
