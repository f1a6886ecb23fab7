"""What a partition knows of one run id while it is in memory. It is a fold over that id's log."""

from collections import OrderedDict
from contextlib import suppress

from msgspec import Struct, structs

from callboard.actors.behaviours.code.commands import CHANGED_SOURCE
from callboard.actors.behaviours.messages import Deliver, Event, Message, Outcome, Retry, Settled, Start, Terminate
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.world import NOBODY, Fault, Observer
from callboard.actors.runtime.library import NOT_LOADED, Library
from callboard.actors.runtime.mail import events_in
from callboard.actors.runtime.records import (
    About,
    Early,
    Entry,
    Expired,
    Forgotten,
    Happening,
    Parked,
    Responded,
    Resumed,
    Reused,
    RunRecord,
    SeenId,
)
from callboard.actors.runtime.run_actor import RunActor, Step

_SMALLEST_SNAPSHOT = 4096
_BYTES_PER_TASK = 16
"""What running a task again in a replay is reckoned to cost, in bytes of snapshot."""


class Filing(Struct, gc=False):
    """How a run lies in the store, as far as this node knows. Each write checks that it is still so."""

    revision: int = 0
    snapshot_serial: int = 0
    snapshot_bytes: int = 0
    first_entries: list[Entry] = []
    log_sequence: int = 0
    logged_serial: int = 0
    milestones: list[tuple[int, int]] = []
    is_damaged: bool = False
    packed: RunRecord | None = None
    """Its record, if that is in a pack. Then it has no key."""
    was_misread: bool = False
    """If so, the run in memory is wrong, and has to be loaded again."""

    @property
    def last_serial(self) -> int:
        return max(self.snapshot_serial, self.logged_serial, *(entry.serial for entry in self.first_entries[-1:]))


class Slot:
    __slots__ = (
        *("about", "actor", "broken", "early", "early_due_us", "filing", "id", "is_forgotten", "kept", "library"),
        *("base", "lost_its_state", "outcome", "parked", "replay_cost", "run", "seen_ids", "serial", "steps"),
        "used_at_us",
    )

    def _clear(self) -> None:
        self.about: About | None = None
        self.outcome: Outcome | None = None
        self.actor: RunActor | None = None
        """Present while the run is running, and after an end from which it can be retried."""
        self.run: Run | None = None
        """Present only while it is running."""
        self.base: RunRecord | None = None
        """Of a Python run: itself as it stood at a continue-as-new, for the next checkpoint to file."""
        self.parked: str | None = None
        self.kept: list[Entry] = []
        self.broken: str | None = None
        """Why it could not be rebuilt from the store."""
        self.lost_its_state = False
        """Whether it was parked in memory, and so has to be loaded again before it can resume."""
        self.seen_ids: OrderedDict[str, SeenId] | None = None
        self.early: list[Early] = []
        self.early_due_us: int | None = None

    def __init__(self, run_id: str, library: Library, record: RunRecord | None = None) -> None:
        self.id = run_id
        self.library = library
        self.filing = Filing()
        self.serial = 0
        self.replay_cost = 0
        """Of the entries since its snapshot, in bytes."""
        self.steps = 0
        self.used_at_us = 0
        self.is_forgotten = False
        self._clear()
        if record is not None:
            self.serial, self.about, self.outcome = record.serial, record.about, record.outcome
            self.seen_ids = OrderedDict(record.seen_ids) if record.seen_ids else None
            self._set_early(record.early)
            if record.snapshot is not None:
                self.actor = RunActor.spawn(run_id, library, record.snapshot)
                self.broken = self.actor.fault
                self.run = None if self.outcome else self.actor.run

    @property
    def exists(self) -> bool:
        return not (self.about is None and self.parked is None and self.broken is None and self.outcome is None)

    @property
    def is_lacking(self) -> bool:
        return self.parked is not None and (NOT_LOADED in self.parked or CHANGED_SOURCE in self.parked)

    @property
    def wake_at_us(self) -> int | None:
        return self.early_due_us if self.run is None else self.run.core.timers.next_due_us()

    def takes(self, message: Message) -> bool:
        if self.run is not None:
            return type(message) is not Retry
        ended = None if self.actor is None else self.actor.run
        return type(message) is Start or (ended is not None and ended.takes_after_its_end(message))

    def take(self, step: Step, observer: Observer = NOBODY) -> str | None:
        """Apply a message. Gives the reason if that faults, and then the run is gone from memory."""
        message = step.message
        if type(message) is Start:
            self.outcome, self.is_forgotten, self.base = None, False, None
            self.actor = RunActor.for_new_run(self.id, self.library)
        actor = self.actor
        if actor is None:
            return "its log does not begin with its start"
        actor.observer = observer
        actor.take(step)
        run = self.run = actor.run
        if run is None:
            self.actor = None
            return actor.fault
        self.steps += 1
        self.replay_cost += step.tasks_run * _BYTES_PER_TASK
        if type(message) is Deliver and message.event.dedupe_key is not None:
            self._remember(message.event, step.time_us)
        elif type(message) is Start:
            self._note_events(message, step.time_us)
            self._set_early([])
            self._describe(message, step.time_us)
        assert self.about is not None
        if run.interpreter is not None and (program := run.interpreter.upgraded_to) is not None:
            run.interpreter.upgraded_to = None
            self.about = self.library.about(program, self.about.started_at_us)
        if (outcome := run.behaviour.outcome) is not None:
            self._end(outcome, step.time_us)
            if not run.can_retry:
                self.actor = None
                actor.retire()
        elif type(message) is Retry:
            self.outcome, self.about = None, structs.replace(self.about, ended_at_us=None)
        elif type(message) is Settled and self.outcome is not None:
            self.run = None
        elif run.script is not None and run.can_be_stored and self.outweighs_its_snapshot:
            self.base, self.replay_cost = self.record_at(step.serial), 0
        return None

    def note(self, entry: Entry) -> None:
        """Apply an entry that the run itself is not given: a happening, or mail while it is parked."""
        match entry.message:
            case Parked(reason=reason):
                self.parked, self.run, self.is_forgotten = reason, None, False
            case Resumed():
                self.parked, self.kept = None, []
                self.run = self.actor.run if self.actor and not self.outcome else None
            case Early() as early:
                self.early.append(early)
                self.early_due_us = min(early.until_us, self.early_due_us or early.until_us)
                self.is_forgotten = False
                self._remember(early.event, entry.time_us)
            case Expired(until_us=until_us):
                self._set_early([early for early in self.early if early.until_us > until_us])
            case Responded(dedupe_key=key) as response:
                if self.seen_ids and key in self.seen_ids:
                    self.seen_ids[key] = structs.replace(self.seen_ids[key], response=response)
            case Reused(request_key=request_key):
                self._remember_key(self.id, SeenId(entry.time_us))
                self._remember_key(request_key, SeenId(entry.time_us, is_request=True))
            case Forgotten():
                self._clear()
                self.is_forgotten = True
            case Terminate() as terminate:  # For a run that has failed, or cannot be rebuilt.
                self.parked, self.broken, self.actor, self.kept = None, None, None, []
                self._end(terminate.outcome, entry.time_us)
            case message:
                self.kept.append(entry)
                self._note_events(message, entry.time_us)
                if type(message) is Start:
                    self._set_early([])
                    with suppress(Fault):
                        self._describe(message, entry.time_us)

    def replay(self, entry: Entry, observer: Observer = NOBODY) -> None:
        self.serial = entry.serial
        is_given_up = type(entry.message) is Terminate and self.outcome is not None
        if self.parked is not None or is_given_up or isinstance(entry.message, Happening):
            self.note(entry)
        elif self.broken is None:
            self.broken = self.take(Step(entry.message, entry.time_us, entry.serial, entry), observer)

    def discard(self) -> None:
        """As it leaves memory."""
        if (actor := self.actor) is not None:
            self.actor = None
            actor.retire()

    def break_down(self, reason: str) -> None:
        self.actor, self.run, self.broken = None, None, self.broken or reason

    def seen(self, dedupe_key: str | None, since_us: int) -> SeenId | None:
        """What is remembered of an earlier event with the same chosen id."""
        seen_ids = self.seen_ids
        if dedupe_key is None or not seen_ids:
            return None
        while seen_ids and next(iter(seen_ids.values())).at_us < since_us:
            seen_ids.popitem(last=False)
        return seen_ids.get(dedupe_key)

    @property
    def outweighs_its_snapshot(self) -> bool:
        return self.replay_cost > max(self.filing.snapshot_bytes, _SMALLEST_SNAPSHOT)

    def record(self) -> RunRecord | None:
        """Only between the acknowledgement of its last step and its next one. None if it can only be replayed."""
        base, self.base = self.base, None
        if self.run is not None and not self.run.can_be_stored:
            return base
        self.replay_cost = 0
        return self.record_at(self.serial)

    def record_at(self, serial: int) -> RunRecord:
        run = None if self.actor is None else self.actor.run
        snapshot = None if run is None else run.snapshot()
        seen_ids = dict(self.seen_ids) if self.seen_ids else {}
        return RunRecord(self.id, serial, self.about, snapshot, self.outcome, seen_ids, self.early.copy())

    def _describe(self, start: Start, time_us: int) -> None:
        self.about = self.library.about(start.program, time_us)

    def _end(self, outcome: Outcome, time_us: int) -> None:
        self.outcome, self.run = outcome, None
        self.about = structs.replace(self.about or About("?", None, time_us), ended_at_us=time_us)

    def _set_early(self, early: list[Early]) -> None:
        self.early = early
        self.early_due_us = min(waiting.until_us for waiting in early) if early else None

    def _note_events(self, message: Message, time_us: int) -> None:
        for event in message.events if type(message) is Start else events_in(message):
            if event.dedupe_key is not None:
                self._remember(event, time_us)

    def _remember(self, event: Event, time_us: int) -> None:
        self._remember_key(event.dedupe_key, SeenId(time_us, is_request=event.asker is not None))

    def _remember_key(self, key: str | None, seen: SeenId) -> None:
        if key is not None:
            if self.seen_ids is None:
                self.seen_ids = OrderedDict()
            self.seen_ids[key] = seen
            self.seen_ids.move_to_end(key)
