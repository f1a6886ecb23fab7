"""Keeps one run from holding the thread that all runs share.

A signal samples the processor time, so a quick step pays nothing, and an idle or suspended process gets no signal. What
a sample does depends on how long the step has gone on:

    a tenth of a second     The run yields after its next task. Its entry says where, so a replay yields there too.
    COMPUTE_TIME            If all that went on the author's own code in one task, the run is parked.
    STEP_TIME               The run is parked, whatever it was doing: copying large values, as a rule.

A replay repeats what has once been within these limits, so only the last applies to it, and leniently.

Only the main thread gets signals. Any other is sampled by the thread of `stalls.py`, which also catches code that
blocks without computing.
"""

import asyncio
import gc
import mmap
import resource
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Protocol

from msgspec import Struct

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.runtime.run import stacks
from callboard.actors.runtime.run.stalls import REPLAY_LENIENCE, StallMonitor
from callboard.spec.limits import COMPUTE_MEMORY, COMPUTE_TIME, STEP_TIME, Overrun

_SAMPLE_SEC = 0.025
_TURN_SEC = 0.1
_TASKS_PER_SEC = 200_000
"""What time counts for in a batch, so that one of many slow steps is stored as soon as one of quick steps is."""


class Watch(Struct, gc=False):
    """Over one step, or over one trigger's look at an event."""

    is_replay: bool = False
    behaviour: Behaviour | None = None
    """Whose turn may be cut short."""
    tasks_withdrawn: int = 0
    """From its budget, to cut the turn short."""
    seconds: float = 0.0
    grown_bytes: int = 0
    """How much the process's memory has risen meanwhile."""
    budget_seen: int = 0
    """Another budget means another task."""
    computed_seconds: float = 0.0
    computed_bytes: int = 0

    @property
    def slowness(self) -> int:
        """Its time, counted in tasks. A single sample may have hit a quick step by chance."""
        return round(self.seconds * _TASKS_PER_SEC) if self.seconds > 2 * _SAMPLE_SEC else 0


class _HasRoom(Protocol):
    room: int


class Watchdog:
    """Belongs to the thread that made it."""

    def __init__(self) -> None:
        self.watch: Watch | None = None
        self.batch: _HasRoom | None = None
        self._monitor: StallMonitor | None = None
        self._ident = threading.get_ident()
        self._clock: Callable[[], float] = time.thread_time
        self._sampled_at = 0.0
        self._resident_bytes = 0
        self._collecting_since: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Over the running event loop."""
        loop = asyncio.get_running_loop()
        monitor = self._monitor = self._monitor or self._start()
        monitor.loops.append(loop)
        try:
            yield
        finally:
            monitor.loops.remove(loop)
            if not monitor.loops:
                self._monitor = None
                if monitor.is_main:
                    signal.setitimer(signal.ITIMER_PROF, 0)
                gc.callbacks.remove(self._note_collection)
                monitor.stop()

    def _start(self) -> StallMonitor:
        monitor = StallMonitor(lambda: self.watch, lambda: (watch := self.watch) is not None and watch.is_replay)
        self._clock = time.thread_time if monitor.is_main else stacks.processor_clock() or time.process_time
        self._sampled_at, self._resident_bytes = self._clock(), _resident_bytes()
        gc.callbacks.append(self._note_collection)
        monitor.start(None if monitor.is_main else partial(self._sample_from_outside, monitor), _SAMPLE_SEC)
        if monitor.is_main:
            # This timer also counts the kernel's time, which is most of what filling memory takes.
            signal.signal(signal.SIGPROF, self._take_signal)
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, _SAMPLE_SEC, _SAMPLE_SEC)
        return monitor

    def _note_collection(self, phase: str, _: object) -> None:
        """Collecting a large heap takes seconds, and is not the doing of the run that it happens to fall in."""
        if threading.get_ident() != self._ident:
            return
        if phase == "start":
            self._collecting_since = self._clock()
        elif self._collecting_since is not None:
            self._sampled_at += self._clock() - self._collecting_since
            self._collecting_since = None

    @property
    def _is_sample_due(self) -> bool:
        """Reading the memory gives the interpreter's lock away, which costs much while activities' threads compute."""
        return self._clock() - self._sampled_at >= _SAMPLE_SEC / 2

    def _take_signal(self, _: int, frame: FrameType | None) -> None:
        if self._is_sample_due and (reason := self._sample(_resident_bytes(), frame)) is not None:
            raise Overrun(reason)

    def _sample_from_outside(self, monitor: StallMonitor) -> None:
        if not self._is_sample_due:
            return
        resident_bytes = _resident_bytes()  # First, since the watched thread goes on while a file is read.
        watch = self.watch
        if (reason := self._sample(resident_bytes, monitor.frame())) is not None:
            monitor.interrupt(reason, lambda: self.watch is watch)

    def _sample(self, resident_bytes: int, frame: FrameType | None) -> str | None:
        """Gives the reason if the step is to be interrupted."""
        if self._collecting_since is not None:
            return None
        # The timer also counts the threads of activities, and signals merge during a long call, so ask the clock.
        now = self._clock()
        seconds, grown_bytes = now - self._sampled_at, resident_bytes - self._resident_bytes
        self._sampled_at, self._resident_bytes = now, resident_bytes
        if (watch := self.watch) is None or (reason := self._weigh(watch, seconds, grown_bytes, frame)) is None:
            return None
        if (line := stacks.authors_line(frame)) is not None:
            reason = f"{reason}, at {line}"
        if self._monitor is not None:
            self._monitor.note_overrun(reason)
        return reason

    def _weigh(self, watch: Watch, seconds: float, grown_bytes: int, frame: FrameType | None) -> str | None:
        watch.seconds += seconds
        watch.grown_bytes += max(grown_bytes, 0)
        if watch.seconds > STEP_TIME.value * (REPLAY_LENIENCE if watch.is_replay else 1):
            watch.seconds = 0  # No second one while it unwinds, but another later if the code swallows this.
            return STEP_TIME.exceeded_by("the time of one step")
        if watch.is_replay:
            return None
        if (batch := self.batch) is not None:
            batch.room -= round(seconds * _TASKS_PER_SEC)
        _pace(watch)
        return _charge(watch, seconds, grown_bytes) if stacks.is_authors_code(frame) else None


def _pace(watch: Watch) -> None:
    """It calls nothing, so the watched thread cannot go on between its lines even when another thread runs it."""
    if (behaviour := watch.behaviour) is None:
        return
    if behaviour.budget != watch.budget_seen:
        watch.computed_seconds, watch.computed_bytes = 0, 0
    # To 1 and not 0: the run may have just seen that it has some left, and a replay must see the same.
    if watch.seconds > _TURN_SEC and behaviour.budget > 1:
        watch.tasks_withdrawn, behaviour.budget = behaviour.budget - 1, 1
    watch.budget_seen = behaviour.budget


def _charge(watch: Watch, seconds: float, grown_bytes: int) -> str | None:
    watch.computed_seconds += seconds
    watch.computed_bytes += grown_bytes
    if watch.computed_seconds * 1000 > COMPUTE_TIME.value:
        reason = COMPUTE_TIME.exceeded_by("the time that one task computes for")
    elif watch.computed_bytes > COMPUTE_MEMORY.value:
        reason = COMPUTE_MEMORY.exceeded_by("the memory that one task computes with")
    else:
        return None
    watch.computed_seconds, watch.computed_bytes = 0, 0
    return reason


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:  # noqa: PTH123
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:  # macOS tells only the highest so far.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class _PerThread(threading.local):
    """A process may have nodes on several threads."""

    def __init__(self) -> None:
        self.watchdog = Watchdog()


THREAD = _PerThread()
