"""Activities, questions and awaited children: their attempts, pauses and time limits."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import Any, Literal

from msgspec import Struct, structs

from callboard.actors.behaviours import asking
from callboard.actors.behaviours.asking import Ask
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import CancelAttempt, Open, Send, StartAttempt
from callboard.actors.behaviours.messages import Address, Cancel, Event, Fact, Failure, Quota, Retry, Settled, Start
from callboard.actors.behaviours.quotas import quotas_of_call
from callboard.actors.behaviours.retrying import pause_before_retry
from callboard.actors.behaviours.ties import ChildLink
from callboard.actors.behaviours.timers import Timer
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import (
    ASK,
    DELAY,
    ENVELOPE_MARK,
    EXECUTE_WORKFLOW,
    LABEL,
    NOW,
    ONLY_IF_REPEATABLE,
    Occasion,
    RetryPolicy,
    Terms,
)
from callboard.spec.program.flow_control import CallLimit
from callboard.spec.program.labels import with_labels
from callboard.spec.values import codec
from callboard.spec.values.codec import NULL, Payload
from callboard.spec.values.durations import parse_duration
from callboard.spec.values.encoded_lists import folded
from callboard.spec.wording import brief

ATTEMPTS_IN_FLIGHT = 1000
"""Per run. The rest of a fan-out waits its turn here, where it costs the partition nothing."""

FAILURES_IN_A_ROW = 2
"""After these, a call that is still being tried counts as one that keeps failing."""

CANNOT_RESUME = Failure("Cancelled", "the child was cancelled", code=410)
"""Tells a parent that is retried to start its child afresh. No error of a workflow's has a code."""

Receiver = Callable[[Any], None]
"""Is given an operation's value, or its WorkflowError."""

_CALLS_SEARCHED = 2 * ATTEMPTS_IN_FLIGHT
"""The oldest, which are those that have had a turn. It bounds what a wide fan-out adds to each checkpoint."""
_DONE_BY_THE_RUN = frozenset({ASK, LABEL, DELAY, NOW})
_TRUE = codec.encode(True)
_CAREFULLY = {ONLY_IF_REPEATABLE: True}
_INTERRUPTED = codec.encode({"interrupted": True})


class Execute(Fact, frozen=True, tag="execute"):
    activity_type: str
    input: Payload
    unsafe_to_repeat: bool
    occasion: Occasion | None = None
    folds_result: bool = False
    asks_before_repeat: bool = False
    quotas: tuple[Quota, ...] = ()


class Delay(Fact, frozen=True, tag="delay"):
    seconds: float
    place: str = ""
    """Of its task."""


class Known(Fact, frozen=True, tag="known"):
    """An activity whose end needs no waiting for."""

    value: Payload = NULL
    failure: Failure | None = None


class RunChild(Fact, frozen=True, tag="run_child"):
    name: str
    start: Start
    chosen_id: str | None = None
    detached: bool = False
    is_exact: bool = False
    """Whether long numbers in its output keep their digits."""


class Relabel(Fact, frozen=True, tag="relabel"):
    changes: Payload


Work = Execute | Delay | Known | RunChild | Relabel | Ask


class Announcement(Fact, frozen=True):
    """The event with which an activity that nobody waits for reports its end."""

    topic: str
    token: str
    activity_type: str
    task_name: str | None


class Call(Struct, array_like=True, gc=False):
    operation: int
    work: Work
    policy: RetryPolicy
    announcement: Announcement | None
    phase: Literal["queued", "running", "pausing"] = "queued"
    attempt: int = 1
    timer: Timer | None = None
    """Ends the pause, delay, question or child's attempt. An activity's attempt is timed by whoever executes it."""
    deadline: Timer | None = None
    last_error: str | None = None
    was_lost: bool = False
    """This attempt is unsafe to repeat, and may have been made already."""


def child_id(core: Core, name: str, operation: int, attempt: int) -> str:
    return id_of_child(core.incarnation, name, operation, attempt)


def id_of_child(incarnation: bytes, name: str, operation: int, attempt: int) -> str:
    """As short at any depth of nesting as at the first."""
    suffix = blake2b(f"{incarnation.hex()}-{operation}-{attempt}".encode(), digest_size=12).hexdigest()
    return f"{name[:64]}:{suffix}"


def work_for(
    core: Core,
    activity_type: str,
    given: dict[Any, Any],
    terms: Terms,
    cache_for_sec: float | None = None,
    sys_info: Payload | None = None,
    is_deferred: bool = False,
    folds_result: bool = False,
    place: str = "",
    limits: Sequence[tuple[CallLimit, Any]] = (),
) -> Work:
    if activity_type not in _DONE_BY_THE_RUN or (activity_type == NOW and cache_for_sec is not None):
        payload, occasion = codec.checked_payload(given), None
        if is_deferred or cache_for_sec is not None or activity_type.startswith("builtin.") or ENVELOPE_MARK in payload:
            occasion = Occasion(core.clock_us, core.trace_id, cache_for_sec, sys_info, is_deferred)
        try:
            quotas = quotas_of_call(activity_type, given, terms.limits, limits) if terms.limits or limits else ()
        except WorkflowError as error:
            message = f"the key of a limit of {activity_type} failed with {error.error_type}: {error.error_message}"
            return Known(failure=Failure.of(PermanentError(message, "ValueError")))
        return Execute(
            activity_type, payload, terms.unsafe_to_repeat, occasion, folds_result, terms.asks_before_repeat, quotas
        )
    if activity_type == ASK:
        return work_of_asking(given)
    if activity_type == LABEL:
        return Relabel(codec.checked_payload(given))
    duration = given.pop("duration", None) if activity_type == DELAY else None
    try:
        if given:
            raise ValueError(f"{activity_type} has no input field {brief(next(iter(given)))}")
        seconds = None if duration is None else parse_duration(duration)
    except ValueError as error:
        return Known(failure=Failure.of(PermanentError(str(error), "ValueError")))
    if activity_type == NOW:
        return Known(codec.encode(core.now()))
    return Delay(float(seconds), place) if seconds else Known(codec.encode(None if seconds is None else True))


def work_of_asking(given: dict[Any, Any], answer_class: str | None = None) -> Work:
    try:
        return asking.read_ask(given, answer_class)
    except ValueError as error:
        return Known(failure=Failure.of(PermanentError(str(error), "ValueError")))


def relabel(core: Core, work: Relabel) -> Known:
    try:
        core.labels = with_labels(core.labels, codec.decode(work.changes))
    except PermanentError as error:
        return Known(failure=Failure.of(error))
    return Known(codec.encode(core.labels))


def _result_of(work: Work, value: Payload, decode: codec.Decode) -> Any:
    if type(work) is Execute and work.folds_result:
        return folded(value, codec.decode)
    return codec.decode_exactly(value) if type(work) is RunChild and work.is_exact else decode(value)


class Calls:
    __slots__ = ("_calls", "_core", "_receivers", "in_flight", "late", "questions", "queue")

    def __init__(self, core: Core, calls: Iterable[Call] = (), queue: Iterable[int] = ()) -> None:
        self._core = core
        self._calls: dict[int, Call] = {}
        self.queue = OrderedDict.fromkeys(queue)
        """The operations whose next attempts have yet to be ordered."""
        self._receivers: dict[int, Receiver] = {}
        self.in_flight = 0
        self.late: dict[int, Payload | None] = {}
        """While a retry may want them: the results that came just after a failure, and None for refused mail."""
        self.questions: dict[str, Call] | None = None
        """Those that wait, by id and oldest first. It is made on first use, as most runs ask none."""
        for call in calls:
            self._calls[call.operation] = call
            if type(call.work) is Ask:
                self._open_question(call, call.work)
            core.timers.set(call.timer, partial(self._timer_fired, call))
            core.timers.set(call.deadline, partial(self._deadline_passed, call))
            self.in_flight += call.phase == "running" and isinstance(call.work, Execute)

    def stored(self) -> tuple[list[Call], list[int]]:
        return list(self._calls.values()), list(self.queue)

    def get(self, operation: int) -> Call | None:
        return self._calls.get(operation)

    def start(self, work: Work, policy: RetryPolicy, report_to: Receiver | Announcement) -> Call:
        call = Call(self._core.next_number(), work, policy, None)
        if type(report_to) is Announcement:
            call.announcement = report_to
        else:
            self._receivers[call.operation] = report_to  # type: ignore[assignment]
        self._calls[call.operation] = call
        if self._core.rounds:
            self._core.rounds.note_call()
        if policy.schedule_to_close_timeout_sec is not None:
            on_deadline = partial(self._deadline_passed, call)
            call.deadline = self._core.set_deadline(policy.schedule_to_close_timeout_sec, on_deadline)
        self._launch(call)
        return call

    def rejoin(self, operation: int, receiver: Receiver) -> None:
        if operation in self._calls:
            self._receivers[operation] = receiver

    def cancel(self, operation: int) -> None:
        if (call := self._calls.get(operation)) is not None:
            self._abort(call)
            self._forget(call)

    def child_id_of(self, call: Call) -> str:
        assert isinstance(call.work, RunChild)
        return call.work.chosen_id or child_id(self._core, call.work.name, call.operation, call.attempt)

    def awaited_children(self) -> Iterator[str]:
        calls = self._calls.values()
        return (self.child_id_of(call) for call in calls if type(call.work) is RunChild and call.phase == "running")

    @property
    def has_a_failing_call(self) -> bool:
        return bool(self._calls) and any(
            call.attempt > FAILURES_IN_A_ROW and call.last_error is not None
            for call in islice(self._calls.values(), _CALLS_SEARCHED)
        )

    def ask_child_to_stop(self, call: Call) -> None:
        """Unlike `cancel`, this goes on waiting for its end."""
        address = self._core.address(call.operation, call.attempt)
        self._core.effects.append(Send(self.child_id_of(call), Cancel(address, still_waits=True)))

    def announced(self) -> list[Call]:
        return [call for call in self._calls.values() if call.announcement is not None]

    def adopt(self, call: Call, receiver: Receiver | None) -> None:
        """On a retry, take up a call that the failure cancelled, or a child that was the failure."""
        core, work = self._core, call.work
        self._check_it_is_loaded(call)
        self._calls[call.operation] = call
        if receiver is not None:
            self._receivers[call.operation] = receiver
        call.deadline = core.set_deadline(
            call.policy.schedule_to_close_timeout_sec, partial(self._deadline_passed, call)
        )
        if (result := self.late.pop(call.operation, None)) is not None:
            self._finish(call, result, None)
        elif call.phase == "pausing" or isinstance(work, Delay):
            core.timers.set(call.timer, partial(self._timer_fired, call))
        elif isinstance(work, Ask):
            self._launch(call)
        elif isinstance(work, RunChild):
            address = core.address(call.operation, call.attempt)
            core.effects.append(Send(self.child_id_of(call), Retry(address), address))
            call.timer = core.set_deadline(call.policy.timeout_sec, partial(self._timer_fired, call))
        elif call.phase == "running":
            self.in_flight += 1
            self._attempt_lost(call, "the run's failure")
        else:
            self._launch(call)

    def cancel_announced(self) -> None:
        for call in self.announced() if self._calls else ():
            self.cancel(call.operation)

    def settle(self, settled: Settled) -> bool:
        """False if the operation is no call, or is over."""
        if (call := self._calls.get(settled.operation)) is None:
            return False
        if call.phase != "running" or call.attempt != settled.attempt:
            pass
        elif settled.failure is not None and settled.failure == CANNOT_RESUME and isinstance(call.work, RunChild):
            self._core.timers.cancel(call.timer)
            call.attempt += 1
            self._launch(call)
        else:
            self._end_attempt(call, settled.value, settled.failure)
        return True

    def take_answer(self, event: Event) -> Failure | None:
        """Gives why it is refused, if it is. One that names no question is for the one that has waited longest."""
        questions, named = self.questions or {}, asking.question_named_by(event)
        call = next(iter(questions.values()), None) if named is None else questions.get(str(named))
        if call is None:
            return Failure("ServiceError", "no question is waiting for it", code=409)
        assert isinstance(call.work, Ask)
        if (flaw := asking.flaw_in(call.work, event.data, self._core.world)) is not None:
            return Failure("ServiceError", flaw, code=400)
        self._finish(call, asking.completed(call.work, event.data), None)
        return None

    def recover(self, alive: Container[Address]) -> None:
        for call in list(self._calls.values()):
            self._check_it_is_loaded(call)
            is_running = call.phase == "running" and isinstance(call.work, Execute)
            if is_running and self._core.address(call.operation, call.attempt) not in alive:
                self._attempt_lost(call, "a crash")

    def dispatch(self) -> None:
        """Start what is queued. It waits for the step's end so that a call cancelled in the same step never starts."""
        core = self._core
        while self.queue and self.in_flight < ATTEMPTS_IN_FLIGHT:
            call = self._calls[self.queue.popitem(False)[0]]
            work, policy = call.work, call.policy
            assert isinstance(work, Execute)
            call.phase = "running"
            self.in_flight += 1
            address = core.address(call.operation, call.attempt)
            interval_sec, silence_sec = policy.heartbeat_interval_sec, policy.heartbeat_timeout_sec
            # A whole number comes back from the store as a float, and a replay's effects must have the same bytes.
            heartbeat = (float(interval_sec), float(silence_sec)) if interval_sec and silence_sec else None
            timeout_sec = None if policy.timeout_sec is None else float(policy.timeout_sec)
            core.effects.append(
                StartAttempt(
                    address,
                    work.activity_type,
                    codec.to_payload(codec.decode(work.input) | _CAREFULLY) if call.was_lost else work.input,
                    timeout_sec,
                    work.occasion,
                    work.unsafe_to_repeat,
                    heartbeat,
                    work.quotas,
                )
            )
            if work.activity_type == EXECUTE_WORKFLOW:  # Its waits are on the workflow clock, so its limit must be.
                call.timer = core.set_deadline(policy.timeout_sec, partial(self._timer_fired, call))

    def _check_it_is_loaded(self, call: Call) -> None:
        """Parks the run if it has come to a node that lacks the activity, before any attempt counts as begun."""
        if isinstance(call.work, Execute):
            self._core.world.terms(call.work.activity_type, {})

    def _attempt_lost(self, call: Call, cause: str) -> None:
        assert isinstance(call.work, Execute)
        call.was_lost = call.work.asks_before_repeat
        if call.work.unsafe_to_repeat and not call.was_lost:
            self._core.move_on_to(self._core.clock_us)  # Its end is known only now.
            message = f"{call.work.activity_type} was cut off by {cause}, and may or may not have taken effect"
            self._end_attempt(call, NULL, Failure("TimeoutError", message, _INTERRUPTED))
        else:
            self.in_flight -= 1
            self._core.timers.cancel(call.timer)
            self._launch(call)

    def _launch(self, call: Call) -> None:
        if isinstance(work := call.work, Execute):
            call.phase = "queued"
            self.queue[call.operation] = None
            return
        core, limit_sec, call.phase = self._core, call.policy.timeout_sec, "running"
        if isinstance(work, Relabel):
            work = relabel(core, work)
        if isinstance(work, Known):
            self._end_attempt(call, work.value, work.failure)
            return
        if isinstance(work, Delay):
            delay_sec = work.seconds if limit_sec is None else min(work.seconds, limit_sec)
            call.timer = core.set_timer(core.delay_of_round(work.place, delay_sec), partial(self._timer_fired, call))
            return
        if isinstance(work, Ask):
            question_id = asking.question_id(core.incarnation, call.operation)
            call.work = structs.replace(work, id=question_id, since_us=core.clock_us)
            self._open_question(call, call.work)
            call.timer = core.set_deadline(work.timeout_sec, partial(self._timer_fired, call))
            return
        address = core.address(call.operation, call.attempt)
        start = structs.replace(work.start, parent=address, parent_waits=True)
        run_id = self.child_id_of(call)
        core.effects.append(Send(run_id, Open(start, "new" if work.chosen_id else "generated")))
        if call.attempt == 1:
            core.observer.child_started(run_id)
        if not work.detached:
            core.new_children.append(ChildLink(run_id, call.operation, call.attempt))
        call.timer = core.set_deadline(limit_sec, partial(self._timer_fired, call))

    def _open_question(self, call: Call, ask: Ask) -> None:
        self.questions = self.questions or {}
        self.questions[ask.id] = call

    def _timer_fired(self, call: Call) -> None:
        call.timer = None
        limit_sec = call.policy.timeout_sec
        if call.phase == "pausing":
            self._check_it_is_loaded(call)
            self._launch(call)
        elif isinstance(call.work, Ask):
            self._finish(call, NULL, None)
        elif isinstance(call.work, Delay) and (limit_sec is None or call.work.seconds <= limit_sec):
            self._core.rounds.ended(call.work.place)
            self._end_attempt(call, _TRUE, None)
        else:
            self._abort(call)
            self._end_attempt(call, NULL, Failure("TimeoutError", f"no result within {limit_sec:g} s"))

    def _deadline_passed(self, call: Call) -> None:
        self._abort(call)
        message = f"no result within {call.policy.schedule_to_close_timeout_sec:g} s, over all attempts"
        self._finish(call, NULL, Failure("TimeoutError", message))

    def _abort(self, call: Call) -> None:
        core = self._core
        address = core.address(call.operation, call.attempt)
        if call.phase == "queued":
            del self.queue[call.operation]
        elif call.phase == "running" and isinstance(call.work, Execute):
            self.in_flight -= 1
            core.effects.append(CancelAttempt(address))
        elif call.phase == "running" and isinstance(call.work, RunChild) and not call.work.detached:
            core.effects.append(Send(self.child_id_of(call), Cancel(address, may_resume=True)))

    def _end_attempt(self, call: Call, value: Payload, failure: Failure | None) -> None:
        self.in_flight -= isinstance(call.work, Execute)
        if failure is None or (pause_sec := self._pause_after(call, failure)) is None:
            self._finish(call, value, failure)
            return
        self._core.timers.cancel(call.timer)
        call.phase, call.last_error, call.was_lost = "pausing", failure.summary, False
        call.attempt += 1
        call.timer = self._core.set_deadline(pause_sec, partial(self._timer_fired, call))

    def _pause_after(self, call: Call, failure: Failure) -> float | None:
        name = call.work.activity_type if isinstance(call.work, Execute) else getattr(call.work, "name", "the delay")
        return pause_before_retry(self._core, call.policy, name, call.attempt, failure)

    def _forget(self, call: Call) -> Receiver | None:
        del self._calls[call.operation]
        if self.questions and type(call.work) is Ask:
            del self.questions[call.work.id]
        if call.timer is not None or call.deadline is not None:
            self._core.timers.cancel(call.timer)
            self._core.timers.cancel(call.deadline)
        return self._receivers.pop(call.operation, None)

    def _finish(self, call: Call, value: Payload, failure: Failure | None) -> None:
        receiver = self._forget(call)
        if failure is not None and type(call.work) is RunChild:
            self._core.observer.child_failed(self.child_id_of(call))
        if call.announcement is not None:
            self._announce(call.announcement, value, failure)
        elif receiver is not None:
            receiver(_result_of(call.work, value, self._core.decode) if failure is None else failure.error())

    def _announce(self, announcement: Announcement, value: Payload, failure: Failure | None) -> None:
        core = self._core
        metadata = {
            "workflow_id": core.id,
            "status": "completed" if failure is None else "failed",
            "async_activity": True,
            "activity_type": announcement.activity_type,
            "activity_name": announcement.task_name,
            "run_id": announcement.token.rpartition(":")[2],
        }
        if failure is not None:
            metadata["error"] = failure.message or failure.error_type
        core.mailbox.post(core.new_event(announcement.topic, announcement.token, value, codec.encode(metadata)))
