"""The actor of one run: restored when it starts, stepped by each message, and stopped if it fails.

Nothing else holds the run's state. `actor_messages.py` lists what it can be told and asked.
"""

import logging
import sys
from collections import deque
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, TypeVar, assert_never, cast

from callboard.actors.behaviours.asking import ANSWER_TOPIC
from callboard.actors.behaviours.description import Identity
from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.messages import Deliver, Failure, Message, ProgramRef, QueryAnswer, Start, printable
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.world import (
    NOBODY,
    Command,
    Configuration,
    Definition,
    Fault,
    Handled,
    Lookup,
    Sealed,
)
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol.records import Enclosure, Entry, Parking
from callboard.actors.runtime.run.actor_messages import (
    AnswerQuery,
    Awaits,
    CheckUpgrade,
    DependsOnEvents,
    Describe,
    FindMisfit,
    Identify,
    ListOpenRequests,
    Question,
    Restore,
    Standing,
    Step,
    Stop,
    TakeSnapshot,
    WouldTake,
)
from callboard.actors.runtime.run.cooperative import CooperativeActor
from callboard.actors.runtime.run.digests import digest_in_format_1, digest_of
from callboard.actors.runtime.run.state_size import headroom_after
from callboard.actors.runtime.run.tracer import Tracer
from callboard.actors.runtime.run.watchdog import THREAD, Watch
from callboard.spec.expressions.guards.budget import IS_REPLAY
from callboard.spec.limits import OUT_OF_MEMORY, STATE_SIZE, Overrun
from callboard.spec.program.activities import Terms
from callboard.spec.program.code import Workflow
from callboard.spec.program.refs import Ref
from callboard.spec.values.storable import KEPT

TURN_BUDGET = 4000
"""In tasks, so that a replay can stop where the run did. The watchdog lowers it for a run whose tasks are slow."""

NO_START = "its log does not begin with its start"

_Lookup = TypeVar("_Lookup", bound=Lookup)
_log = logging.getLogger("callboard")


class _RecordingWorld:
    """Notes the world's answers, or on a replay gives the noted ones."""

    __slots__ = ("definition", "noted", "recorded", "world")

    def __init__(self, world: Catalog) -> None:
        self.world = world
        self.definition: Callable[[ProgramRef], Definition] = world.definition
        self.noted: list[Lookup] = []
        self.recorded: deque[Lookup] | None = None

    def function(self, ref: ProgramRef) -> Workflow[Any]:
        return self.world.function(ref)

    def note(self, done: Command | Handled) -> None:
        self.noted.append(done)

    def resolve(self, ref: Ref, caller: ProgramRef) -> ProgramRef | Failure:
        return self._ask(self.world.resolve, ref, caller)

    def configuration(self, ref: ProgramRef) -> Configuration | Failure:
        return self._ask(self.world.configuration, ref)

    def check(self, ref: ProgramRef) -> Failure | None:
        return self._ask(self.world.check, ref)

    def seal(self, text: str, family: str, expires_at_us: int | None) -> Sealed | Failure:
        return self._ask(self.world.seal, text, family, expires_at_us)

    def check_activity(self, activity_type: str) -> Failure | None:
        return self._ask(self.world.check_activity, activity_type)

    def terms(self, activity_type: str, arguments: Mapping[str, Any], policy: Mapping[str, Any] | None = None) -> Terms:
        return self._ask(self.world.terms, activity_type, arguments, policy)

    def _ask(self, question: Callable[..., _Lookup], *arguments: Any) -> _Lookup:
        if self.recorded is None:
            answer = question(*arguments)
            self.noted.append(answer)
            return answer
        if self.recorded:
            return cast("_Lookup", self.recorded.popleft())
        raise Fault("replaying its log, the run looked up something that it did not the first time")


class RunActor(CooperativeActor):
    def __init__(self, run_id: str, world: Catalog, restore: Restore | None = None) -> None:
        """With nothing to restore, its first message has to be the run's start."""
        super().__init__(run_id)
        self._run_id = run_id
        self._run: Run | None = None
        self._world = _RecordingWorld(world)
        self._in_hand: Restore | Step | None = restore
        """What gets the reason if the actor fails."""
        self._headroom: float = STATE_SIZE.value - (0 if restore is None else len(restore.snapshot))

    def on_start(self) -> None:
        if not isinstance(restore := self._in_hand, Restore):
            return
        try:
            self._run = Run.restore(self._run_id, restore.snapshot, self._world)
        except (Fault, MemoryError):
            raise
        except Exception as error:  # Its parts may each decode, and yet not fit together or fit the document.
            raise Fault(f"its snapshot cannot be read: {type(error).__name__}: {error}") from None
        restore.standing, self._in_hand = _standing_of(self._run), None

    def on_receive(self, message: Step | Stop | Question) -> Any:
        if type(message) is Step:
            return self._step(message)
        if type(message) is Stop:
            return self._stop()
        run = self._run
        assert run is not None
        if type(message) is TakeSnapshot:  # These two are asked of every run that is filed, and `match` is slow.
            return run.snapshot()
        if type(message) is Describe:
            return run.describe(message.detail)
        match question := message:
            case AnswerQuery():
                return _answer_of(run, question.name)
            case FindMisfit():
                return None if (fault := run.behaviour.misfit()) is None else Parking.of(fault)
            case Identify():
                return run.identify()
            case WouldTake():
                return run.takes_after_its_end(question.message)
            case CheckUpgrade():
                return run.behaviour.check_upgrade(question.upgrade)
            case Awaits(kinds, topic):
                if topic == ANSWER_TOPIC:  # An answer takes no room in the mailbox.
                    return True
                return run.behaviour.awaits(kinds) or (topic is not None and run.core.mailbox.reader_has_room(topic))
            case DependsOnEvents():
                return run.behaviour.depends_on_events
            case ListOpenRequests():
                return run.open_requests()
            case _:
                assert_never(question)

    def on_failure(
        self,
        exception_type: type[BaseException] | None,
        exception_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._in_hand is not None
        if type(self._in_hand) is Step and self._run is not None:
            self._in_hand.open_requests = self._run.open_requests()
        self._in_hand.fault, self._run = parking_for(exception_value, self._run_id), None

    def on_stop(self) -> None:
        if self._run is not None:
            self._run.release()

    def _step(self, step: Step) -> None:
        watchdog, replaying = THREAD.watchdog, None if step.recorded is None else IS_REPLAY.set(True)
        self._in_hand = step
        try:
            watch = watchdog.watch = Watch(replaying is not None)
            self._step_under(watch, step)
        except Overrun as overrun:
            raise Fault(str(overrun)) from None
        finally:
            watchdog.watch = None
            if replaying is not None:
                IS_REPLAY.reset(replaying)
        self._in_hand = None
        if step.outcome is not None and not step.can_retry:
            self._stop()

    def _step_under(self, watch: Watch, step: Step) -> None:
        world, message, recorded = self._world, step.message, step.recorded
        kept_before = KEPT.size
        world.recorded = None if recorded is None else deque(recorded.lookups)
        if (run := self._run) is None:
            if type(message) is not Start:
                raise Fault(NO_START)
            run = self._run = Run.awaiting(self._run_id, message, world)
        if step.wants_identity:  # Before the step, since one that ends the run leaves no frames to read it from.
            step.identity = _identity_of(run, message)
        core, behaviour, enclosure = run.core, run.behaviour, step.enclosure
        world.noted = []
        if recorded is None:
            tracer = core.observer = Tracer(step.observer)
            budget = TURN_BUDGET
        else:
            core.observer = step.observer
            budget = sys.maxsize if recorded.yielded_after is None else recorded.yielded_after
        # With none until the step sets it, the watchdog cannot withdraw what is left of the last one.
        behaviour.budget, watch.behaviour = 0, behaviour
        mailbox, fallback = core.mailbox, None if enclosure is None else enclosure.fallback
        earlier, labels = mailbox.last_number, core.labels
        effects = step.effects = run.step(message, step.time_us, step.caused_at_us, budget, fallback)
        watch.behaviour, core.observer = None, NOBODY  # An idle run is not to hold on to its last step's marks.
        if enclosure is not None and enclosure.is_over_limit:
            effects += run.turn_away(earlier + 1)
        if mailbox.size or mailbox.taken or core.new_children:
            arrived = len(message.events) if type(message) is Start else int(type(message) is Deliver)
            step.ties = run.take_ties(range(earlier + 1, earlier + 1 + arrived))
        budget -= watch.tasks_withdrawn
        step.tasks_run = budget - behaviour.budget + (watch.slowness if watch.seconds else 0)
        notes: tuple[Note, ...] = ()
        for effect in effects:
            if type(effect) is Note:  # Its wording may change between releases, and nothing acts on it.
                notes = tuple([effect for effect in effects if type(effect) is Note])
                effects = [effect for effect in effects if type(effect) is not Note]
                break
        digest = digest_of(effects) if effects else 0
        outcome, standing = behaviour.outcome, _standing_of(run)
        if recorded is None:
            self._headroom = headroom_after(run, self._headroom, message, KEPT.size - kept_before, watch)
            if outcome is not None:
                tracer.ended(outcome)
            if tracer.news:
                step.news = tracer.news
            step.entry = Entry(
                step.serial,
                core.clock_us,
                message,
                digest,
                tuple(tracer.marks),
                tuple(world.noted),
                budget + behaviour.tasks_skipped if standing.has_work else None,
                notes,
                step.caused_at_us,
                enclosure if enclosure is not None and _matters(enclosure, step, run) else None,
                step.ties,
                True,
            )
        elif (
            digest != recorded.digest
            and behaviour.repeats_its_effects
            and digest_in_format_1(effects) != recorded.digest
        ):
            raise Fault(f"replaying its log, entry {recorded.serial} has other effects than it had the first time")
        else:
            self._headroom -= KEPT.size - kept_before
        step.standing = standing
        if core.labels is not labels and (labels or core.labels):
            step.labels = core.labels
        if behaviour.upgraded_to is not None:
            step.upgraded_to = behaviour.upgraded_to
        if outcome is not None:
            step.outcome, step.can_retry, step.left_over = outcome, behaviour.can_retry, run.left_over


def _answer_of(run: Run, query: str) -> QueryAnswer:
    """It runs the author's code, so it is watched as a step is."""
    watchdog = THREAD.watchdog
    try:
        watchdog.watch = Watch()
        return run.behaviour.answer(query)
    except (Overrun, Fault) as error:
        return Failure("QueryError", printable(f"the query {query!r} cannot be answered: {error}"))
    finally:
        watchdog.watch = None


def _identity_of(run: Run, message: Message) -> Identity:
    return Identity(message.incarnation, message.parent, message.lineage) if type(message) is Start else run.identify()


def _matters(enclosure: Enclosure, step: Step, run: Run) -> bool:
    """Whether a replay needs it. Most events are taken at once, and then it only takes room."""
    if type(step.message) is Start or enclosure.is_over_limit:
        return True
    return run.behaviour.has_work or run.behaviour.outcome is not None or bool(step.ties and any(step.ties.kept))


def _standing_of(run: Run) -> Standing:
    core, behaviour = run.core, run.behaviour
    has_work, is_replayed = behaviour.has_work, behaviour.is_replayed
    return Standing(
        core.now_us,
        core.timers.next_due_us(),
        has_work,
        has_work or run.calls.in_flight > 0,
        (len(core.mailbox) if core.mailbox.size else 0) + behaviour.events_outside_mailbox,
        core.mailbox.size,
        not is_replayed or behaviour.can_be_stored,
        is_replayed,
    )


def parking_for(error: BaseException | None, run_id: str) -> Parking:
    if isinstance(error, Fault):
        return Parking.of(error)
    if isinstance(error, MemoryError):
        return Parking(OUT_OF_MEMORY, "other")
    _log.error("an internal error parks run %r", run_id, exc_info=error)
    return Parking(printable(f"an internal error: {type(error).__name__}: {error}"), "other")
