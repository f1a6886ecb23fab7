"""What a partition knows of one run id while it is in memory. It is a fold over that id's log."""

from contextlib import suppress

from msgspec import structs

from callboard.actors.behaviours.code.context import QUEUED_CALL
from callboard.actors.behaviours.code.endings import recorded_outcome
from callboard.actors.behaviours.mailbox import size_of
from callboard.actors.behaviours.messages import (
    Booking,
    Cancel,
    Deliver,
    Message,
    Outcome,
    Retry,
    Settled,
    Start,
    Terminate,
)
from callboard.actors.behaviours.own_programs import namespace_of_call
from callboard.actors.behaviours.world import NOBODY, Fault, Observer
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol.filing import LogEnd
from callboard.actors.runtime.protocol.mail import events_in
from callboard.actors.runtime.protocol.records import (
    About,
    Booked,
    Deferred,
    Dequeued,
    Dropped,
    Early,
    Entry,
    Expired,
    Family,
    Forgotten,
    Happening,
    Parking,
    Paused,
    Responded,
    Resumed,
    Reused,
    RunRecord,
    SeenId,
)
from callboard.actors.runtime.run import snapshot_policy
from callboard.actors.runtime.run.actor_messages import (
    Restore,
    Step,
    Stop,
)
from callboard.actors.runtime.run.backlog import Backlog, Lag
from callboard.actors.runtime.run.family import family_after
from callboard.actors.runtime.run.run_actor import NO_START, RunActor
from callboard.actors.runtime.run.salvage import Salvage
from callboard.actors.runtime.run.seen_ids import SeenIds
from callboard.actors.runtime.run.slot_states import Absent, Broken, Ended, Held, Parked, Running, SlotState
from callboard.actors.runtime.run.slot_view import SlotView
from callboard.actors.runtime.run.snapshot_policy import TASK_COST, log_outweighs

_ABSENT, _STOP = Absent(), Stop()


class Slot(SlotView):
    """Others read its fields. Only the methods here change what the log decides. Only a slot reaches its actor."""

    __slots__ = (
        *("_base", "_steps_replayed", "_taken", "about", "booking", "catalog", "family", "id", "lag", "log_end"),
        *("replay_cost", "serial", "snapshot_bytes", "steps", "taken_by_last_run", "used_at_us", "woken_by_us"),
    )

    def _clear(self, state: Absent) -> None:
        self.state, self.early, self._waiting_bytes = state, [], 0
        self.backlog = self.unstarted = self.salvage = self._early_due_us = self._seen_ids = None
        self.about: About | None = None
        self.lag: Lag | None = None
        self.family: Family | None = None
        self.booking: Booking | None = None
        """The limits that it is under. They stay after its end, for a retry."""
        self._taken = self.taken_by_last_run = 0
        """How many events have been taken after a wait in the mailbox, as far as this node has seen."""
        self._base: RunRecord | None = None
        """Of a Python run: itself as it stood at a continue-as-new, for the next checkpoint to file."""

    def __init__(
        self, run_id: str, catalog: Catalog, record: RunRecord | None = None, broken_by: Parking | None = None
    ) -> None:
        """With `broken_by`, none of the run's own code is run."""
        self.id = run_id
        self.catalog = catalog
        self._actor = None
        self.snapshot_bytes = 0
        self.serial = 0
        self.replay_cost = 0
        """Of the entries since its snapshot, in bytes."""
        self.steps = 0
        """Since it came into memory."""
        self._steps_replayed = 0
        self.used_at_us = 0
        self.log_end: LogEnd | None = None
        """As of its last filing, which saves the next one a read."""
        self.woken_by_us: int | None = None
        """If known: its partition has a timer for it, in memory or filed, that is due no later than this."""
        self._clear(_ABSENT)
        if record is not None:
            self.serial, self.about = record.serial, record.about
            self._seen_ids = (
                SeenIds(record.seen_ids, record.seen_hashes) if record.seen_ids or record.seen_hashes else None
            )
            self.backlog = Backlog(record.backlog) if record.backlog else None
            self.family, self.salvage = record.family, Salvage(record.snapshot)
            self.booking, self.unstarted = record.booking, record.unstarted
            if record.early:
                self._set_early(record.early)
            self.state = self._restored(None if broken_by else record.snapshot, record.outcome)
        if broken_by is not None:
            self.break_down(broken_by)

    def _restored(self, snapshot: bytes | None, outcome: Outcome | None) -> SlotState:
        if snapshot is None:
            return _ABSENT if outcome is None else Ended(outcome)
        actor = RunActor.start(self.id, self.catalog, restore := Restore(snapshot))
        if restore.fault is not None:
            return Broken(restore.fault, had_ended=outcome is not None)
        assert restore.standing is not None
        self._actor = actor
        return Running(restore.standing) if outcome is None else Ended(outcome)

    # Snapshots

    def wants_a_snapshot(self, *, is_busy: bool, is_staying: bool) -> bool:
        return self._base is not None or snapshot_policy.is_due(
            self.snapshot_bytes,
            self.replay_cost,
            self._steps_replayed + self.steps,
            is_busy=is_busy,
            is_staying=is_staying,
        )

    def record(self) -> RunRecord | None:
        """Only between the acknowledgement of its last step and its next one. None if it can only be replayed."""
        base, self._base = self._base, None
        if type(self.state) is Running and not self.state.standing.can_be_stored:
            return base
        self.replay_cost = 0
        return self.record_at(self.serial)

    def record_at(self, serial: int) -> RunRecord:
        seen_ids, hashes = ({}, {}) if self._seen_ids is None else self._seen_ids.stored()
        backlog = [] if self.backlog is None else [*self.backlog.items]
        return RunRecord(
            self.id,
            serial,
            self.about,
            self.snapshot(),
            self.outcome,
            seen_ids,
            self.early.copy(),
            hashes,
            backlog,
            self.family,
            self.booking,
            self.unstarted,
        )

    # Changes

    def take(self, step: Step) -> Parking | None:
        """Apply a message. Gives the reason if that faults, and then the run has gone from memory."""
        message = step.message
        if type(message) is Start:
            self._replace_actor(step)
        if self._actor is None:
            return Parking(NO_START, "other")
        self._actor.tell(step)
        if (standing := step.standing) is None:
            assert step.fault is not None
            self._actor = None
            self.state = Parked(step.fault, [], None) if step.recorded is None else Broken(step.fault)
            return step.fault
        self.steps += 1
        self.replay_cost += step.tasks_run * TASK_COST
        if type(message) is Deliver:
            if message.event.dedupe_key is not None:
                self._note_events(message, step.time_us)
        elif type(message) is not Settled:
            self._note_order(step)
        if step.ties is not None or step.upgraded_to is not None or step.labels is not None:
            self._note_changes(step)
        if step.outcome is not None:
            self._actor = self._actor if step.can_retry else None  # Or else it has stopped by itself.
            self._end(Ended(step.outcome, standing.now_us), step.time_us)
        elif type(self.state) is not Ended or type(message) is not Settled:  # A late result only informs a retry.
            self.state = Running(standing)
            may_be_stored_now = standing.is_replayed and standing.can_be_stored and type(message) is not Retry
            if may_be_stored_now and log_outweighs(self.snapshot_bytes, self.replay_cost):
                self._base, self.replay_cost = self.record_at(step.serial), 0
        return None

    def _replace_actor(self, start: Step) -> None:
        if start.recorded is not None:
            self._base = None
        elif type(self.state) is Ended and log_outweighs(self.snapshot_bytes, self.replay_cost):
            # Or Python runs that follow each other without a pause would all have to be replayed.
            self._base, self.replay_cost = self.record_at(self.serial), 0
        self.discard()
        self._actor = RunActor.start(self.id, self.catalog)

    def _note_order(self, step: Step) -> None:
        message = step.message
        if type(message) is Start:
            if message.events:
                self._note_events(message, step.time_us)
            self._note_start(message, step.time_us)
            self._taken, self.taken_by_last_run = 0, self._taken
        elif type(message) is Retry:
            assert self.about is not None
            self.about = structs.replace(self.about, ended_at_us=None)
        if step.ties is None and (type(message) is Start or type(message) is Cancel):
            self.family = family_after(self.family, self.id, message, step.serial, step.enclosure, None)

    def _note_changes(self, step: Step) -> None:
        assert self.about is not None
        if step.ties is not None:
            self._taken += len(step.ties.taken)
            self.family = family_after(self.family, self.id, step.message, step.serial, step.enclosure, step.ties)
        if step.upgraded_to is not None:
            self.about = self.catalog.about(step.upgraded_to, self.about.started_at_us, self.about.labels)
        if step.labels is not None and step.labels is not self.about.labels:
            self.about = structs.replace(self.about, labels=step.labels)

    def note(self, entry: Entry) -> None:
        """Apply an entry that the run itself is not given: a happening, or mail while it is parked."""
        state = self.state
        match entry.message:
            case Parking() as parking if isinstance(state, Parked | Broken):
                self.state = structs.replace(state, parking=parking)
            case Parking() as parking:
                assert not isinstance(state, Parked | Broken)
                self.state = Parked(parking, [], state if self.exists else _ABSENT)
            case Paused() as by:
                self._hold(by, entry.time_us)
            case Booked(booking=booking) as by:
                self.booking, self.unstarted = booking, None
                if booking is not None and booking.next_quota is not None:
                    self._hold(by, entry.time_us)
            case Resumed():
                self._resume()
            case Deferred() as deferred:
                self.backlog = self.backlog or Backlog()
                self.backlog.add(deferred)
                if not deferred.is_left_over:
                    self._note_events(deferred.message, entry.time_us)
            case Dequeued():
                if self.backlog is not None:
                    self.backlog.remove_first()
                    self.backlog = self.backlog or None
            case Early() as early:
                self.state = state if self.exists else _ABSENT
                self.early.append(early)
                self._waiting_bytes += size_of(early.event)
                self._early_due_us = min(early.until_us, self._early_due_us or early.until_us)
                self._note_events(Deliver(early.event), entry.time_us)
            case Expired(until_us=until_us):
                self._set_early([early for early in self.early if early.until_us > until_us])
            case Responded() as response:
                self._remembered().add_response(response)
            case Reused(request_key=request_key):
                self._remembered().add(self.id, SeenId(entry.time_us))
                self._remembered().add(request_key, SeenId(entry.time_us, is_request=True))
            case Forgotten():
                self.discard()
                self._clear(Absent(is_forgotten=True))
            case Terminate() | Dropped() as end:  # For a run that has failed, is queued, or cannot be rebuilt.
                self.discard()
                self._end(Ended(end.outcome), entry.time_us)
                self.salvage, self._waiting_bytes = None, 0
                self.unstarted = end.unstarted if type(end) is Dropped else None
            case message:
                self.kept.append(entry)
                self._waiting_bytes += sum(map(size_of, events_in(message)))
                self._note_events(message, entry.time_us)
                if type(message) is Start:
                    with suppress(Fault):
                        self._note_start(message, entry.time_us)

    def park(self, entry: Entry) -> None:
        """As it happens. What the actor holds may be spoiled, so the run resumes from the store."""
        self.note(entry)
        if type(self.state) is Parked:
            self.discard()
            self.state = structs.replace(self.state, before=None)

    def replay(self, entry: Entry, observer: Observer = NOBODY) -> None:
        self.serial, state, message = entry.serial, self.state, entry.message
        has_ended = type(state) is Ended or (type(state) is Broken and state.had_ended)
        if self.keeps_mail or (has_ended and type(message) is Terminate) or isinstance(message, Happening):
            self.note(entry)
            return
        step = Step(message, entry.time_us, entry.serial, entry.caused_at_us, entry.enclosure, entry, observer)
        # A new run does not depend on the code of the one that had its id before.
        may_step = type(state) is not Broken or (type(message) is Start and not state.is_of_the_id)
        if may_step and (fault := self.take(step)) and type(self.state) is not Broken:
            self.break_down(fault)
        if self.salvage is None or type(message) is Start:
            self.salvage = Salvage()
        if type(self.state) is not Broken:
            self.salvage.note(entry, step.ties, is_known=True)
            return
        if (outcome := recorded_outcome(entry.lookups)) is not None or type(message) in (Retry, Start):
            self.state = structs.replace(self.state, ending=outcome and (outcome, entry.time_us))
        self.salvage.note(entry, entry.ties, is_known=entry.records_ties)
        self._note_events(message, entry.time_us)
        self.family = family_after(self.family, self.id, message, entry.serial, entry.enclosure, entry.ties)
        if type(message) is Start:
            with suppress(Fault):
                self._note_start(message, entry.time_us)

    def loaded(self) -> None:
        """All that is stored of it has been replayed."""
        self._steps_replayed, self.steps = self.steps, 0
        if type(self.state) is Broken:
            self._end_as_recorded(self.state)
        if type(self.state) is Running and self.backlog is None:
            self.woken_by_us = self.state.standing.wake_at_us
        if type(self.state) is not Broken:
            self.salvage = None
        elif self.salvage is not None:
            self.salvage.read_snapshot()

    def break_down(self, fault: Parking) -> None:
        state = self.state
        if not isinstance(state, Broken):
            self.discard()
            kept = self.kept if self.parking else []
            state = Broken(fault, isinstance(state, Ended), self.parking, kept, held=self.held)
        self.state = structs.replace(state, is_of_the_id=True)

    def reload_at_next_try(self) -> None:
        assert type(self.state) is Broken
        self.state = structs.replace(self.state, must_be_reloaded=True)

    def discard(self) -> None:
        """Stop its actor, as the run leaves memory or makes way for another."""
        if (actor := self._actor) is not None:
            self._actor = None
            actor.tell(_STOP)

    def _hold(self, by: Paused | Booked, time_us: int) -> None:
        state, held, self.lag = self.state, self.held, None
        before = state if isinstance(state, Running | Ended) else _ABSENT
        held = Held(by, time_us, [], before) if held is None else structs.replace(held, by=by)
        self.state = structs.replace(state, held=held) if isinstance(state, Broken) else held

    def _resume(self) -> None:
        state = self.state
        if isinstance(state, Broken):
            self.state = structs.replace(state, parking=None, kept=[], held=state.parking and state.held)
        elif isinstance(state, Parked | Held):
            assert state.before is not None
            self.state = state.before
        self._waiting_bytes = sum(size_of(event) for entry in self.kept for event in events_in(entry.message))

    def _note_start(self, start: Start, time_us: int) -> None:
        if self.early or self._waiting_bytes:
            self._set_early([])
        self.about = self.catalog.about(start.program, time_us, start.lineage.labels)
        if not self.about.namespace and start.program == QUEUED_CALL:
            self.about = structs.replace(self.about, namespace=namespace_of_call(start))

    def _end(self, ended: Ended, time_us: int) -> None:
        self.state = ended
        self.about = structs.replace(self.about or About("?", None, time_us), ended_at_us=time_us)

    def _end_as_recorded(self, broken: Broken) -> None:
        """A run that ended just before a crash has no snapshot, and the code that is loaded now may not replay it.

        Its outcome stands all the same. A failure whose code is only missing waits for that, so that it can be retried.
        """
        if broken.ending is None or broken.parking or broken.held or broken.is_of_the_id:
            return
        outcome, time_us = broken.ending
        if broken.fault.kind == "changed_code" or (broken.fault.lacks_code and outcome.state == "completed"):
            self._end(Ended(outcome), time_us)

    def _set_early(self, early: list[Early]) -> None:
        self.early, self._waiting_bytes = early, sum(size_of(waiting.event) for waiting in early)
        self._early_due_us = min((waiting.until_us for waiting in early), default=None)

    def _note_events(self, message: Message, time_us: int) -> None:
        for event in message.events if type(message) is Start else events_in(message):
            if event.dedupe_key is not None:
                self._remembered().add_event(event, time_us)

    def _remembered(self) -> SeenIds:
        if self._seen_ids is None:
            self._seen_ids = SeenIds()
        return self._seen_ids
