"""A schedule: a run whose one timer is its next fire.

Each tick has a timer of its own, set for its true time even if that is past. So after an outage, ticks, orders and
the ends of runs are taken in the order in which they happened. The runs that it starts are its children only so that
it hears of their end.
"""

from functools import partial
from hashlib import blake2b
from itertools import islice
from math import ceil

from msgspec import DecodeError, Struct, msgpack

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import Description, Detail
from callboard.actors.behaviours.effects import Note, Open, Send
from callboard.actors.behaviours.messages import Asker, Cancel, Event, Fact, Failure, Lineage, Outcome, Start, Terminate
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.schedules.orders import (
    ORDER_TOPIC,
    SCHEDULE,
    Delete,
    FireNow,
    Follow,
    Pause,
    Plan,
    Put,
    Trigger,
    answer,
    decode_order,
    encode_order,
    schedule_id_of,
)
from callboard.actors.behaviours.schedules.schedule_index import tell_schedule_index
from callboard.actors.behaviours.timers import Timer
from callboard.actors.behaviours.world import Command, Fault
from callboard.spec.errors import WorkflowError
from callboard.spec.limits import UNTAKEN_EVENTS
from callboard.spec.program.refs import Ref, generated_run_id
from callboard.spec.program.schedules import own_timing
from callboard.spec.values.codec import EMPTY_MAPPING
from callboard.spec.values.moments import as_datetime

_SECOND_US = 10**6
_REMEMBERED = 10
_TASKS_PER_FIRE = 16
_LONGEST_REASON = 1000


class Started(Fact, frozen=True):
    run: str
    fire_us: int
    at_us: int


class Missed(Fact, frozen=True):
    fire_us: int
    reason: str


class StoredSchedule(Struct, array_like=True, tag="schedule"):
    plan: Plan | None = None
    paused: bool = False
    note: str | None = None
    tick_sec: int = 0
    """What the timer is for. Jitter makes that later."""
    timer: Timer | None = None
    queue: list[int] = []
    """The times of the fires that wait for the last run to end."""
    starting: dict[int, tuple[Started, Asker | None]] = {}
    """By operation, until the receipt comes."""
    running: str | None = None
    has_ordered_stop: bool = False
    latest_fire_us: int = 0
    fire_count: int = 0
    recent_runs: list[Started] = []
    recent_misses: list[Missed] = []
    problem: str | None = None
    """Why the latest start failed."""
    has_work: bool = False
    run_count: int | None = None
    """None for a schedule of format 1, which counted only its fires."""


def _time_text(time_us: int) -> str:
    return as_datetime(time_us).isoformat().replace("+00:00", "Z")


class Schedule(Behaviour):
    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._state = StoredSchedule(run_count=0)

    @property
    def has_work(self) -> bool:
        return self._state.has_work

    @property
    def _plan(self) -> Plan:
        assert self._state.plan is not None
        return self._state.plan

    def start(self, start: Start) -> None:
        pass

    def advance(self) -> None:
        mailbox, state = self.core.mailbox, self._state
        if not self.post.children:
            state.running = None
        for letter in mailbox.letters():
            if self.outcome is None:
                mailbox.take(letter)
                self._obey(letter.event)
        if self.outcome is None:
            self._work_off_the_queue()
        is_behind = state.timer is not None and state.timer.due_us < self.core.now_us
        state.has_work = self.outcome is None and self.budget <= 0 and (is_behind or bool(state.queue))

    def stop(self, outcome: Outcome) -> None:
        self._end(outcome, None)

    def describe(self, detail: Detail) -> Description:
        return Description(variables={"state": msgpack.encode(self.snapshot())} if detail == "variables" else {})

    def snapshot(self) -> StoredSchedule:
        return self._state

    def restore(self, old: StoredSchedule) -> None:
        self._state = old
        self.core.timers.set(old.timer, self._timer_fired)
        for operation in old.starting:
            self.post.expect(operation, partial(self._take_receipt, operation))

    # Orders

    def _obey(self, event: Event) -> None:
        core, asker = self.core, event.asker
        try:
            order = decode_order(event.data)
        except DecodeError:  # Anybody can send a run an event.
            core.effects.append(Note("unconsumed", "it is not an order for a schedule", event))
            answer(core, asker, failure=Failure("ServiceError", "a schedule takes no requests", code=409))
            return
        match order:
            case Put():
                self._put(order, asker)
            case Follow():
                self._follow(order.ref, event.sent_at_us, asker)
            case Pause():
                self._set_paused(order.paused)
                self._state.note = self._state.note if order.note is None else order.note
                answer(core, asker)
            case Trigger() | FireNow():
                self._fire(self._unused_time_us(), asker, tells_time=type(order) is FireNow)
            case Delete():
                self._end(Outcome("completed"), asker)

    def _put(self, put: Put, asker: Asker | None) -> None:
        core, state, old = self.core, self._state, self._state.plan
        if old is not None and put.if_exists != "replace":
            answer(core, asker, "kept")
            return
        state.plan, state.note, state.problem, state.has_ordered_stop = put.plan, put.note, None, False
        if old is None or old.timing != put.plan.timing:
            self._drop_timer()
        # A workflow's own schedule counts from its publication, which a node that was down hears of late.
        self._set_paused(state.paused if put.paused is None else put.paused, put.plan.timing.since_sec)
        waiting, state.queue = state.queue, []
        for fire_us in waiting:
            self._admit(fire_us)
        if old is None:
            tell_schedule_index(core, asker, exists=True)
        else:
            answer(core, asker, "replaced")

    def _follow(self, ref: Ref, since_us: int, asker: Asker | None) -> None:
        world, old = self.core.world, self._state.plan
        if old is not None and not (old.is_own and old.ref == ref):
            answer(self.core, asker, "kept")  # A user has made it something else.
            return
        program = world.resolve(ref, SCHEDULE)
        written = None if isinstance(program, Failure) else world.definition(program).program.schedule
        if written is None:
            self._end(Outcome("completed"), asker)
        elif old is not None and old.timing == own_timing(written, old.timing.since_sec):
            answer(self.core, asker, "kept")
        else:
            plan = Plan(ref, EMPTY_MAPPING, own_timing(written, since_us // _SECOND_US), "buffer_one", is_own=True)
            self._put(Put(plan, None, self._state.note), asker)

    def _set_paused(self, paused: bool, since_sec: int = 0) -> None:
        state = self._state
        if paused and not state.paused:
            self._drop_timer()
            self._drop_queue("the schedule was paused while it waited")
        elif not paused and state.timer is None:
            self._await_tick_after(since_sec if since_sec and not state.paused else self.core.now_us // _SECOND_US)
        state.paused = paused

    def _end(self, outcome: Outcome, asker: Asker | None) -> None:
        self.outcome = outcome
        self.post.children.clear()  # Its runs go on.
        self._drop_timer()
        tell_schedule_index(self.core, asker, exists=False)

    def _unused_time_us(self) -> int:
        """For a trigger: this second, unless another fire has it or may get it. Then a time that no tick can be."""
        state, now_us = self._state, self.core.now_us
        second_us = now_us - now_us % _SECOND_US
        if second_us > state.latest_fire_us and (state.timer is None or second_us < state.tick_sec * _SECOND_US):
            return second_us
        time_us = max(now_us, state.latest_fire_us + 1)
        return time_us if time_us % _SECOND_US else time_us + 1

    # Ticks

    def _await_tick_after(self, after_sec: int) -> None:
        core, state = self.core, self._state
        if not (ticks := self._two_ticks_after(after_sec)):
            return
        late_us = round((self._plan.jitter_sec or 0) * _SECOND_US)
        if len(ticks) > 1:  # Fires keep their order.
            late_us = min(late_us, (ticks[1] - ticks[0]) * _SECOND_US - 1)
        chance = int.from_bytes(blake2b(core.unique_id().encode(), digest_size=16).digest())
        state.tick_sec = ticks[0]
        state.timer = Timer(ticks[0] * _SECOND_US + chance % (late_us + 1), core.next_number())
        core.timers.set(state.timer, self._timer_fired)

    def _two_ticks_after(self, after_sec: int) -> list[int]:
        """Recorded with the step, because the time zone database may be another one when it is replayed."""
        world = self.core.world
        if world.recorded is None:
            try:
                ticks = list(islice(self._plan.timing.ticks_after(after_sec), 2))
            except ValueError as error:
                raise Fault(f"on this node, {error}") from None
            world.note(Command("ticks", "", output=msgpack.encode(ticks)))
            return ticks
        recorded = world.recorded.popleft() if world.recorded else None
        if not isinstance(recorded, Command) or recorded.output is None:
            raise Fault("replaying its log, the schedule looked for a tick that it did not the first time")
        return msgpack.decode(recorded.output, type=list[int])

    def _drop_timer(self) -> None:
        self.core.timers.cancel(self._state.timer)
        self._state.timer = None

    def _timer_fired(self) -> None:
        state, now_us, timer = self._state, self.core.now_us, self._state.timer
        assert timer is not None
        if self._plan.is_own:  # Whoever published a new version may have died before saying so.
            self._follow(self._plan.ref, now_us, None)
            if state.timer is not timer:
                return
        self.budget -= _TASKS_PER_FIRE
        state.timer = None
        tick_sec, window_sec, now_sec = state.tick_sec, self._plan.catchup_window_sec, now_us // _SECOND_US
        if window_sec is not None and (now_us - timer.due_us) // _SECOND_US > window_sec:
            stale_sec = max(tick_sec, now_sec - int(window_sec) - ceil(self._plan.jitter_sec or 0) - 1)
            others = f", like any other until {_time_text(stale_sec * _SECOND_US)}" if stale_sec > tick_sec else ""
            self._miss(tick_sec * _SECOND_US, f"it was missed by more than {window_sec:g} s{others}")
            self._await_tick_after(stale_sec)
        else:
            self._fire(tick_sec * _SECOND_US, None)
            self._await_tick_after(max(tick_sec, now_sec) if window_sec is None else tick_sec)

    # Fires

    def _fire(self, fire_us: int, asker: Asker | None, *, tells_time: bool = False) -> None:
        state = self._state
        state.fire_count += 1
        state.latest_fire_us = max(state.latest_fire_us, fire_us)
        if self._may_start and not state.queue:
            self._start(fire_us, asker)
        else:
            self._admit(fire_us)
            answer(self.core, asker, fire_us if tells_time else None)

    @property
    def _may_start(self) -> bool:
        return self._state.running is None or self._plan.overlap == "allow_all"

    def _admit(self, fire_us: int) -> None:
        state, overlap = self._state, self._plan.overlap
        if overlap in ("cancel_other", "terminate_other"):
            self._drop_queue("a later fire took its place")
        if overlap == "skip":
            self._miss(fire_us, f"the run {state.running!r} was still going")
        elif overlap == "buffer_one" and state.queue:
            self._miss(fire_us, "another fire was already queued")
        elif len(state.queue) >= UNTAKEN_EVENTS.value:
            self._miss(fire_us, UNTAKEN_EVENTS.exceeded_by("the queue of fires"))
        else:
            state.queue.append(fire_us)

    def _drop_queue(self, reason: str) -> None:
        for fire_us in self._state.queue[-_REMEMBERED:]:
            self._miss(fire_us, reason)
        self._state.queue = []

    def _work_off_the_queue(self) -> None:
        state = self._state
        while state.queue and self._may_start and self.budget > 0:
            self.budget -= _TASKS_PER_FIRE
            self._start(state.queue.pop(0), None)
        # Until the receipt is here, the id may turn out to be somebody else's.
        if state.queue and state.running is not None and not state.starting and not state.has_ordered_stop:
            if self._plan.overlap == "cancel_other":
                self.core.effects.append(Send(state.running, Cancel()))
            elif self._plan.overlap == "terminate_other":
                self.core.effects.append(Send(state.running, Terminate("its schedule has fired again")))
            state.has_ordered_stop = True

    def _start(self, fire_us: int, asker: Asker | None) -> None:
        core, state, plan = self.core, self._state, self._plan
        program = core.world.resolve(plan.ref, SCHEDULE)
        if isinstance(program, Failure):
            self._fail(fire_us, program.message, asker)
            return
        version = core.world.definition(program).version
        run_id = generated_run_id(plan.ref.name, version, f"schedule-{schedule_id_of(core.id)}-{_time_text(fire_us)}")
        start = Start(program, plan.input, Lineage(core.uuid4().replace("-", "")))
        self.post.children.clear()  # Only the last run counts, so runs that never end do not add up here.
        operation = self.post.open(run_id, Open(start, "new"), detached=False)
        self.post.expect(operation, partial(self._take_receipt, operation))
        state.starting[operation] = Started(run_id, fire_us, core.now_us), asker
        state.running, state.has_ordered_stop = run_id, False

    def _take_receipt(self, operation: int, refusal: object) -> None:
        state = self._state
        started, asker = state.starting.pop(operation)
        if isinstance(refusal, WorkflowError):
            self._fail(started.fire_us, refusal.error_message, asker)
            return
        state.recent_runs = sorted([*state.recent_runs, started], key=lambda run: run.fire_us)[-_REMEMBERED:]
        state.problem, state.run_count = None, None if state.run_count is None else state.run_count + 1
        answer(self.core, asker, started.run)

    def _fail(self, fire_us: int, cause: str, asker: Asker | None) -> None:
        core, state = self.core, self._state
        reason = f"it could not start: {cause[:_LONGEST_REASON]}"
        self._miss(fire_us, reason)
        text = f"the fire at {_time_text(fire_us)} could not start: {cause[:_LONGEST_REASON]}"
        if state.problem is None and asker is None:  # One for a series of failures. Resending it is a trigger.
            again = core.new_event(ORDER_TOPIC, "trigger", encode_order(Trigger()), EMPTY_MAPPING)
            core.effects.append(Note("dead_letter", text, again))
        state.problem = text
        answer(core, asker, failure=Failure("NotStarted", text))

    def _miss(self, fire_us: int, reason: str) -> None:
        state = self._state
        state.recent_misses = [*state.recent_misses, Missed(fire_us, reason)][-_REMEMBERED:]
        self.core.effects.append(Note("warning", f"the fire at {_time_text(fire_us)} started no run: {reason}"))
