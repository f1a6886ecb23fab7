"""A workflow that is a class: its fields are the run's state, and its methods handle one event at a time.

Its log holds what the handlers had the run do, so a replay runs no code, and any code can take the next event. A
handler that is waiting is stored as its transcript. When something arrives for it after a reload, the code that is
loaded then runs it again from the fields as they were, and is given what the transcript has.
"""

import math
import sys
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct, structs

from callboard.actors.behaviours import description
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.code.branches import Fiber
from callboard.actors.behaviours.code.catch_up import CatchUp
from callboard.actors.behaviours.code.commands import in_words, waited_for
from callboard.actors.behaviours.code.context import Context
from callboard.actors.behaviours.code.entity_actions import (
    Begin,
    Done,
    End,
    EntityAction,
    Keep,
    Rest,
    SetAside,
    Woken,
    decode_actions,
    encode_actions,
)
from callboard.actors.behaviours.code.entity_fields import Instance
from callboard.actors.behaviours.code.entity_state import EntityState, StoredEntity
from callboard.actors.behaviours.code.futures import converted, event_in
from callboard.actors.behaviours.code.positions import NOWHERE, place_of, task_at
from callboard.actors.behaviours.code.runner import Runner
from callboard.actors.behaviours.code.transcript import CANCELLED as CANCELLING
from callboard.actors.behaviours.code.transcript import Arrived
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.mailbox import EventKind, Letter
from callboard.actors.behaviours.messages import (
    CANCELLED,
    DEFAULT_TOPIC,
    Failure,
    Outcome,
    QueryAnswer,
    Start,
    Upgrade,
    no_such_query,
    printable,
)
from callboard.actors.behaviours.post import Post, reply_address_in
from callboard.actors.behaviours.timers import Timer, due_us
from callboard.actors.behaviours.world import Fault, Handled
from callboard.spec.errors import Position, WorkflowError
from callboard.spec.program.entities import TIMER_EVENT, Entity, Handler
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, Payload

_BEGIN = Begin()
_NOTHING = Handled(encode_actions([]))


class _Handling(Struct):
    """One execution of a handler. All that it gathers here counts only if it returns."""

    handler: Handler
    instance: Instance
    asker: str | None
    """The correlation id of the request that it has yet to answer."""
    timers: dict[str, int | None] = {}
    output: Payload | None = None


class EntityRunner(Runner):
    transcript_bytes = math.inf
    catches_up_with_news = True

    _input: Payload | None = None
    """Only within its first step."""
    _handling: _Handling | None = None
    _spare: Instance | None = None
    """For the next handler."""
    _has_news = _is_cancelled = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._state = EntityState(core, post, self.operations)
        self._actions: list[EntityAction] = []

    # As a behaviour

    def start(self, start: Start) -> None:
        self.program, self._lineage, self._input = start.program, start.lineage, start.input
        self.core.trace_id, self._state.since_us = start.lineage.trace_id, self.core.now_us

    def advance(self) -> None:
        had_work, self.has_work = self.has_work, False
        if self.core.world.recorded is not None:
            self._repeat()
        else:
            if self._input is not None:
                self._take_input(self._input)
            self._handle_events(had_work)
            self.core.world.note(Handled(encode_actions(self._actions)) if self._actions else _NOTHING)
        self._actions.clear()
        self._input, self._has_news = None, False
        self._state.shelve()

    def awaits(self, kinds: Collection[EventKind]) -> bool:
        return self._state.in_hand is None and not self.has_work

    def cancel(self, *, may_resume: bool) -> None:
        if self._state.in_hand is None:
            self.stop(CANCELLED)
        elif not self._is_cancelled:
            self._is_cancelled = True
            self.operations.arrive(CANCELLING, None)

    def stop(self, outcome: Outcome) -> None:
        self.outcome, self.has_work = structs.replace(outcome, answers={**self._state.fields}), False
        self._state.end()
        self._drop_execution()

    def snapshot(self) -> StoredEntity:
        state = self._state
        handling = None if state.in_hand is None else self.operations.stored()
        held = state.fields, state.timers, state.last_letter, state.since_us
        return StoredEntity(
            self.program, self._lineage, *held, handling, self.has_work, self._is_cancelled, state.entered_at_us
        )

    def restore(self, old: StoredEntity) -> None:
        self.program, self._lineage, self.core.trace_id = old.program, old.lineage, old.lineage.trace_id
        self.has_work, self._is_cancelled = old.has_work, old.is_cancelled
        self._state.restore(old)

    def check_upgrade(self, upgrade: Upgrade) -> bool | str:
        return "it is an entity, which needs no upgrade: it takes the code that is loaded at its next event"

    def misfit(self) -> Fault | None:
        try:
            self._read(self._entity())
        except Fault as fault:
            return fault
        return None

    def describe(self, detail: description.Detail) -> description.Description:
        state = self._state
        found = description.Description(state.state_name, state.since_us, in_state_since_us=state.entered_at_us or None)
        found.is_cancelling = self._is_cancelled
        if detail != "summary":
            found.waiting = [self._idle_wait()] if state.in_hand is None else self._waits_of(state.in_hand)
        if detail == "variables":
            found.variables = state.values()
        return found

    def answer(self, query: str) -> QueryAnswer:
        fields = self._state.fields
        return fields[query] if query in fields else no_such_query(query, fields)

    def _idle_wait(self) -> description.Wait:
        timers = {name: timer for name, timer in self._state.timers.items() if isinstance(timer, Timer)}
        what = "an event" + "".join(f", or the timer {name!r}" for name in islice(timers, description.WAITS_LISTED))
        return description.Wait.of(self._task("events"), what, self._state.since_us, *timers.values())

    def _waits_of(self, letter: Letter) -> list[description.Wait]:
        task, operations = self._task(f"on {letter.event.event_type}"), self.operations
        return [
            operations.wait_of(command, task, waited_for(operation.key), operation.since_us)
            for command, operation in islice(operations.open.items(), description.WAITS_LISTED)
        ]

    def _task(self, name: str) -> Task:
        try:
            entity = self._entity()
        except Fault:
            return task_at(NOWHERE, name, "")
        return task_at(Position(entity.file, entity.line, 1), name, "")

    # The log

    def act(self, action: EntityAction) -> None:
        self._actions.append(action)
        if isinstance(action, End):
            self.stop(action.outcome)
            return
        self._state.apply(action)
        if type(action) is Rest:
            self.has_work = action.has_work

    def _repeat(self) -> None:
        """What stands before the actions was looked up for them, and they hold it."""
        recorded = self.core.world.recorded
        while recorded and type(recorded[0]) is not Handled:
            recorded.popleft()
        if not recorded or not isinstance(handled := recorded.popleft(), Handled):
            raise Fault("replaying its log, the entity has a step with no record of what it did")
        for action in decode_actions(handled.actions):
            self.budget -= 1
            self.act(action)

    def _note_time(self) -> None:
        self.act(Woken(self.operations.tick))

    def _arrived(self, arrival: Arrived) -> None:
        self._has_news = True
        super()._arrived(arrival)

    # As a runner

    @property
    def home(self) -> Mapping[str, Any]:
        return getattr(sys.modules.get(self._entity().function.__module__), "__dict__", {})

    def check_is_function(self, method: str) -> None:
        self.check_active()
        raise TypeError(f"ctx.{method} is for workflow functions; an entity has handlers for events, and its fields")

    def set_timer(self, name: str, seconds: float | None) -> None:
        assert self._handling is not None
        if (
            seconds is not None
            and self._handling.instance.entity.handler_for(DEFAULT_TOPIC, TIMER_EVENT + name) is None
        ):
            raise ValueError(f"the timer {name!r} has no handler; mark a method with @callboard.on_timer({name!r})")
        seconds = self.core.delay_of_round(name, seconds)
        self._handling.timers[name] = None if seconds is None else due_us(self.now_us, seconds)

    def finish(self, output: Any) -> None:
        assert self._handling is not None
        self._handling.output = self.payload_of("the output", output)

    def replied(self, correlation_id: str) -> None:
        if self._handling is not None and self._handling.asker == correlation_id:
            self._handling.asker = None

    def _check_caught_up(self, past: CatchUp) -> None:
        self.budget = max(self.budget, 1)  # Or a handler that is reloaded for each step might never get further.
        if self._handling is not None and (left := next(iter(past.binding.values()), None)) is not None:
            self.core.warn(
                f"the handler {self._handling.handler.name} went on under code that goes another way: "
                f"it no longer {in_words(left.key.kind, left.key.target)} as it did"
            )

    # Handlers

    def _take_input(self, payload: Payload) -> None:
        entity = self._entity()
        try:
            instance = Instance(entity, *entity.arguments(codec.decode_to_pass_on(payload)))
            self.act(instance.changes_to({}) or Keep({}))
            self._spare = instance
        except WorkflowError as error:
            self.act(End(Outcome("failed", failure=Failure.of(error))))

    def _handle_events(self, had_work: bool) -> None:
        state = self._state
        if state.in_hand is not None:
            if not (had_work or self._has_news):
                return
            if had_work:
                self._note_time()
            if self._main is None:
                self._catch_up()
                self._begin(state.in_hand)
            self._run()
        while state.in_hand is None and self.outcome is None and (letter := state.next_letter()) is not None:
            if self.budget <= 0:
                self.has_work = True
                break
            self._actions.append(_BEGIN)
            state.begin(letter)
            self._begin(letter)
            self._run()
            self.budget -= 1
        if state.in_hand is not None or self.has_work:
            self.act(Rest(self.operations.tick, self.has_work))

    def _begin(self, letter: Letter) -> None:
        entity, event = self._entity(), letter.event
        if (handler := entity.handler_for(event.topic, event.event_type)) is None:
            self._set_aside(f"{entity.name} has no handler for {event.event_type!r} on topic {event.topic!r}", 409)
            return
        try:
            arguments = self._arguments_for(handler, letter)
        except WorkflowError as error:
            self._set_aside(str(Failure.of(error)), 400)
            return
        instance, self._spare = self._spare, None
        if instance is None or instance.entity is not entity:
            instance = self._read(entity)
        address = None if event.metadata == EMPTY_MAPPING else reply_address_in(codec.decode(event.metadata))
        self._handling = _Handling(handler, instance, address and address[0])
        context = Context(self, entity.name, letter.number)
        self._main = Fiber(handler.function(instance.value, context, *arguments))

    def _arguments_for(self, handler: Handler, letter: Letter) -> tuple[Any, ...]:
        if handler.takes_event:
            return (event_in(self, letter, handler.data_type),)
        if not handler.takes_data:
            return ()
        data, what = codec.decode_to_pass_on(letter.event.data), f"the data of {letter.event.event_type!r}"
        return (converted(self, data, handler.data_type, what),)

    def _end(self, ending: BaseException) -> None:
        handling = self._handling
        assert handling is not None
        if self.unseen:
            self._warn_of_unseen_errors()
        if not isinstance(ending, StopIteration):
            self._fail(handling, ending)
            return
        try:
            reply = None if handling.asker is None else self.payload_of("the reply", ending.value)
            keep = handling.instance.changes_to(self._state.fields)
        except WorkflowError as error:
            self._fail(handling, error)
            return
        self.core.observer.task_ended(handling.handler.task, None)
        self.act(Done(keep, handling.timers, reply))
        self._spare = handling.instance
        self._drop_execution()
        if handling.output is not None:
            self.act(End(Outcome("completed", handling.output)))
        elif self._is_cancelled:
            self.act(End(CANCELLED))

    def _fail(self, handling: _Handling, raised: BaseException) -> None:
        error, at = WorkflowError.of(raised), place_of(raised, handling.handler.task.position)
        self.core.observer.task_ended(handling.handler.task, error)
        place = f"{PurePath(at.file).name}:{at.line}"
        self._set_aside(f"the handler {handling.handler.name} failed at {place}: {Failure.of(error)}", 500)

    def _set_aside(self, reason: str, code: int) -> None:
        self.act(SetAside(printable(reason), code))
        self._drop_execution()
        if self._is_cancelled:
            self.act(End(CANCELLED))

    def _drop_execution(self) -> None:
        self._drop_code()
        self._handling = self._past = self._unfinished = None

    # The fields

    def _entity(self) -> Entity:
        if not isinstance(entity := self.core.world.function(self.program), Entity):
            raise Fault(f"it began as an entity, and {entity.name!r} is now a function", "changed_code")
        return entity

    def _read(self, entity: Entity) -> Instance:
        try:
            return Instance.read(entity, self._state.fields)
        except msgspec.ValidationError as error:
            raise Fault(
                f"{self.core.id} is parked: its stored fields do not fit the class {entity.function.__name__}: {error}."
                "\nGive each new field a default, and keep the types of the others wide enough for their old values.",
                "changed_code",
            ) from None
