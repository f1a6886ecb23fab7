"""Keeps one run from holding the thread that all runs share.

A signal samples the processor time, so a quick step pays nothing, and an idle or suspended process gets no signal. What
a sample does depends on how long the step has gone on:

    a tenth of a second     The run yields after its next task. Its entry says where, so a replay yields there too.
    COMPUTE_TIME            If all that went on the author's own code in one task, the run is parked.
    STEP_TIME               The run is parked, whatever it was doing: copying large values, as a rule.

A replay repeats what has once been within these limits, so only the last applies to it, and leniently.
"""

import gc
import inspect
import mmap
import resource
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Protocol

from msgspec import Struct

from callboard import spec
from callboard.actors.behaviours.behaviour import Behaviour
from callboard.spec.expressions.guards.budget import LAZY_MODULES
from callboard.spec.expressions.syntax import FILE_NAME
from callboard.spec.limits import COMPUTE_MEMORY, COMPUTE_TIME, STEP_TIME, Overrun

_SPEC = f"{spec.__name__}."
_SAMPLE_SEC = 0.025
_TURN_SEC = 0.1
_TASKS_PER_SEC = 200_000
"""What time counts for in a batch, so that one of many slow steps is stored as soon as one of quick steps is."""
_REPLAY_LENIENCE = 3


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
    def __init__(self) -> None:
        self.watch: Watch | None = None
        self.batch: _HasRoom | None = None
        self._users = 0
        self._sampled_at = 0.0
        self._resident_bytes = 0
        self._collecting_since: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Python delivers signals to the main thread only.
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        if self._users == 0:
            self._sampled_at, self._resident_bytes = time.thread_time(), _resident_bytes()
            gc.callbacks.append(self._note_collection)
            # This timer also counts the kernel's time, which is most of what filling memory takes.
            signal.signal(signal.SIGPROF, self._sample)
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, _SAMPLE_SEC, _SAMPLE_SEC)
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._users == 0:
                signal.setitimer(signal.ITIMER_PROF, 0)
                gc.callbacks.remove(self._note_collection)

    def _note_collection(self, phase: str, _: object) -> None:
        """Collecting a large heap takes seconds, and is not the doing of the run that it happens to fall in."""
        if threading.current_thread() is not threading.main_thread():
            return
        if phase == "start":
            self._collecting_since = time.thread_time()
        elif self._collecting_since is not None:
            self._sampled_at += time.thread_time() - self._collecting_since
            self._collecting_since = None

    def _sample(self, _: int, frame: FrameType | None) -> None:
        if self._collecting_since is not None:
            return
        # The timer also counts the threads of activities, and signals merge during a long call, so ask the clock.
        now, resident_bytes = time.thread_time(), _resident_bytes()
        seconds, grown_bytes = now - self._sampled_at, resident_bytes - self._resident_bytes
        self._sampled_at, self._resident_bytes = now, resident_bytes
        if (watch := self.watch) is None:
            return
        watch.seconds += seconds
        watch.grown_bytes += max(grown_bytes, 0)
        if watch.seconds > STEP_TIME.value * (_REPLAY_LENIENCE if watch.is_replay else 1):
            watch.seconds = 0  # No second one while it unwinds, but another later if the code swallows this.
            raise Overrun(STEP_TIME.exceeded_by("the time of one step"))
        if watch.is_replay:
            return
        if self.batch is not None:
            self.batch.room -= round(seconds * _TASKS_PER_SEC)
        if watch.behaviour is not None:
            _pace(watch, watch.behaviour)
        if _is_authors_code(frame):
            _charge(watch, seconds, grown_bytes)


def _pace(watch: Watch, behaviour: Behaviour) -> None:
    if behaviour.budget != watch.budget_seen:
        watch.computed_seconds, watch.computed_bytes = 0, 0
    # To 1 and not 0: the run may have just seen that it has some left, and a replay must see the same.
    if watch.seconds > _TURN_SEC and behaviour.budget > 1:
        watch.tasks_withdrawn, behaviour.budget = behaviour.budget - 1, 1
    watch.budget_seen = behaviour.budget


def _charge(watch: Watch, seconds: float, grown_bytes: int) -> None:
    watch.computed_seconds += seconds
    watch.computed_bytes += grown_bytes
    if watch.computed_seconds * 1000 > COMPUTE_TIME.value:
        reason = COMPUTE_TIME.exceeded_by("the time that one task computes for")
    elif watch.computed_bytes > COMPUTE_MEMORY.value:
        reason = COMPUTE_MEMORY.exceeded_by("the memory that one task computes with")
    else:
        return
    watch.computed_seconds, watch.computed_bytes = 0, 0
    raise Overrun(reason)


def _is_authors_code(frame: FrameType | None) -> bool:
    """Whether that is an expression with all that it calls, or a Python workflow outside its calls to the engine."""
    is_in_engine = False
    while frame is not None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module == "importlib._bootstrap":  # An import on first use is the process's cost, and must not be cut off.
            return False
        is_evaluator = code.co_name == "evaluate" and module.startswith(_SPEC)
        # What an expression left lazy runs later, under whatever drains it.
        if is_evaluator or code.co_filename == FILE_NAME or module in LAZY_MODULES:
            return True
        is_in_engine = is_in_engine or module.startswith("callboard.")
        if code.co_flags & inspect.CO_COROUTINE and not is_in_engine:
            return True
        frame = frame.f_back
    return False


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:  # noqa: PTH123
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:  # macOS tells only the highest so far.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class _PerThread(threading.local):
    """Only the main thread's steps may be interrupted by the main thread's signal."""

    def __init__(self) -> None:
        self.watchdog = Watchdog()


THREAD = _PerThread()
