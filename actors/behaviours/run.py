"""One run: `step` takes a message, changes the run in place, and gives what should happen."""

from collections import OrderedDict
from typing import Self, assert_never

from callboard.actors.behaviours.calls import Call, Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Effect, Note, Send
from callboard.actors.behaviours.interpreter.interpreter import Interpreter
from callboard.actors.behaviours.interpreter.stored import StoredInterpreter
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import (
    Address,
    Cancel,
    Continue,
    Deliver,
    Failure,
    Message,
    Outcome,
    Recovered,
    Reply,
    Settled,
    Start,
    Suspend,
    Wake,
)
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.world import Fault, World
from callboard.spec import codec
from callboard.spec.codec import NULL
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.limits import STATE_SIZE

EVENT_ID_MEMORY_US = 24 * 3600 * 10**6


class StoredRun(codec.Packed, array_like=True):
    incarnation: bytes
    parent: Address | None
    parent_waits: bool
    now_us: int
    counter: int
    letters: list[Letter]
    last_letter: int
    event_ids: dict[str, int]
    children: dict[int, str]
    calls: list[Call]
    queue: list[int]
    suspended: bool
    interpreter: StoredInterpreter


_decode_run = codec.decoder(StoredRun)


class Run:
    __slots__ = ("_event_ids", "_parent", "_parent_waits", "calls", "core", "interpreter", "outcome", "post")

    def __init__(self, core: Core, calls: Calls, post: Post, parent: Address | None, parent_waits: bool) -> None:
        self.core = core
        self.calls = calls
        self.post = post
        self.interpreter = Interpreter(core, calls, post)
        self.outcome: Outcome | None = None
        self._parent = parent
        self._parent_waits = parent_waits
        self._event_ids: OrderedDict[str, int] = OrderedDict()

    @classmethod
    def awaiting(cls, run_id: str, start: Start, world: World) -> Self:
        """A run whose first message will be that start."""
        core = Core(run_id, start.incarnation, world)
        return cls(core, Calls(core), Post(core, {}), start.parent, start.parent_waits)

    @classmethod
    def restore(cls, run_id: str, snapshot: bytes, world: World) -> Self:
        old = _decode_run(snapshot)
        core = Core(
            run_id, old.incarnation, world, counter=old.counter, letters=old.letters, last_letter=old.last_letter
        )
        core.now_us = old.now_us
        calls = Calls(core, old.calls, old.queue, old.suspended)
        run = cls(core, calls, Post(core, old.children), old.parent, old.parent_waits)
        run._event_ids.update(old.event_ids)
        run.interpreter.restore(old.interpreter)
        core.mailbox.sort_listeners()
        return run

    def snapshot(self) -> bytes:
        core = self.core
        snapshot = codec.encode(
            StoredRun(
                core.incarnation,
                self._parent,
                self._parent_waits,
                core.now_us,
                core.counter,
                core.mailbox.letters(),
                core.mailbox.last_number,
                dict(self._event_ids),
                self.post.children,
                *self.calls.stored(),
                self.interpreter.snapshot(),
            )
        )
        if len(snapshot) > STATE_SIZE.value:
            raise Fault(STATE_SIZE.exceeded_by("the run's state"))
        return snapshot

    @property
    def has_work(self) -> bool:
        """Whether it used up its turn, and wants another."""
        return self.outcome is None and bool(self.interpreter.ready)

    @property
    def is_busy(self) -> bool:
        """Whether a new owner of its partition must tell it so: otherwise it would wait for ever."""
        return self.outcome is None and (self.calls.in_flight > 0 or self.calls.suspended or self.has_work)

    def step(self, message: Message, now_us: int, budget: int) -> list[Effect]:
        """Apply a message, then work until there is nothing left to do or `budget` tasks have been run."""
        core, interpreter = self.core, self.interpreter
        core.now_us = max(core.now_us, now_us)
        core.effects = []
        interpreter.budget = budget
        token = SURROUNDINGS.set(core)
        try:
            self._apply(message)
            interpreter.advance()
            if interpreter.outcome is None:
                self.calls.dispatch()
            else:
                self._end(interpreter.outcome)
        finally:
            SURROUNDINGS.reset(token)
        return core.effects

    def _apply(self, message: Message) -> None:
        match message:
            case Settled():
                self._settle(message)
            case Deliver():
                if not message.id_was_chosen or self._is_new(message.event.event_id):
                    self.core.mailbox.post(message.event)
            case Start():
                for event in message.events:
                    self.core.mailbox.post(event)
                self.interpreter.start(message)
            case Wake():
                self._fire_timers(message.until_us)
            case Reply():
                self.post.take_reply(message)
            case Continue():
                pass
            case Suspend():
                self.calls.suspended = True
            case Recovered():
                self.calls.recover(set(message.alive))
            case Cancel():
                if message.by in (None, self._parent):
                    self.interpreter.stop(Outcome("cancelled", failure=Failure("Cancelled", "the run was cancelled")))
            case _:
                assert_never(message)

    def _settle(self, settled: Settled) -> None:
        if settled.incarnation != self.core.incarnation:
            return
        if self.calls.get(settled.operation) is not None:
            self.calls.settle(settled)
        else:
            self.post.settle(settled)

    def _fire_timers(self, until_us: int) -> None:
        """One at a time, because what the first one sets off may cancel the second."""
        if self.interpreter.ready:  # Work that was cut short goes before the timers of this very instant.
            until_us = min(until_us, self.core.now_us - 1)
        while self.core.timers.fire_next(until_us):
            self.interpreter.advance()
            if self.interpreter.outcome is not None or self.interpreter.ready:
                return

    def _is_new(self, event_id: str) -> bool:
        seen, now_us = self._event_ids, self.core.now_us
        while seen and next(iter(seen.values())) < now_us - EVENT_ID_MEMORY_US:
            seen.popitem(last=False)
        if event_id in seen:
            return False
        seen[event_id] = now_us
        return True

    def _end(self, outcome: Outcome) -> None:
        core = self.core
        self.outcome = outcome
        self.calls.cancel_announced()
        self.post.cancel_children()
        for letter in core.mailbox.letters():
            if outcome.state == "failed" and self.interpreter.machine_failed:
                core.effects.append(Note("dead_letter", "the state machine failed before taking it", letter.event))
            else:
                core.effects.append(Note("unconsumed", "the run ended before taking it", letter.event))
        if (parent := self._parent) is not None:
            output, failure = (outcome.output, outcome.failure) if self._parent_waits else (NULL, None)
            settled = Settled(parent.incarnation, parent.operation, parent.attempt, output, failure)
            core.effects.append(Send(parent.run, settled))
