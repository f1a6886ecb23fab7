"""Events that `run --events` sends at set times."""

import asyncio
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import click
from msgspec import Meta, Struct, ValidationError, convert

from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.actors.runtime.clock import Clock
from callboard.actors.runtime.mail import Answer
from callboard.actors.runtime.run_actor import Step
from callboard.actors.runtime.slot import Slot
from callboard.cli.progress import harmless
from callboard.cli.values import parse_json
from callboard.handle import Run
from callboard.sources import read_text
from callboard.spec import codec
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.limits import VALUE_SIZE

_FORM = '; write one JSON object on each line, such as {"at": 5, "event_type": "approve"}'
_FIELDS = "an event may have at (a number of seconds after the start), topic, event_type, data, metadata and event_id"


class ScriptedEvent(Struct, forbid_unknown_fields=True):
    at: Annotated[float, Meta(ge=0, le=1e10)] = 0
    """Seconds of workflow time after the run's start."""
    topic: str = DEFAULT_TOPIC
    event_type: str | None = None
    data: Any = None
    metadata: dict[str, Any] | None = None
    event_id: str | None = None


def read_script(path: Path) -> list[ScriptedEvent]:
    events = []
    repeats: dict[bytes, int] = {}
    for number, line in enumerate(read_text(path, VALUE_SIZE).split("\n"), start=1):
        if not line.strip():
            continue
        written = parse_json(line, str(path), number, _FORM)
        if not isinstance(written, dict):
            raise Refused(f"{path}:{number}: this is not an event{_FORM}")
        try:
            event, content = convert(written, ScriptedEvent), codec.to_payload(written)
        except ValidationError as error:
            raise Refused(f"{path}:{number}: {error}; {_FIELDS}") from None
        except WorkflowError as error:
            raise Refused(f"{path}:{number}: {error}") from None
        # The same line has the same id each time, so a run that is picked up again takes it once.
        repeats[content] = repeats.get(content, 0) + 1
        event.event_id = event.event_id or f"script-{sha256(content).hexdigest()[:16]}-{repeats[content]}"
        events.append(event)
    return events


class Script:
    """Sends the events, and warns of each that the run does not take."""

    def __init__(self, events: list[ScriptedEvent], run: Run, clock: Clock, started_at_us: int) -> None:
        self._run = run
        self._clock = clock
        self._by_id = {event.event_id: event for event in events}
        self._unanswered: set[asyncio.Future[Answer]] = set()
        self._moments: dict[int, list[ScriptedEvent]] = {}
        for event in events:
            self._moments.setdefault(started_at_us + round(event.at * 1e6), []).append(event)
        self._moments = dict(sorted(self._moments.items(), reverse=True))
        self._await_next()

    @property
    def is_over(self) -> bool:
        return not self._moments

    def stop(self) -> None:
        self._moments.clear()

    def witness(self, slot: Slot, step: Step) -> Callable[[], None] | None:
        return partial(self._report_notes, step) if slot.id == self._run.id else None

    async def report_the_rest(self) -> None:
        """Once the run has stopped."""
        unsent, self._moments = self._moments, {}
        if self._unanswered:
            await asyncio.wait(self._unanswered)
        if unsent and (await self._run.status()).state != "parked":
            for event in chain.from_iterable(reversed(unsent.values())):
                _warn(event, "was not sent: the run had ended")

    async def report_kept(self) -> None:
        """For a run that is stuck."""
        for kept in (await self._run.status(variables=True)).kept_events or () if self._by_id else ():
            if (event := self._by_id.get(kept["event_id"])) is not None:
                _warn(event, "was not taken: nothing waits for it")

    def _await_next(self) -> None:
        if self._moments:
            self._clock.alarm(next(reversed(self._moments)), self._send, first=True)

    def _send(self) -> None:
        for event in self._moments.popitem()[1] if self._moments else ():
            answer = self._run.post(event.event_type, event.data, event.topic, event.metadata, event.event_id)
            self._unanswered.add(answer)
            answer.add_done_callback(partial(self._report_refusal, event))
        self._await_next()

    def _report_refusal(self, event: ScriptedEvent, answer: asyncio.Future[Answer]) -> None:
        self._unanswered.discard(answer)
        if answer.exception() is None and (failure := answer.result().failure) is not None:
            _warn(event, f"was not delivered: {failure.message}")

    def _report_notes(self, step: Step) -> None:
        for note in step.effects:
            if type(note) is Note and note.event is not None and note.event.event_id in self._by_id:
                _warn(self._by_id[note.event.event_id], f"was not taken: {note.text}")


def _warn(event: ScriptedEvent, fate: str) -> None:
    name = "" if event.event_type is None else f" {event.event_type!r}"
    click.echo(harmless(f"warning: the event{name} on topic {event.topic!r} at {event.at:g} s {fate}"), err=True)
