"""The Python client. It is the same object whether the engine is in memory, in this process or across a network."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

from callboard.actors.behaviours.messages import (
    CLIENT_CORRELATION,
    DEFAULT_TOPIC,
    REPLY_TOPIC,
    Cancel,
    Deliver,
    Event,
    Failure,
    Lineage,
    printable,
)
from callboard.actors.runtime.clock import Clock
from callboard.actors.runtime.library import DEFAULT_NAMESPACE, Library, Publication
from callboard.actors.runtime.line import Line
from callboard.actors.runtime.mail import Answer, Inspect, Launch, Resume, Watch
from callboard.actors.runtime.status import RunStatus
from callboard.sources import PathLike, Sources
from callboard.spec import codec
from callboard.spec.codec import EMPTY_MAPPING, Payload
from callboard.spec.errors import AlreadyStarted, Refused, WorkflowError
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.refs import Ref, parse_ref

_decode_status = msgpack.Decoder(RunStatus).decode


def _payload(what: str, value: Any) -> Payload:
    try:
        return codec.to_payload(value)
    except WorkflowError as error:
        raise Refused(f"{what}: {error}") from None


def _checked_id(run_id: object) -> str:
    if not isinstance(run_id, str) or not run_id or printable(run_id) != run_id:
        raise Refused(f"a run's id must be text and not empty, not {run_id!r}")
    if len(run_id) > RUN_ID_LENGTH.value:
        raise Refused(RUN_ID_LENGTH.exceeded_by("the run's id"))
    return run_id


def _value_of(answer: Answer) -> Payload:
    failure = answer.failure
    if failure is None:
        return answer.value
    if not answer.refused or failure.error_type == "EventDeliveryError":
        raise failure.error()
    raise (AlreadyStarted if failure.error_type == "AlreadyStarted" else Refused)(failure.message)


class Board:
    def __init__(self, line: Line, library: Library, clock: Clock, activities: dict[str, Any] | None) -> None:
        self.line = line
        self.library = library
        self.clock = clock
        self._activities = activities
        """Those of the node in this process, if there is one."""
        self._follows_catalog = activities is not None

    async def deploy(self, *paths: PathLike, namespace: str = DEFAULT_NAMESPACE) -> list[Publication]:
        """Publish workflow files, folders or packages. With a node in this process, Python files are loaded into it."""
        sources = Sources.of(paths, namespace)
        if self._activities is not None:
            sources.activities = self._activities | sources.activities
        sources.check(against_activities=self._activities is not None)
        if self._activities is not None:
            self._activities.update(sources.activities)
        return await self.library.publish(list(sources.publications.values()))

    async def start(self, workflow: str, input: Mapping[str, Any] | None = None, *, id: str | None = None) -> "Run":  # noqa: A002
        """Returns once the run is stored. Raises AlreadyStarted if the id is in use."""
        run, started = await self.launch(workflow, input, id)
        _value_of(await started)
        return run

    async def execute(
        self,
        workflow: str,
        input: Mapping[str, Any] | None = None,  # noqa: A002
        *,
        id: str | None = None,  # noqa: A002
        timeout: float | None = None,
    ) -> Any:
        """`start` and `result` in one call."""
        run, started = await self.launch(workflow, input, id)
        ended = self.line.call(run.id, Watch())
        try:
            async with asyncio.timeout(timeout):
                _value_of(await started)
                self.clock.hurry(ended)
                return codec.decode(_value_of(await ended))
        finally:
            ended.cancel()

    def run(self, id: str) -> "Run":  # noqa: A002
        return Run(self, _checked_id(id))

    async def launch(
        self, workflow: str | Ref, values: Mapping[str, Any] | None, run_id: str | None, info: Payload = EMPTY_MAPPING
    ) -> "tuple[Run, asyncio.Future[Answer]]":
        """Send a start without waiting for its answer."""
        if values is not None and not isinstance(values, Mapping):
            raise Refused(f"the input must be a mapping of names to values, not {type(values).__name__}")
        try:
            ref = workflow if isinstance(workflow, Ref) else parse_ref(workflow)
        except WorkflowError as error:
            raise Refused(str(error)) from None
        lineage = Lineage(os.urandom(16).hex(), (), info)
        launch = Launch(ref, _payload("the input", values or {}), lineage, "generated" if run_id is None else "new")
        if run_id is None:
            run_id = f"{ref.name[:128]}:{await self._version_of(ref)}:default:{lineage.trace_id}"
        return self.run(run_id), self.line.call(run_id, launch)

    async def _version_of(self, ref: Ref) -> str | None:
        if not self._follows_catalog:
            self._follows_catalog = True
            await self.library.follow()
        if isinstance(found := self.library.resolve(ref, None), Failure):
            await self.library.refresh()
            if isinstance(found := self.library.resolve(ref, None), Failure):
                raise Refused(found.message)
        return self.library.version_of(found)


class Run:
    """A handle on one run. It holds only the id."""

    __slots__ = ("_board", "id")

    def __init__(self, board: Board, run_id: str) -> None:
        self._board = board
        self.id = run_id

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def send(
        self,
        event_type: str | None,
        data: Any = None,
        *,
        topic: str = DEFAULT_TOPIC,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
    ) -> None:
        """Returns once the run has the event durably. A repeat of an `event_id` is applied once."""
        _value_of(await self.post(event_type, data, topic, metadata, event_id))

    def post(
        self, event_type: str | None, data: Any, topic: str, metadata: Mapping[str, Any] | None, event_id: str | None
    ) -> asyncio.Future[Answer]:
        """Send an event without waiting for its answer."""
        event = self._event(event_type, data, topic, metadata, event_id)
        return self._board.line.call(self.id, Deliver(event, False, event_id is not None))

    async def request(
        self, event_type: str | None, data: Any = None, *, topic: str = DEFAULT_TOPIC, timeout: float | None = 30
    ) -> Any:
        """Send an event and give the data of the run's reply. Raises TimeoutError if none comes."""
        line = self._board.line
        correlation_id = f"{CLIENT_CORRELATION}{line.name}:{line.next_number(self.id)}"
        metadata = {"correlation_id": correlation_id, "reply_to": self.id, "reply_topic": REPLY_TOPIC}
        reply = line.call(self.id, Deliver(self._event(event_type, data, topic, metadata, None), is_request=True))
        return await self._await(reply, timeout)

    async def result(self, timeout: float | None = None) -> Any:
        """The run's output. Raises WorkflowError if it did not complete."""
        return await self._await(self._board.line.call(self.id, Watch()), timeout)

    async def status(self) -> RunStatus:
        return _decode_status(_value_of(await self._board.line.call(self.id, Inspect())))

    async def cancel(self) -> None:
        _value_of(await self._board.line.call(self.id, Cancel()))

    async def retry(self) -> None:
        """Resume a parked run."""
        _value_of(await self._board.line.call(self.id, Resume()))

    async def _await(self, answer: asyncio.Future[Answer], timeout: float | None) -> Any:
        self._board.clock.hurry(answer)
        async with asyncio.timeout(timeout):
            return codec.decode(_value_of(await answer))

    def _event(
        self, event_type: str | None, data: Any, topic: str, metadata: Mapping[str, Any] | None, event_id: str | None
    ) -> Event:
        for name, text in (("topic", topic), ("event type", event_type or ""), ("event id", event_id or "")):
            if not isinstance(text, str) or (not text.isascii() and printable(text) != text):
                raise Refused(f"the {name} must be text, not {text!r}")
        return Event(
            topic,
            event_type,
            _payload("the event's data", data),
            _payload("the event's metadata", dict(metadata)) if metadata else EMPTY_MAPPING,
            event_id or os.urandom(16).hex(),
            None,
            self._board.clock.now_us(),
        )
