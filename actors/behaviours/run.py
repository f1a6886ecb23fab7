"""One run: `step` takes a message, changes the run in place, and gives what should happen."""

from copy import copy
from itertools import islice
from typing import Self

from msgspec import structs

from callboard.actors.behaviours.asking import ANSWER_TOPIC, ASK_KIND, Ask, asked_of
from callboard.actors.behaviours.batcher import BATCHER, Batcher, StoredBatcher
from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.bulk.job import BulkJob, StoredBulkJob
from callboard.actors.behaviours.bulk.orders import BULK_JOB, BULK_PART
from callboard.actors.behaviours.bulk.part import BulkPart, StoredBulkPart
from callboard.actors.behaviours.calls import CANNOT_RESUME, Call, Calls
from callboard.actors.behaviours.code.context import QUEUED_CALL
from callboard.actors.behaviours.code.entity_runner import EntityRunner
from callboard.actors.behaviours.code.entity_state import StoredEntity
from callboard.actors.behaviours.code.script import Script, StoredScript
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import WAITS_LISTED, Description, Detail, Identity, Wait
from callboard.actors.behaviours.effects import Effect, Note, Send
from callboard.actors.behaviours.gate import GATE, Gate, StoredGate
from callboard.actors.behaviours.interpreter.interpreter import Interpreter
from callboard.actors.behaviours.interpreter.stored import StoredInterpreter
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Event,
    Failure,
    Message,
    Outcome,
    ProgramRef,
    Recovered,
    Reply,
    Retry,
    Settled,
    Start,
    Terminate,
    Upgrade,
    Wake,
)
from callboard.actors.behaviours.post import Post, mailbox_full, reply_address_in
from callboard.actors.behaviours.requests import ReturnAddress
from callboard.actors.behaviours.rounds import Rounds
from callboard.actors.behaviours.schedules.orders import SCHEDULE
from callboard.actors.behaviours.schedules.schedule import Schedule, StoredSchedule
from callboard.actors.behaviours.schedules.schedule_index import SCHEDULE_INDEX, ScheduleIndex, StoredScheduleIndex
from callboard.actors.behaviours.stored_run import StoredRun, decode_run
from callboard.actors.behaviours.ties import Ties
from callboard.actors.behaviours.world import Fault, Handled, World
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.limits import STATE_SIZE
from callboard.spec.program.entities import Entity
from callboard.spec.values import codec
from callboard.spec.values.codec import NULL

_EVENTS_LISTED = 1000
_CLOCK_SKEW_US = 10 * 10**6
"""A run's time stands still for a clock that is up to this far behind it. Beyond that the clock has been corrected, and
the run follows, or each new timer would be late by as much. Replays depend on this number."""


_KINDS: dict[type, type[Behaviour]] = {
    StoredInterpreter: Interpreter,
    StoredScript: Script,
    StoredEntity: EntityRunner,
    StoredGate: Gate,
    StoredBatcher: Batcher,
    StoredSchedule: Schedule,
    StoredScheduleIndex: ScheduleIndex,
    StoredBulkJob: BulkJob,
    StoredBulkPart: BulkPart,
}
_OWN_KINDS: dict[ProgramRef, type[Behaviour]] = {
    QUEUED_CALL: Script,
    GATE: Gate,
    BATCHER: Batcher,
    SCHEDULE: Schedule,
    SCHEDULE_INDEX: ScheduleIndex,
    BULK_JOB: BulkJob,
    BULK_PART: BulkPart,
}


def _kind_for(start: Start, world: World) -> type[Behaviour]:
    if (own := _OWN_KINDS.get(start.program)) is not None:
        return own
    if not world.definition(start.program).is_code:
        return Interpreter
    if world.recorded is not None:  # Whatever has that name now.
        return EntityRunner if Handled in map(type, world.recorded) else Script
    try:
        return EntityRunner if isinstance(world.function(start.program), Entity) else Script
    except Fault:
        return Script  # Its start faults in the same way, once the run knows whose requests to refuse.


def _matters_to_a_retry(settled: Settled) -> bool:
    """Without word of it, a retry takes a call to be unfinished, and mail to have arrived."""
    is_receipt = settled.attempt == 0
    return is_receipt == (settled.failure is not None)


def _goes_to_the_next_run(letter: Letter, outcome: Outcome) -> bool:
    return outcome.state == "completed" and bool(letter.fallback) and not letter.is_first


class Run:
    __slots__ = (
        "_cut_off",
        "_is_dismissed",
        "_parent_waits",
        "behaviour",
        "calls",
        "core",
        "left_over",
        "parent",
        "post",
    )

    def __init__(
        self, core: Core, calls: Calls, post: Post, parent: Address | None, parent_waits: bool, kind: type[Behaviour]
    ) -> None:
        self.core = core
        self.calls = calls
        self.post = post
        self.behaviour = kind(core, calls, post)
        self.parent = parent
        self.left_over: list[Letter] = []
        """Once it has completed: the events that go to the next run of its id."""
        self._parent_waits = parent_waits
        self._cut_off: list[Call] = []
        """The `async_mode` activities that its failure cancelled, for a retry."""
        self._is_dismissed = False
        """Its parent has cancelled it, and waits for it no longer, unless that is retried."""

    @classmethod
    def awaiting(cls, run_id: str, start: Start, world: World) -> Self:
        """A run whose first message will be that start."""
        core = Core(run_id, start.incarnation, world)
        return cls(core, Calls(core), Post(core, {}), start.parent, start.parent_waits, _kind_for(start, world))

    @classmethod
    def restore(cls, run_id: str, snapshot: bytes, world: World) -> Self:
        old = decode_run(snapshot)
        core = Core(run_id, old.incarnation, world, old.letters, old.last_letter, old.askers)
        core.now_us = core.clock_us = old.now_us
        core.counter, core.rounds = old.counter, Rounds(old.rounds)
        core.requests.of_runs, core.labels = old.asking_runs, old.labels
        calls, post = Calls(core, old.calls, old.queue), Post(core, old.children)
        run = cls(core, calls, post, old.parent, old.parent_waits, _KINDS[type(old.behaviour)])
        calls.late, run._cut_off, run._is_dismissed = old.late, old.cut_off, old.is_dismissed
        run.behaviour.restore(old.behaviour)
        core.mailbox.sort_listeners()
        return run

    def stored(self) -> StoredRun:
        """It shares the run's own values, so it is good only until the next step."""
        core = self.core
        return StoredRun(
            core.incarnation,
            self.parent,
            self._parent_waits,
            core.now_us,
            core.counter,
            core.mailbox.letters(),
            core.mailbox.last_number,
            [list(pair) for pair in core.requests.stored()],  # type: ignore[misc]
            self.post.children,
            *self.calls.stored(),
            self.calls.late,
            self._cut_off,
            self._is_dismissed,
            self.behaviour.snapshot(),
            dict(core.rounds),
            core.requests.of_runs,
            core.labels,
        )

    def snapshot(self) -> bytes:
        snapshot = codec.encode(self.stored())
        if len(snapshot) > STATE_SIZE.value:
            raise Fault(STATE_SIZE.exceeded_by("the run's state"))
        return snapshot

    def identify(self) -> Identity:
        return Identity(self.core.incarnation, self.parent, self.behaviour.lineage)

    def describe(self, detail: Detail) -> Description:
        description, mailbox = self.behaviour.describe(detail), self.core.mailbox
        description.kept_event_count = len(mailbox) + self.behaviour.events_outside_mailbox
        description.is_failing |= self.calls.has_a_failing_call
        if self.calls.questions:
            self._add_questions(description, self.calls.questions, detail)
        if detail != "summary":
            description.children = [*islice(self.calls.awaited_children(), WAITS_LISTED)]
        if detail == "variables":
            description.kept_events = [letter.event.as_mapping() for letter in mailbox.letters()[:_EVENTS_LISTED]]
        return description

    def _add_questions(self, description: Description, questions: dict[str, Call], detail: Detail) -> None:
        assignees = {asked_of(call.work.assignee) for call in questions.values() if type(call.work) is Ask}
        description.asks += (ASK_KIND, *sorted(assignees))
        if detail != "summary":
            listed = {wait.asks.get("question_id") for wait in description.waiting if wait.asks}
            others = [Wait.of_question(call) for question_id, call in questions.items() if question_id not in listed]
            description.waiting = [*description.waiting, *others]

    def open_requests(self) -> list[ReturnAddress]:
        """Also just after a step that faulted, whose replies are lost with its other effects."""
        sends = (effect for effect in self.core.effects if type(effect) is Send)
        lost = [ReturnAddress(each.to, each.content.correlation_id) for each in sends if type(each.content) is Reply]
        return self.core.requests.addresses() + lost

    def release(self) -> None:
        """After its last use. Its parts refer to each other, and the cycle collector is a slow way to free them."""
        if self.behaviour.release():
            del self.core.mailbox, self.core.requests, self.core.timers

    def takes_after_its_end(self, message: Message) -> bool:
        """Asked only of a run that can be retried."""
        if type(message) is Settled:
            return _matters_to_a_retry(message) and message.incarnation == self.core.incarnation
        return type(message) is Retry and message.by in (None, self.parent) and not self.behaviour.refuses_retry

    def step(
        self, message: Message, clock_us: int, caused_at_us: int, budget: int, fallback: bytes | None = None
    ) -> list[Effect]:
        """Apply a message, then work until there is nothing left to do or `budget` tasks have been run.

        `caused_at_us` is when the message was stored, or its timer was due. 0 stands for the clock's time.
        `fallback` goes with the message's first event.
        """
        core, behaviour = self.core, self.behaviour
        time_us = caused_at_us if 0 < caused_at_us < clock_us and behaviour.is_workflow else clock_us
        if time_us >= core.now_us:
            core.now_us, core.clock_us = time_us, clock_us
        elif clock_us < core.now_us - _CLOCK_SKEW_US:
            self._set_clock_back(clock_us)
        else:
            core.clock_us = max(clock_us, core.now_us)
        core.effects = []
        behaviour.budget, behaviour.tasks_skipped, behaviour.upgraded_to = budget, 0, None
        token = SURROUNDINGS.set(core)
        try:
            self._apply(message, fallback)
            behaviour.advance()
            behaviour.end_step()
            if behaviour.outcome is not None:
                self._end(behaviour.outcome)
            elif self.calls.queue:
                self.calls.dispatch()
            if self.calls.late and not self.behaviour.may_be_retried:
                self.calls.late.clear()
        finally:
            SURROUNDINGS.reset(token)
        effects, core.effects = core.effects, []
        return effects

    def turn_away(self, number: int) -> list[Effect]:
        """Just after a step, for an event that was let into a full mailbox in case it was the one awaited."""
        core = self.core
        letter = core.mailbox.get(number)
        if letter is not None and not self.behaviour.has_work and not core.mailbox.reader_has_room(letter.event.topic):
            core.mailbox.take(letter)
            reason = mailbox_full(core.id, len(core.mailbox))
            core.effects.append(Note("dead_letter", reason, letter.event, fallback=letter.fallback))
            core.requests.refuse(letter.event, Failure("ServiceError", "the run's mailbox is full", code=429))
        effects, core.effects = core.effects, []
        return effects

    def take_ties(self, arrived: range) -> Ties | None:
        """What the last step changed, given the numbers of its message's events. None if nothing."""
        mailbox, children = self.core.mailbox, self.core.new_children
        kept = tuple([number if mailbox.get(number) else 0 for number in arrived])
        taken = tuple([number for number in mailbox.taken if number < arrived.start and not mailbox.get(number)])
        ties = Ties(kept, taken, tuple(children) if self.behaviour.is_workflow else ())
        mailbox.taken.clear()
        children.clear()
        return ties if taken or ties.children or any(kept) else None

    def _set_clock_back(self, now_us: int) -> None:
        """Timers that are set stay as they are: it may be this clock that is wrong, and none may fire early."""
        self.behaviour.set_clock_back(self.core.now_us - now_us)
        self.core.now_us = self.core.clock_us = now_us

    def _apply(self, message: Message, fallback: bytes | None) -> None:
        if type(message) is Settled:
            self._settle(message)
        elif type(message) is Deliver:
            if message.is_request:
                self.core.requests.arrived_from_a_run(message.event)
            if message.event.topic == ANSWER_TOPIC:
                self._take_answer(message.event)
            else:
                self._take_in(message.event, fallback)
        elif isinstance(message, Start):
            for event in message.events:
                asker = event.asker and structs.replace(event.asker, started_the_run=True)
                self._take_in(structs.replace(event, asker=asker), fallback, is_first=fallback is not None)
                fallback = None
            self.core.labels = message.lineage.labels
            self.behaviour.start(message)
        elif isinstance(message, Wake):
            self._fire_timers(message.until_us)
        elif isinstance(message, Reply):
            self.post.take_reply(message)
        elif isinstance(message, Continue):
            pass
        elif isinstance(message, Recovered):
            self.calls.recover(set(message.alive))
        elif isinstance(message, Cancel):
            self._cancel(message)
        elif isinstance(message, Terminate):
            self.behaviour.stop(message.outcome)
        elif isinstance(message, Retry):
            self._retry()
        elif isinstance(message, Upgrade):
            self.behaviour.upgrade(message)
        else:
            self.behaviour.take_ticket_news(message)

    def _take_in(self, event: Event, fallback: bytes | None, is_first: bool = False) -> None:
        if self.core.rounds:
            self.core.rounds.clear()
        if event.asker is not None and self.behaviour.answers_requests:
            self.core.requests.arrived(event.asker, self.core.clock_us)
        self.core.mailbox.post(event, fallback, is_first)

    def _take_answer(self, event: Event) -> None:
        core = self.core
        core.rounds.clear()
        core.mailbox.last_number += 1  # The step's ties go by these numbers.
        if event.asker is not None:
            core.requests.arrived(event.asker, core.clock_us)
        if (refusal := self.calls.take_answer(event)) is not None:
            core.effects.append(Note("unconsumed", refusal.message, event))
            core.requests.refuse(event, refusal)
        elif (address := reply_address_in(codec.decode(event.metadata))) is not None:
            self.post.reply(address, None, NULL, {})

    def _settle(self, settled: Settled) -> None:
        if settled.incarnation != self.core.incarnation:
            return
        if self.calls.settle(settled):
            return
        if self.behaviour.can_retry:
            self.behaviour.outcome = None  # It has ended already, and must not end again.
        else:
            self.post.settle(settled)
        if _matters_to_a_retry(settled) and self.behaviour.may_be_retried:
            self.calls.late[settled.operation] = settled.value if settled.failure is None else None

    def _cancel(self, cancel: Cancel) -> None:
        if cancel.by not in (None, self.parent):
            return
        self._is_dismissed |= cancel.by is not None and not cancel.still_waits
        self.behaviour.cancel(may_resume=cancel.may_resume)

    def _fire_timers(self, until_us: int) -> None:
        """One at a time, because what the first one sets off may cancel the second."""
        core = self.core
        if self.behaviour.has_work:  # Work that was cut short goes before the timers of this very instant.
            until_us = min(until_us, core.clock_us - 1)
        while (due_us := core.timers.next_due_us()) is not None and due_us <= until_us:
            core.move_on_to(due_us)
            core.timers.fire_next()
            self.behaviour.advance()
            if self.behaviour.outcome is not None or self.behaviour.has_work:
                return

    def _retry(self) -> None:
        mailbox = self.core.mailbox
        self.post.resume_children()
        self._is_dismissed &= self.behaviour.retry()
        mailbox.sort_listeners()
        for letter in mailbox.letters():  # Those who listen again have not been offered these.
            mailbox.take(letter)
            mailbox.offer(letter)
        for call in self._cut_off:
            self.calls.adopt(call, None)
        self._cut_off = []

    def _end(self, outcome: Outcome) -> None:
        core = self.core
        if can_retry := self.behaviour.can_retry:
            self._cut_off = [copy(call) for call in self.calls.announced()]
        self.calls.cancel_announced()
        self.post.cancel_children(may_resume=can_retry)
        letters = core.mailbox.letters()
        if letters:
            self.left_over = [letter for letter in letters if _goes_to_the_next_run(letter, outcome)]
            for asker in (letter.event.asker for letter in self.left_over if letter.event.asker):
                core.requests.answered(asker.correlation_id)  # The next run will.
        core.requests.run_ended(outcome)
        if (spoiled := self.behaviour.spoiled_event) is not None:
            core.effects.append(Note("dead_letter", "the state machine failed while looking at it", spoiled))
        for letter in letters:
            self._leave(letter, outcome)
        if self.parent is not None:
            self._tell_parent(self.parent, outcome)

    def _leave(self, letter: Letter, outcome: Outcome) -> None:
        core, event, reason = self.core, letter.event, f"the run ended ({outcome.state}) before taking it"
        # A retry needs the event that the run began with, and for a request the run's output is the response.
        is_spared = letter.is_first and (self.behaviour.can_retry or event.asker is not None)
        if self.behaviour.untaken_are_dead_letters:
            core.mailbox.take(letter)
            core.effects.append(Note("dead_letter", reason, event))
        elif _goes_to_the_next_run(letter, outcome):
            core.effects.append(Note("unconsumed", f"{reason}, so it goes to the next run", event))
        elif letter.fallback and not is_spared:
            core.mailbox.take(letter)
            core.effects.append(Note("dead_letter", reason, event, fallback=letter.fallback))
        elif event.asker is None or not event.asker.is_input:
            core.effects.append(Note("unconsumed", "the run ended before taking it", event))

    def _tell_parent(self, parent: Address, outcome: Outcome) -> None:
        output, failure = (outcome.output, outcome.failure) if self._parent_waits else (NULL, None)
        if self._is_dismissed and outcome.state == "cancelled":
            if self.behaviour.can_retry:
                return  # The news might reach a parent that has meanwhile told it to go on.
            failure = CANNOT_RESUME
        settled = Settled(parent.incarnation, parent.operation, parent.attempt, output, failure)
        self.core.effects.append(Send(parent.run, settled))
