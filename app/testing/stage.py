"""The stage for async tests. `blocking.py` offers the same calls to plain ones."""

# The arguments `input` and `id` have the names that the client gives them.
# ruff: noqa: A002

import os
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.client.board import Board
from callboard.client.calls import checked_id
from callboard.client.dead_letters import DeadLetter
from callboard.client.handle import Run
from callboard.client.history import HistoryItem
from callboard.client.inbox import Question
from callboard.client.results import Outcome, RunStatus
from callboard.sources.files import Sources, names_a_file
from callboard.spec.errors import InvalidDocument, Refused, WorkflowError
from callboard.spec.program.code import Workflow, workflow_of
from callboard.spec.values.moments import as_datetime
from callboard.testing.mocks import Mock, MockedActivities
from callboard.testing.stepped import SteppedNode

__tracebackhide__ = True

DEFAULT_TIMEOUT_SEC = 30
_LONGEST_ADVANCE = timedelta(days=100 * 365)


class AsyncStage:
    """An engine in memory, with a clock that the test moves. Each call returns once all that it set off is over.

    `sources` are deployed when it opens.
    """

    def __init__(self, *sources: Any, timeout: float | None = DEFAULT_TIMEOUT_SEC) -> None:
        own = Sources()
        self._activities = own.activities = MockedActivities(own.activities)
        self._used_activities: set[str] = set()
        self._node = SteppedNode(own, timeout)
        self._first_sources = sources

    async def __aenter__(self) -> Self:
        await self._node.start()
        try:
            await self.deploy(*self._first_sources)
        except BaseException:
            await self._node.halt()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._node.halt()

    @property
    def board(self) -> Board:
        """The ordinary client, whose calls do not wait for quiet. There is a new one after each crash."""
        return self._node.hosted.board

    @property
    def now(self) -> datetime:
        return as_datetime(self._node.clock.now_us())

    @property
    def timeout(self) -> float | None:
        """The seconds of real time after which a call gives up."""
        return self._node.timeout_sec

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._node.timeout_sec = seconds

    def mock(self, activity: str | Callable[..., Any], /, *answers: Any) -> Mock:
        """Stand in for an activity. An answer is a result, an exception to raise, or a function to call with the input.

        Several answers are used in turn, and the last one again and again. The activity keeps its retry policy.
        If it is given as a function, its annotations convert and check the input. By name, the input is JSON.
        """
        return self._activities.mock(activity, answers)

    async def deploy(self, *sources: Any) -> None:
        """Takes what `Board.deploy` does."""
        await self._publish(Sources.of(sources))

    async def start(self, workflow: Any, input: Any = None, *, id: str | None = None) -> "AsyncStagedRun":
        """Takes what `Board.start` does, or the path of a file. A file or a Python workflow is deployed first."""
        if isinstance(workflow, os.PathLike) or (isinstance(workflow, str) and names_a_file(workflow)):
            sources = Sources.of([workflow])
            await self._publish(sources)
            workflow = sources.entry_point(Path(workflow)).ref
        elif isinstance(workflow_of(workflow), Workflow):
            await self.deploy(workflow)
        self._activities.refuse_misspelled(self._used_activities)
        run = await self.board.start(workflow, input, id=id)
        await self.advance()
        return self.run(run.id)

    def run(self, id: str) -> "AsyncStagedRun":
        """Any run by its id, such as a child or one that a trigger started."""
        return AsyncStagedRun(self, checked_id(id))

    async def emit(
        self,
        topic: str,
        event_type: str | None,
        data: Any = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
    ) -> None:
        """An event for triggers."""
        await self.board.emit(topic, event_type, data, metadata=metadata, event_id=event_id)
        await self.advance()

    async def advance(self, span: timedelta | float = 0, /, **units: float) -> None:
        """Move the clock on, by seconds, a timedelta or its keywords. Timers fire in order, each at its own time."""
        span = (span if isinstance(span, timedelta) else timedelta(seconds=span)) + timedelta(**units)
        if not timedelta() <= span <= _LONGEST_ADVANCE:
            raise Refused(f"the clock moves only forward, and by at most 100 years at a time, not by {span}")
        try:
            await self._node.advance(span // timedelta(microseconds=1))
        finally:
            self._raise_failed_assertion()

    async def crash_and_restart(self) -> None:
        """Kill the node, and start another on what it had stored."""
        await self._node.halt()
        await self._node.start()
        await self.advance()

    async def dead_letters(self) -> list[DeadLetter]:
        return [letter async for letter in self.board.dead_letters]

    async def _publish(self, sources: Sources) -> None:
        used = {use.activity_type for document in sources.documents.values() for use in document.activity_uses}
        try:
            await self.board.publish(sources)
        except InvalidDocument as invalid:
            if not used <= sources.activities.keys():
                invalid.add_note("On a stage, first deploy() an activity's file, or mock() it.")
            raise
        self._used_activities |= used

    async def _value_of(self, answering: Awaitable[Outcome], returns: Any = Any, what: str = "the output") -> Any:
        try:
            return (await answering).value_as(returns, what)
        except WorkflowError as error:
            place = f", in {error.origin.task} at {error.origin.position}" if error.origin else ""
            error.add_note(f"Its error_type is {error.error_type}{place}.")
            raise
        finally:
            self._raise_failed_assertion()

    def _raise_failed_assertion(self) -> None:
        if failed := self._activities.failed_assertions:
            first = failed[0]
            failed.clear()
            raise first


class AsyncStagedRun:
    """A run on a stage. It stays usable across a crash."""

    def __init__(self, stage: AsyncStage, run_id: str) -> None:
        self.id = run_id
        self._stage = stage

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    @property
    def output(self) -> Awaitable[Any]:
        """What it has ended with by now. Raises WorkflowError if it failed, and Unfinished if it has not ended."""
        return self._stage._value_of(self._stage._node.ending_of(self.id, may_skip_time=False))

    async def result(self, *, returns: Any = Any) -> Any:
        """The same, but the clock moves on as far as it takes. Raises Unfinished if the run can never end."""
        return await self._stage._value_of(self._stage._node.ending_of(self.id, may_skip_time=True), returns)

    async def send(
        self,
        event_type: str | None,
        data: Any = None,
        *,
        topic: str = DEFAULT_TOPIC,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
    ) -> None:
        await self._handle.send(event_type, data, topic=topic, metadata=metadata, event_id=event_id)
        await self._stage.advance()

    async def request(
        self,
        event_type: str | None,
        data: Any = None,
        *,
        topic: str = DEFAULT_TOPIC,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
        returns: Any = Any,
    ) -> Any:
        """The data of the reply. The clock moves on until there is one."""
        node, reply = self._stage._node, self._handle.post_request(event_type, data, topic, metadata, event_id)
        answering = node.answer_to(reply, self.id, "the request can never be answered")
        return await self._stage._value_of(answering, returns, "the reply")

    async def questions(self) -> list[Question]:
        return await self._stage.board.inbox.of_run(self.id)

    async def answer(self, answer: Any, question_id: str | None = None) -> None:
        """As a person would from the inbox. The id can be left out if the run asks only one question."""
        await self._stage.board.inbox.answer(self.id, question_id, answer)
        await self._stage.advance()

    async def query(self, name: str, *, returns: Any = Any) -> Any:
        return await self._handle.query(name, returns=returns)

    async def status(self) -> RunStatus:
        """With its variables."""
        return await self._handle.status(variables=True)

    async def history(self) -> list[HistoryItem]:
        return [item async for item in self._handle.history()]

    async def cancel(self) -> None:
        await self._handle.cancel()
        await self._stage.advance()

    async def terminate(self) -> None:
        await self._handle.terminate()
        await self._stage.advance()

    async def retry(self) -> None:
        await self._handle.retry()
        await self._stage.advance()

    @property
    def _handle(self) -> Run:
        return self._stage.board.run(self.id)
