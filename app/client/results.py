"""What the client's calls give. Its users take these types from here, and never see the mail behind them."""

import asyncio
from collections.abc import Callable, Generator
from typing import Any

from callboard.actors.behaviours.messages import Failure
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.protocol.mail import Answer
from callboard.actors.runtime.protocol.records import LIVE_STATES, RunState
from callboard.actors.runtime.protocol.status import RunStatus, RunSummary
from callboard.client.calls import read_as, value_of
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload

__all__ = ["LIVE_STATES", "Outcome", "Pending", "Publication", "RunState", "RunStatus", "RunSummary"]

_GIVEN_UP = Answer(0, failure=Failure("TimeoutError", "the wait was given up"), refused=True)


class Outcome:
    """How a run or a call ended, for whoever would rather look at a failure than catch it."""

    __slots__ = ("_answer",)

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    @property
    def failure(self) -> Failure | None:
        return self._answer.failure

    @property
    def is_refusal(self) -> bool:
        """Whether the failure is the call's, and not the run's."""
        return self._answer.refused

    def check(self) -> None:
        """Raises the failure, as Refused or WorkflowError."""
        value_of(self._answer)

    def value(self, decode: Callable[[Payload], Any] = codec.decode_exactly) -> Any:
        """The output or the reply. Raises as `check` does."""
        return decode(value_of(self._answer))

    def value_as(self, returns: Any, what: str = "the output") -> Any:
        """The same, converted to that type unless it is Any."""
        return read_as(returns, what, value_of(self._answer), codec.decode_exactly)


class Pending:
    """A call that is on its way, so that later calls come after it. Await it for its Outcome."""

    __slots__ = ("_answer",)

    def __init__(self, answer: asyncio.Future[Answer]) -> None:
        self._answer = answer

    def __await__(self) -> Generator[Any, None, Outcome]:
        return Outcome((yield from self._answer.__await__()))

    @property
    def is_done(self) -> bool:
        return self._answer.done()

    async def wait(self, timeout_sec: float | None = None) -> bool:
        """Whether it is done within that time. The call goes on if it is not."""
        await asyncio.wait([self._answer], timeout=timeout_sec)
        return self._answer.done()

    def give_up(self) -> None:
        """Stop waiting. The outcome is then a refusal, though what the call asked for may still happen."""
        if not self._answer.done():
            self._answer.set_result(_GIVEN_UP)

    def when_done(self, callback: Callable[[Outcome | None], None]) -> None:
        """The callback gets None if no answer will come, as when the connection is closed."""
        self._answer.add_done_callback(
            lambda answer: callback(None if answer.cancelled() or answer.exception() else Outcome(answer.result()))
        )
