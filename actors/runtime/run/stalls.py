"""Notices from another thread that the event loop is held up, says by whom and where, and interrupts users' code.

Time is counted in this thread's own ticks, so a suspended process does not seem held up. A tick in which the loop's
thread used the processor counts for that much only, so a busy machine does not make it seem so either.

The main thread is interrupted by a signal, which also ends a sleep or a wait for a socket or a lock. Python delivers
signals to no other thread. There the exception is raised when the thread next runs Python code.
"""

import asyncio
import gc
import logging
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from types import FrameType
from typing import Any

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.runtime.run import stacks
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.limits import BLOCKING_TIME, STEP_TIME, Overrun

ATTEMPT: ContextVar[StartAttempt] = ContextVar("attempt")
"""Set in the task of each attempt, and so in the tasks that it starts."""
REPLAY_LENIENCE = 3
"""A replay may take this many times the limit of a step."""

_TICK_SEC = 0.1
_BLOCKED_SHARE = 0.05
"""A thread that uses less of the processor than this during a tick is waiting for something."""
_WORTH_SAYING_SEC = 1.0
_INTERRUPT = signal.SIGURG
"""Nothing else in a node uses it, and by default it is ignored."""

_log = logging.getLogger("callboard")


class _Stall:
    """Lasts until the loop comes round to a callback that was queued when it began."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.seconds = 0.0
        self.is_over = False
        self.is_logged = False

    def end(self) -> None:
        self.is_over = True


class _Holder:
    """The task, and within it the step, that has the loop."""

    def __init__(self, stall: _Stall, task: asyncio.Task[Any], step: object) -> None:
        self.stall, self.task, self.step = stall, task, step
        self.seconds = 0.0
        self.blocked_sec = 0.0
        self.was_interrupted = False


class StallMonitor:
    """Made, started and stopped on the thread that it watches."""

    def __init__(self, current_step: Callable[[], object], is_replay: Callable[[], bool]) -> None:
        self.loops: list[asyncio.AbstractEventLoop] = []
        self.is_main = threading.current_thread() is threading.main_thread()
        self._current_step = current_step
        self._is_replay = is_replay
        self._ident = threading.get_ident()
        self._clock = stacks.processor_clock() or float
        self._used_sec = self._clock()
        self._holder: _Holder | None = None
        self._interruption: tuple[Callable[[], bool], str] | None = None
        self._lines: deque[tuple[str, str | None]] = deque()
        """To be logged by this thread: a signal handler may have cut into a write to the same stream."""
        self._is_stopped = threading.Event()

    def start(self, sample: Callable[[], None] | None, sample_sec: float) -> None:
        """`sample` is called at that interval, from the monitor's thread."""
        if self.is_main:
            self._old_handler = signal.signal(_INTERRUPT, self._take_signal)
        self._thread = threading.Thread(
            target=self._run, args=(sample, sample_sec), name="callboard-watchdog", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped.set()
        self._thread.join()
        if self.is_main:
            signal.signal(_INTERRUPT, self._old_handler or signal.SIG_DFL)

    def frame(self) -> FrameType | None:
        return sys._current_frames().get(self._ident)

    def note_overrun(self, reason: str) -> None:
        """Of the step under way. What a trigger overruns is reported by its router."""
        if (found := self._running_task()) is not None and (run_id := _run_in(_context_of(found[1]))) is not None:
            self._lines.append((f"the run is interrupted: {reason}", run_id))

    def interrupt(self, reason: str, still_applies: Callable[[], bool]) -> None:
        """From the monitor's thread."""
        if self.is_main:
            self._interruption = still_applies, reason
            signal.pthread_kill(self._ident, _INTERRUPT)
            return
        import ctypes

        # Only a class can be raised in another thread.
        kind = type(Overrun.__name__, (Overrun,), {"__init__": lambda self: Overrun.__init__(self, reason)})
        arguments = ctypes.c_ulong(self._ident), ctypes.py_object(kind)
        if still_applies():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(*arguments)

    def _take_signal(self, _: int, __: FrameType | None) -> None:
        interruption, self._interruption = self._interruption, None
        if interruption is not None and interruption[0]():
            raise Overrun(interruption[1])

    def _run(self, sample: Callable[[], None] | None, sample_sec: float) -> None:
        pauses = 1 if sample is None else max(round(_TICK_SEC / sample_sec), 1)
        while not self._is_stopped.is_set():
            for _ in range(pauses):
                if not self._is_stopped.wait(_TICK_SEC / pauses) and sample is not None:
                    with stacks.without_collection():
                        sample()
            with stacks.without_collection():
                self._tick()
            while self._lines:
                text, run_id = self._lines.popleft()
                _log.warning("%s", text, extra={"run_id": run_id})

    def _running_task(self) -> tuple[asyncio.AbstractEventLoop, asyncio.Task[Any]] | None:
        return next(((loop, task) for loop in self.loops[:] if (task := asyncio.current_task(loop))), None)

    def _tick(self) -> None:
        before_sec, self._used_sec = self._used_sec, self._clock()
        holder, found, step = self._holder, self._running_task(), self._current_step()
        if found is None or self._is_stopped.is_set():
            self._holder = None
            return
        loop, task = found
        if holder is None or holder.stall.is_over or holder.stall.loop is not loop:
            self._holder = _Holder(stall := _Stall(loop), task, step)
            with suppress(RuntimeError):  # It has closed since.
                loop.call_soon_threadsafe(stall.end)
            return
        if stacks.is_being_debugged(frame := self.frame()) or frame is None:
            return
        is_blocked = self._used_sec - before_sec < _BLOCKED_SHARE * _TICK_SEC
        seconds = _TICK_SEC if is_blocked else self._used_sec - before_sec
        holder.stall.seconds += seconds
        line = None
        if holder.task is not task or holder.step is not step:
            holder = self._holder = _Holder(holder.stall, task, step)
        elif not stacks.is_importing(frame) and (line := stacks.users_line(frame)) is not None:
            holder.seconds += seconds
            holder.blocked_sec += seconds * is_blocked
        self._judge(holder, frame, line)

    def _judge(self, holder: _Holder, frame: FrameType, users_line: str | None) -> None:
        stall, context = holder.stall, _context_of(holder.task)
        attempt, run_id = context.get(ATTEMPT), _run_in(context)
        limit_sec = BLOCKING_TIME.value / 1000
        if run_id is not None:  # What a step computes is the watchdog's business.
            who, held_sec, advice = "the workflow", holder.blocked_sec, "wait with `await ctx.sleep`, or in an activity"
            limit_sec = max(limit_sec, REPLAY_LENIENCE * STEP_TIME.value) if self._is_replay() else limit_sec
        elif attempt is not None and holder.step is None:
            who, held_sec = f"the activity {attempt.activity_type}", holder.seconds
            run_id, advice = attempt.address.run, "make it a plain `def`, or await the call"
        else:
            who, held_sec, advice = "code", 0, ""
        is_to_blame = users_line is not None and held_sec > 0
        if not stall.is_logged and stall.seconds >= (_WORTH_SAYING_SEC if is_to_blame else STEP_TIME.value):
            stall.is_logged = True
            line = stacks.authors_line(frame) or stacks.line_of(frame)
            text = f"{who} at {line} is holding up the event loop, which has stood still for {stall.seconds:.0f} s"
            self._lines.append((f"{text}; {advice}" if is_to_blame else text, run_id))
        if is_to_blame and held_sec > limit_sec:
            reason = BLOCKING_TIME.exceeded_by(f"the time for which {who} blocks at {users_line}") + f"; {advice}"
            holder.seconds = holder.blocked_sec = 0  # Another later, if the code swallows this one.
            self.interrupt(reason, lambda: self._still_holds(holder))
            if not holder.was_interrupted:
                holder.was_interrupted = True
                when = "" if self.is_main else " once its call returns, as the node is not on the main thread"
                self._lines.append((f"{who} is interrupted{when}: {reason}", run_id))

    def _still_holds(self, holder: _Holder) -> bool:
        stall = holder.stall
        return (
            asyncio.current_task(stall.loop) is holder.task
            and self._current_step() is holder.step
            and not stall.is_over
        )


def _context_of(task: asyncio.Task[Any]) -> Context:
    if sys.version_info >= (3, 12):
        return task.get_context()
    return next((part for part in gc.get_referents(task) if isinstance(part, Context)), Context())


def _run_in(context: Context) -> str | None:
    """The run that is being stepped."""
    return getattr(context.get(SURROUNDINGS), "id", None)
