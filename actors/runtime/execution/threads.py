"""The threads in which blocking activities run.

The standard library's pool does not fit, for two reasons.

A thread cannot be stopped. One whose attempt has timed out or been cancelled is abandoned: it gives its place to the
next call, and is used again if it ever returns. Each activity type has its own places and its own limit on abandoned
threads, so one that hangs stops only itself.

Threads that compute share the interpreter's lock with the event loop, which waits a switch interval for each of them
every time that it wakes. More of them finish no sooner. So a type starts no call while two of its calls are computing.
Calls that wait, or that compute without the lock, are not held back. Many may begin by waiting, as for a download, and
then all compute at once. Those are paused, and go on two at a time.
"""

import asyncio
import contextvars
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from msgspec import Struct

from callboard.actors.runtime.execution.limited_log import LimitedLog
from callboard.actors.runtime.execution.pausing import Pauser
from callboard.actors.runtime.run.stacks import called_line, processor_clock, without_collection

THREADS_PER_TYPE = 128
"""For calls that somebody waits for. As many again may be abandoned."""

_THREADS_IN_ALL = 1024
_THREADS_ASSURED = 4
"""A type may have these even if others have taken all."""
_COMPUTING = 2
_COMPUTING_WITH_ABANDONED = 6
_COMPUTED_SEC = 0.002
"""A call that has used this much of the processor since the last probe counts as computing until the next."""
_COMPUTING_TO_PAUSE = 6
_ROTATION_SEC = 0.25
"""One more paused call goes on this often in any case, since it may hold a lock that others need."""
_CROWD = 8
"""With this many calls under way, the supervisor keeps looking whether they have begun to compute."""
_LOOK_SEC = 0.05
_LOOKOUTS = 5
"""Threads that look as well. Among a hundred that compute, a single one might wait seconds for its turn."""
_RECOUNT_SEC = 0.001
_PROBE_ROUNDS = 5
_PROBE_PAUSE_SEC = 0.0001
_SPAWN_RETRY_SEC = 1


class ThreadUse(Struct, frozen=True):
    """Of one activity type."""

    working: int
    abandoned: int
    waiting: int


class _Thread:
    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.clock = processor_clock() or float  # Without one, no call is ever found to be computing.
        self.pauser = Pauser()


class ThreadCall:
    __slots__ = (
        "_asked_at",
        "began",
        "function",
        "future",
        "is_abandoned",
        "lane",
        "thread",
        "used_sec",
        "was_computing",
    )

    thread: _Thread
    """Once it has begun."""

    def __init__(self, lane: "_Lane", function: Callable[[], Any]) -> None:
        self.lane = lane
        self.function = partial(contextvars.copy_context().run, function)
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.began: float | None = None
        self.is_abandoned = False
        self.used_sec = 0.0
        """What its thread's clock read at the last probe."""
        self.was_computing = False
        self._asked_at = time.monotonic()

    @property
    def timed_from(self) -> float:
        """Waiting for a thread counts only while the queue stands still, or a wide fan-out would time itself out."""
        return max(self._asked_at, self.lane.moved_at) if self.began is None else self.began

    def line(self) -> str | None:
        """Where it is now. None unless it is running."""
        if self not in self.lane.running:
            return None
        with without_collection():
            return called_line(sys._current_frames().get(self.thread.ident), _make)

    @property
    def has_computed(self) -> bool:
        return self.thread.clock() - self.used_sec >= _COMPUTED_SEC

    def settle(self, result: Any, error: BaseException | None) -> None:
        if self.future.done():
            return
        if error is None:
            self.future.set_result(result)
        else:
            self.future.set_exception(error)


class _Lane:
    """The calls of one activity type."""

    def __init__(self, places: int) -> None:
        self.places = places
        self.waiting = OrderedDict[ThreadCall, None]()
        self.running: set[ThreadCall] = set()
        self.abandoned = 0
        """How many of the running."""
        self.paused = OrderedDict[ThreadCall, None]()
        """Of the running."""
        self.moved_at = 0.0
        self._resumed_at = 0.0
        self._is_computing = False
        self._counted_at = 0.0

    @property
    def use(self) -> ThreadUse:
        return ThreadUse(len(self.running) - self.abandoned, self.abandoned, len(self.waiting))

    @property
    def room(self) -> int:
        running = len(self.running)
        return min(len(self.waiting), self.places + self.abandoned - running, 2 * self.places - running)

    def is_computing(self) -> bool:
        if len(self.running) < _COMPUTING:
            return False
        if self.paused:
            return True
        if (now := time.monotonic()) - self._counted_at > _RECOUNT_SEC:
            calls = [call for call in self.running if call.was_computing or call.has_computed]
            awaited = sum(not call.is_abandoned for call in calls)
            self._is_computing = awaited >= _COMPUTING or len(calls) >= _COMPUTING_WITH_ABANDONED
            self._counted_at = now
        return self._is_computing

    def recount(self) -> None:
        self._counted_at = 0.0

    def take_turns(self, *, is_contended: bool) -> None:
        """After a probe: note which calls are computing, and pause or resume some."""
        for call in self.running:
            call.was_computing = is_contended and call not in self.paused and call.has_computed
            call.used_sec = call.thread.clock()
        self.recount()
        computing, now = [call for call in self.running if call.was_computing], time.monotonic()
        if len(computing) >= _COMPUTING_TO_PAUSE:
            computing.sort(key=lambda call: (call.is_abandoned, call.began))
            self.paused.update((call, None) for call in computing[_COMPUTING:] if call.thread.pauser.pause())
            self._resumed_at = now
        for _ in range(min(max(_COMPUTING - len(computing), now - self._resumed_at > _ROTATION_SEC), len(self.paused))):
            self.paused.popitem(last=False)[0].thread.pauser.resume()
            self._resumed_at = now

    def resume_all(self) -> None:
        while self.paused:
            self.paused.popitem()[0].thread.pauser.resume()


class Threads:
    """Its threads are daemons, so that one which hangs does not keep the process from ending."""

    def __init__(self, log: LimitedLog, places: int = 0) -> None:
        self._log = log
        self._places = max(places, THREADS_PER_TYPE)
        self._lock = threading.Lock()
        self._lanes: dict[str, _Lane] = {}
        self._backlog: dict[_Lane, None] = {}
        """The lanes in which calls wait. The one that was served last is the last."""
        self._running = 0
        self._idle = 0
        self._woken = 0
        """Threads that are on their way to take a call."""
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._supervisor: threading.Thread | None = None
        self._needs_supervisor = threading.Event()
        self._is_crowded = threading.Event()
        self._turns_taken_at = 0.0
        self._is_closed = False

    def submit(self, activity_type: str, function: Callable[[], Any], places: int | None = None) -> ThreadCall:
        if self._supervisor is None:
            self._supervisor = _started(self._supervise, "callboard-threads")
        with self._lock:
            if (lane := self._lanes.get(activity_type)) is None:
                lane = self._lanes[activity_type] = _Lane(places or self._places)
            call = ThreadCall(lane, function)
            lane.waiting[call] = self._backlog[lane] = None
            self._wake()
            is_stuck = lane.abandoned and lane.abandoned == len(lane.running) and self._room_in(lane) <= 0
        if is_stuck:
            self._log.warn(
                f"{activity_type} is stuck",
                f"{activity_type} cannot start: {lane.abandoned} abandoned calls of it still hold their threads; "
                "it goes on when they return, or when the process is restarted",
            )
        return call

    def abandon(self, call: ThreadCall) -> None:
        """Nobody waits for it any more. If it has not begun, it never does."""
        lane = call.lane
        with self._lock:
            if call in lane.waiting:
                self._dequeue(call)
            elif call in lane.running and not call.is_abandoned:
                call.is_abandoned = True
                lane.abandoned += 1
                if self._room_in(lane) > 0:
                    lane.moved_at = time.monotonic()
                lane.recount()
                self._wake()

    def use(self) -> dict[str, ThreadUse]:
        with self._lock:
            return {name: lane.use for name, lane in self._lanes.items()}

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for _ in range(self._idle):
                self._wakeups.put(None)
            for lane in self._lanes.values():
                lane.resume_all()
        self._is_crowded.set()
        self._needs_supervisor.set()

    # With the lock held

    def _room_in(self, lane: _Lane) -> int:
        if self._running < max(_THREADS_IN_ALL, 2 * self._places):
            return lane.room
        return min(lane.room, _THREADS_ASSURED - len(lane.running))

    def _threads_wanted(self) -> int:
        """Few at first, so that a call which opens a file and then computes is found out before all have begun."""
        wanted = 0
        for lane in self._backlog:
            if (room := self._room_in(lane)) > 0 and not lane.is_computing():
                wanted += min(room, 1 + len(lane.running) // 4)
        return wanted - self._woken

    def _is_holding_back(self) -> bool:
        return any(self._room_in(lane) > 0 and lane.is_computing() for lane in self._backlog)

    def _wake(self) -> None:
        wanted = self._threads_wanted()
        for _ in range(min(wanted, self._idle)):
            self._idle -= 1
            self._woken += 1
            wanted -= 1
            self._wakeups.put(None)
        if not self._needs_supervisor.is_set() and (wanted > 0 or self._is_holding_back()):
            self._needs_supervisor.set()

    def _dequeue(self, call: ThreadCall) -> None:
        lane = call.lane
        del lane.waiting[call], self._backlog[lane]
        if lane.waiting:
            self._backlog[lane] = None

    def _take(self, thread: _Thread) -> ThreadCall | None:
        for lane in self._backlog:
            if self._room_in(lane) > 0 and not lane.is_computing():
                call = next(iter(lane.waiting))
                self._dequeue(call)
                call.thread, call.used_sec = thread, thread.clock()
                lane.running.add(call)
                self._running += 1
                if self._running >= _CROWD and not self._is_crowded.is_set():
                    self._is_crowded.set()
                    self._needs_supervisor.set()
                call.began = lane.moved_at = time.monotonic()
                return call
        return None

    def _release(self, call: ThreadCall) -> None:
        lane = call.lane
        lane.running.remove(call)
        lane.paused.pop(call, None)
        lane.abandoned -= call.is_abandoned
        lane.moved_at = time.monotonic()
        self._running -= 1
        if call.was_computing:
            lane.recount()

    # In the threads

    def _work(self) -> None:
        thread = _Thread()
        call: ThreadCall | None = None
        while True:
            with self._lock:
                if call is None:
                    self._woken -= 1
                else:
                    self._release(call)
                if self._is_closed:
                    return
                call = self._take(thread)
                self._idle += call is None
                if self._backlog:
                    self._wake()
            if call is None:
                self._wakeups.get()
            else:
                _make(call)

    def _supervise(self) -> None:
        """Starting a thread means waiting for it, which the event loop must not."""
        has_lookouts = False
        while not self._is_closed:
            began = time.monotonic()
            if not self._needs_supervisor.wait(_LOOK_SEC if self._is_crowded.is_set() else None):
                self._take_turns(is_contended=time.monotonic() - began > 2 * _LOOK_SEC)
            with self._lock:
                self._wake()
                is_short = self._threads_wanted() > 0 and not self._idle
                is_holding_back = self._is_holding_back() or any(lane.paused for lane in self._lanes.values())
                if self._running < _CROWD and not self._is_closed:
                    self._is_crowded.clear()
                self._woken += is_short
                if is_short or is_holding_back:
                    self._needs_supervisor.set()
                elif not self._is_closed:
                    self._needs_supervisor.clear()
            if self._is_crowded.is_set() and not (has_lookouts or self._is_closed):
                has_lookouts = True
                with suppress(RuntimeError):
                    for _ in range(_LOOKOUTS):
                        _started(self._look_out, "callboard-lookout")
            if is_short:
                self._add_thread()
            elif is_holding_back:
                self._probe()

    def _look_out(self) -> None:
        while self._is_crowded.wait() and not self._is_closed:
            began = time.monotonic()
            time.sleep(_LOOK_SEC)
            if time.monotonic() - max(began, self._turns_taken_at) > 2 * _LOOK_SEC:
                self._take_turns(is_contended=True)
                self._needs_supervisor.set()

    def _add_thread(self) -> None:
        try:
            _started(self._work, "callboard-activity")
        except RuntimeError as error:
            with self._lock:
                self._woken -= 1
            self._log.warn("threads", f"activities wait for a thread: {error}; raise the limit on threads or memory")
            time.sleep(_SPAWN_RETRY_SEC)

    def _probe(self) -> None:
        """A thread that computes gives the interpreter's lock up only after a switch interval, and others at once."""
        with self._lock:
            for lane in self._lanes.values():
                for call in lane.running:
                    call.was_computing, call.used_sec = call.was_computing or call.has_computed, call.thread.clock()
        began = time.monotonic()
        for _ in range(_PROBE_ROUNDS):
            if time.monotonic() - began < _LOOK_SEC:
                time.sleep(_PROBE_PAUSE_SEC)
        self._take_turns(is_contended=time.monotonic() - began > 2 * sys.getswitchinterval())

    def _take_turns(self, *, is_contended: bool) -> None:
        with self._lock:
            for lane in () if self._is_closed else self._lanes.values():
                lane.take_turns(is_contended=is_contended)
            self._turns_taken_at = time.monotonic()


def _started(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


def _make(call: ThreadCall) -> None:
    result, error = None, None
    try:
        result = call.thread.pauser.run(call.function)
    except BaseException as raised:
        error = raised
    with suppress(RuntimeError):  # Its loop has closed.
        call.future.get_loop().call_soon_threadsafe(call.settle, result, error)
