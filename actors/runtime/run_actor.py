"""The actor of one run: restored when it starts, stepped by each message, and parked if it fails."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, TypeVar, cast
from zlib import crc32

from msgspec import Struct, msgpack

from callboard.actors.behaviours.effects import Effect, Note
from callboard.actors.behaviours.messages import Failure, Message, ProgramRef, Start, printable
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.world import (
    NOBODY,
    Command,
    Configuration,
    Definition,
    Fault,
    Lookup,
    Observer,
    Sealed,
)
from callboard.actors.runtime.cooperative import CooperativeActor
from callboard.actors.runtime.library import Library
from callboard.actors.runtime.records import Entry
from callboard.actors.runtime.scales import headroom_after
from callboard.actors.runtime.tracing import Tracer
from callboard.actors.runtime.watchdog import THREAD, Watch
from callboard.spec.activities import Terms
from callboard.spec.code import Workflow
from callboard.spec.expressions.budget import IS_REPLAY
from callboard.spec.limits import OUT_OF_MEMORY, STATE_SIZE, Overrun
from callboard.spec.refs import Ref
from callboard.spec.values import KEPT

TURN_BUDGET = 4000
"""In tasks, so that a replay can stop where the run did. The watchdog lowers it for a run whose tasks are slow."""

_Lookup = TypeVar("_Lookup", bound=Lookup)
_encode = msgpack.Encoder().encode
_log = logging.getLogger("callboard")


class Step(Struct):
    """A message to apply. The actor fills in the rest."""

    message: Message
    time_us: int
    serial: int
    recorded: Entry | None = None
    """What happened the first time, if this is a replay."""
    entry: Entry | None = None
    effects: list[Effect] = []
    tasks_run: int = 0
    news: Sequence[tuple[str, dict[str, Any]]] = ()


class _RecordingWorld:
    """Notes the world's answers, or on a replay gives the noted ones."""

    __slots__ = ("definition", "function", "noted", "recorded", "world")

    def __init__(self, world: Library) -> None:
        self.world = world
        self.definition: Callable[[ProgramRef], Definition] = world.definition
        self.function: Callable[[ProgramRef], Workflow[Any]] = world.function
        self.noted: list[Lookup] = []
        self.recorded: deque[Lookup] | None = None

    def note(self, command: Command) -> None:
        self.noted.append(command)

    def resolve(self, ref: Ref, caller: ProgramRef) -> ProgramRef | Failure:
        return self._ask(self.world.resolve, ref, caller)

    def configuration(self, ref: ProgramRef) -> Configuration | Failure:
        return self._ask(self.world.configuration, ref)

    def check(self, ref: ProgramRef) -> Failure | None:
        return self._ask(self.world.check, ref)

    def seal(self, text: str, family: str, expires_at_us: int | None) -> Sealed | Failure:
        return self._ask(self.world.seal, text, family, expires_at_us)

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
    def __init__(self, run_id: str, world: Library, snapshot: bytes | None) -> None:
        super().__init__()
        self.run_id = run_id
        self.run: Run | None = None
        self.observer: Observer = NOBODY
        self.fault: str | None = None
        """Why it stopped. What it held in memory is gone with it."""
        self._world = _RecordingWorld(world)
        self._snapshot = snapshot
        self._headroom: float = STATE_SIZE.value - len(snapshot or b"")

    @classmethod
    def for_new_run(cls, run_id: str, world: Library) -> "RunActor":
        """One that has retired, if there is any: making a pykka actor takes longer than a step does."""
        try:
            actor = _RETIRED.pop()
        except IndexError:
            return cls.spawn(run_id, world, None)
        actor.run_id, actor._world, actor._headroom = run_id, _RecordingWorld(world), STATE_SIZE.value
        return actor

    def retire(self) -> None:
        """Its run has ended for good, or is leaving memory."""
        run, self.run, self.observer = self.run, None, NOBODY
        if run is not None:
            run.take_apart()
            del self._world
            _RETIRED.append(self)

    def on_start(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return
        try:
            self.run = Run.restore(self.run_id, snapshot, self._world)
        except (Fault, MemoryError):
            raise
        except Exception as error:  # Its parts may each decode, and yet not fit together or fit the document.
            raise Fault(f"its snapshot cannot be read: {type(error).__name__}: {error}") from None

    def on_receive(self, message: Step) -> None:
        watchdog, replaying = THREAD.watchdog, None if message.recorded is None else IS_REPLAY.set(True)
        try:
            watch = watchdog.watch = Watch(replaying is not None)
            self._step(message, watch)
        except Overrun as overrun:
            raise Fault(str(overrun)) from None
        finally:
            watchdog.watch = None
            if replaying is not None:
                IS_REPLAY.reset(replaying)

    def on_failure(
        self,
        exception_type: type[BaseException] | None,
        exception_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.run = None
        self.fault = reason_for(exception_value, self.run_id)

    def take(self, step: Step) -> None:
        self.actor_ref.tell(step)
        self.work()

    def _step(self, step: Step, watch: Watch) -> None:
        world, recorded, kept_before = self._world, step.recorded, KEPT.size
        if type(step.message) is Start:
            self.run = Run.awaiting(self.run_id, step.message, world)
        run = self.run
        if run is None:
            raise Fault("its log does not begin with its start")
        tracer = Tracer(self.observer)
        run.core.observer = tracer if recorded is None else self.observer
        world.noted = []
        world.recorded = None if recorded is None else deque(recorded.lookups)
        budget = TURN_BUDGET
        if recorded is not None:
            budget = sys.maxsize if recorded.yielded_after is None else recorded.yielded_after
        # With none until the step sets it, the watchdog cannot withdraw what is left of the last one.
        behaviour = run.behaviour
        behaviour.budget, watch.behaviour = 0, behaviour
        effects = step.effects = run.step(step.message, step.time_us, budget)
        watch.behaviour = None
        budget -= watch.tasks_withdrawn
        step.tasks_run = budget - behaviour.budget + (watch.slowness if watch.seconds else 0)
        digest = 0
        notes: tuple[Note, ...] = ()
        if effects:
            acted_on = effects
            for effect in effects:
                if type(effect) is Note:  # Its wording may change between releases, and nothing acts on it.
                    notes = tuple([effect for effect in effects if type(effect) is Note])
                    acted_on = [effect for effect in effects if type(effect) is not Note]
                    break
            digest = crc32(_encode(acted_on)) if acted_on else 0
        if recorded is None:
            self._headroom = headroom_after(run, self._headroom, step.message, KEPT.size - kept_before, watch)
            yielded_after = budget if behaviour.has_work else None
            if (outcome := behaviour.outcome) is not None:
                tracer.ended(outcome)
            marks, lookups, step.news = tuple(tracer.marks), tuple(world.noted), tracer.news
            step.entry = Entry(step.serial, run.core.now_us, step.message, digest, marks, lookups, yielded_after, notes)
        elif digest != recorded.digest:
            raise Fault(f"replaying its log, entry {recorded.serial} has other effects than it had the first time")
        else:
            self._headroom -= KEPT.size - kept_before


_RETIRED = deque[RunActor](maxlen=256)


def reason_for(error: BaseException | None, run_id: str) -> str:
    if isinstance(error, Fault):
        return printable(error)
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    _log.error("an internal error parks run %r", run_id, exc_info=error)
    return printable(f"an internal error: {type(error).__name__}: {error}")
