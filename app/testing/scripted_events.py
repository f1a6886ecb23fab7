"""Events that are sent to a run at set times, by a case of a suite or by `run --events`."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Annotated, Any

from msgspec import Meta, Struct

from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.messages import DEFAULT_TOPIC
from callboard.actors.runtime.partition.ready import TakenStep
from callboard.actors.runtime.protocol.clock import Clock
from callboard.client.handle import Run
from callboard.client.results import Outcome, Pending


class ScriptedEvent(Struct, forbid_unknown_fields=True):
    at: Annotated[float, Meta(ge=0, le=1e10)] = 0
    """Seconds of workflow time after the run's start."""
    topic: str = DEFAULT_TOPIC
    event_type: str | None = None
    data: Any = None
    metadata: dict[str, Any] | None = None
    event_id: str | None = None


Warn = Callable[[ScriptedEvent, str], None]
"""Is given an event that the run did not take, and what became of it."""


class Script:
    """Sends the events, and warns of each that the run does not take."""

    def __init__(self, events: list[ScriptedEvent], run: Run, clock: Clock, started_at_us: int, warn: Warn) -> None:
        self._run = run
        self._warn = warn
        self._clock = clock
        self._by_id = {event.event_id: event for event in events}
        self._unanswered: set[Pending] = set()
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

    def on_step(self, taken: TakenStep) -> None:
        if taken.run_id == self._run.id:
            self._report_notes(taken)

    async def report_the_rest(self) -> None:
        """Once the run has stopped."""
        unsent, self._moments = self._moments, {}
        for sent in list(self._unanswered):
            await sent.wait()
        if unsent and (await self._run.status()).state != "parked":
            for event in chain.from_iterable(reversed(unsent.values())):
                self._warn(event, "was not sent: the run had ended")

    async def report_kept(self) -> None:
        """For a run that is stuck."""
        for kept in (await self._run.status(variables=True)).kept_events or () if self._by_id else ():
            if (event := self._by_id.get(kept["event_id"])) is not None:
                self._warn(event, "was not taken: nothing waits for it")

    def _await_next(self) -> None:
        if self._moments:
            self._clock.alarm(next(reversed(self._moments)), self._send, first=True)

    def _send(self) -> None:
        for event in self._moments.popitem()[1] if self._moments else ():
            sent = self._run.post(event.event_type, event.data, event.topic, event.metadata, event.event_id)
            self._unanswered.add(sent)
            sent.when_done(partial(self._report_refusal, event, sent))
        self._await_next()

    def _report_refusal(self, event: ScriptedEvent, sent: Pending, outcome: Outcome | None) -> None:
        self._unanswered.discard(sent)
        if outcome is not None and (failure := outcome.failure) is not None:
            self._warn(event, f"was not delivered: {failure.message}")

    def _report_notes(self, taken: TakenStep) -> None:
        for note in taken.step.effects:
            if type(note) is Note and note.event is not None and note.event.event_id in self._by_id:
                self._warn(self._by_id[note.event.event_id], f"was not taken: {note.text}")
