"""All that an entity's run holds, and how each action changes it. None of this needs the entity's code."""

from functools import partial
from typing import Any

from callboard.actors.behaviours.code.actions import GiveUp, Issue, Patch, Void
from callboard.actors.behaviours.code.entity_actions import Begin, Done, Fields, Keep, Rest, SetAside, Woken
from callboard.actors.behaviours.code.operations import Operations, StoredOperations
from callboard.actors.behaviours.code.transcript import WOKEN
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Fact, Failure, Lineage, ProgramRef
from callboard.actors.behaviours.post import Post, reply_address_in
from callboard.actors.behaviours.timers import Timer
from callboard.spec.program.entities import TIMER_EVENT
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, NULL

STATE_FIELD = "state"


class StoredEntity(Fact, frozen=True, tag="entity"):
    program: ProgramRef
    lineage: Lineage
    fields: Fields
    timers: dict[str, Timer | int]
    last_letter: int
    since_us: int
    handling: StoredOperations | None
    has_work: bool
    is_cancelled: bool
    entered_at_us: int = 0


class EntityState:
    __slots__ = (
        "_core",
        "_fresh",
        "_operations",
        "_post",
        "entered_at_us",
        "fields",
        "in_hand",
        "last_letter",
        "since_us",
        "timers",
    )

    def __init__(self, core: Core, post: Post, operations: Operations) -> None:
        self._core, self._post, self._operations = core, post, operations
        self.fields: Fields = {}
        """As the last handler that returned left them."""
        self.timers: dict[str, Timer | int] = {}
        """One that has fired is an event in the mailbox, and is listed by that event's number."""
        self.in_hand: Letter | None = None
        """What a handler is at work on. It stays in the mailbox, so that a run which is ended meanwhile shows it."""
        self.last_letter = 0
        """The number of the last one that a handler began on."""
        self.since_us = 0
        self.entered_at_us = 0
        """When the field `state` last changed."""
        self._fresh: Letter | None = None
        """A fast path: an event that finds the run idle enters the mailbox only if it outlasts the `advance`."""
        core.mailbox.first_taker = self._take_if_idle

    def restore(self, old: StoredEntity) -> None:
        self.fields, self.timers = old.fields, old.timers
        self.last_letter, self.since_us, self.entered_at_us = old.last_letter, old.since_us, old.entered_at_us
        for name, timer in self.timers.items():
            if isinstance(timer, Timer):
                self._core.timers.set(timer, partial(self._fire, name))
        if old.handling is not None:
            self.in_hand = self._core.mailbox.get(self.last_letter)
            self._operations.restore(old.handling)

    @property
    def state_name(self) -> str | None:
        value = codec.decode(self.fields.get(STATE_FIELD, NULL))
        return str(value) if isinstance(value, str | int) else None

    def values(self) -> dict[str, Any]:
        return {key: codec.decode(payload) for key, payload in self.fields.items()}

    def next_letter(self) -> Letter | None:
        if self._fresh is not None:
            return self._fresh
        mailbox = self._core.mailbox
        for number in range(self.last_letter + 1, mailbox.last_number + 1):
            if (letter := mailbox.get(number)) is not None:
                return letter
        return None

    def begin(self, letter: Letter | None) -> None:
        assert letter is not None
        self.in_hand, self.last_letter, self.since_us = letter, letter.number, self._core.now_us
        self._operations.begin()

    def shelve(self) -> None:
        """Put an event that took the fast path, and is still there, in the mailbox."""
        if (letter := self._fresh) is not None:
            self._fresh = None
            self._core.mailbox.offer(letter)

    def apply(self, action: Issue | GiveUp | Void | Patch | Keep | Begin | Rest | Woken | Done | SetAside) -> None:
        core, operations = self._core, self._operations
        if isinstance(action, Done):
            self._done(action)
        elif isinstance(action, Begin):
            self.begin(self.next_letter())
        elif isinstance(action, Keep):
            self._keep(action)
        elif isinstance(action, SetAside):
            letter = self._remove_handled()
            core.requests.refuse(letter.event, Failure("ServiceError", action.reason, code=action.code))
            core.requests.set_aside(letter.event)
            core.effects.append(Note("dead_letter", action.reason, letter.event, fallback=letter.fallback))
        elif isinstance(action, Rest):
            operations.tick = action.tick
        elif isinstance(action, Woken):
            operations.tick = action.tick
            operations.note(WOKEN, None)
        else:
            operations.perform(action)

    def end(self) -> None:
        self.shelve()
        self._operations.close_all()
        for name in list(self.timers):
            self._cancel_timer(name)
        self.in_hand = None

    def _take_if_idle(self, letter: Letter) -> bool:
        if is_idle := self._fresh is None and self.in_hand is None and self.last_letter + 1 == letter.number:
            self._fresh = letter
        return is_idle

    def _keep(self, keep: Keep) -> None:
        if STATE_FIELD in keep.changed and keep.changed[STATE_FIELD] != self.fields.get(STATE_FIELD):
            self.fields[STATE_FIELD], self.entered_at_us = keep.changed[STATE_FIELD], self._core.now_us
            if (name := self.state_name) is not None:
                self._core.observer.state_entered(name)
        self.fields |= keep.changed
        for key in keep.removed:
            del self.fields[key]

    def _done(self, done: Done) -> None:
        core, letter = self._core, self._remove_handled()
        if done.keep is not None:
            self._keep(done.keep)
        if done.reply is not None and (address := reply_address_in(codec.decode(letter.event.metadata))):
            self._post.reply(address, None, done.reply, {})
        for name, due_us in done.timers.items():
            self._cancel_timer(name)
            if due_us is not None:
                timer = self.timers[name] = Timer(due_us, core.next_number())
                core.timers.set(timer, partial(self._fire, name))

    def _remove_handled(self) -> Letter:
        letter, self.in_hand = self.in_hand, None
        assert letter is not None
        if letter is self._fresh:
            self._fresh = None
        else:
            self._core.mailbox.take(letter)
        if self._operations.open:
            self._operations.close_all()
        name = (letter.event.event_type or "").removeprefix(TIMER_EVENT)
        if self.timers.get(name) == letter.number:
            del self.timers[name]
        return letter

    def _cancel_timer(self, name: str) -> None:
        timer, core = self.timers.pop(name, None), self._core
        if not isinstance(timer, int):
            core.timers.cancel(timer)
        elif (letter := core.mailbox.get(timer)) is not None:
            core.mailbox.take(letter)

    def _fire(self, name: str) -> None:
        core = self._core
        core.rounds.ended(name)
        core.mailbox.post(core.new_event(DEFAULT_TOPIC, TIMER_EVENT + name, NULL, EMPTY_MAPPING))
        self.timers[name] = core.mailbox.last_number
