"""A gate: the queue of one key of a trigger's `limit`.

It is a run like any other, so a flood is stored in its own snapshot and delays only its own key. Its mailbox is the
queue. It ends when it has nothing left to remember, and the next start for its key opens it again.
"""

from msgspec import msgpack

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Fact, Outcome, ProgramRef, Start
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.timers import Timer
from callboard.spec.values import codec

GATE = ProgramRef("gate")
QUEUE_TOPIC = "queue"

_BURST_US = 20_000
"""A timer is late by a few milliseconds, which would otherwise cap the rate at a few hundred a second."""


class Queued(Fact, frozen=True):
    """The data of an event in a gate's mailbox. Each brings its limits, so a new version's apply in their turn."""

    run: str
    open: Open
    running: int | None
    per_sec: float | None


class StoredGate(Fact, frozen=True, tag="gate"):
    next_start_us: int
    timer: Timer | None
    has_work: bool


_decode_queued = msgpack.Decoder(Queued).decode


def queued_data(queued: Queued) -> bytes:
    return codec.encode(msgpack.encode(queued))


class Gate(Behaviour):
    answers_requests = False
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._next_start_us = 0
        self._timer: Timer | None = None

    def start(self, start: Start) -> None:
        self._next_start_us = self.core.now_us

    def advance(self) -> None:
        core, self.has_work = self.core, False
        while self._timer is None and self.outcome is None:
            if self._next_start_us > core.now_us:
                self._timer = core.set_timer((self._next_start_us - core.now_us) / 1e6, self._timer_fired)
                return
            letter = next(core.mailbox.kept(QUEUE_TOPIC), None)
            if letter is None:
                self.outcome = None if self.post.children else Outcome("completed")
                return
            queued = _decode_queued(codec.decode(letter.event.data))
            if queued.running is not None and len(self.post.children) >= queued.running:
                return
            if self.budget <= 0:
                self.has_work = True
                return
            self.budget -= 1
            core.mailbox.take(letter)
            self.post.open(queued.run, queued.open, detached=queued.running is None)
            if queued.per_sec is not None:
                interval_us = round(min(1e6 / queued.per_sec, 1e16))
                slack_us = _BURST_US if interval_us < _BURST_US else 0
                self._next_start_us = max(self._next_start_us, core.now_us - slack_us) + interval_us

    def set_clock_back(self, by_us: int) -> None:
        """Its timer only spaces starts out, and would hold up all that come."""
        self._next_start_us -= by_us
        self.core.timers.cancel(self._timer)
        self._timer = None

    def stop(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.post.children.clear()  # It only counts them; they are not its to cancel.
        self.core.timers.cancel(self._timer)

    @property
    def untaken_are_dead_letters(self) -> bool:
        return True

    def snapshot(self) -> StoredGate:
        return StoredGate(self._next_start_us, self._timer, self.has_work)

    def restore(self, old: StoredGate) -> None:
        self._next_start_us, self._timer, self.has_work = old.next_start_us, old.timer, old.has_work
        self.core.timers.set(self._timer, self._timer_fired)

    def _timer_fired(self) -> None:
        self._timer = None
