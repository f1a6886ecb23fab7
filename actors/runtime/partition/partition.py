"""A partition as a pure state machine. It does no I/O, reads no clock, and shows its state to nobody.

Its driver tells it what has happened, and asks for a `turn`. That gives one journal record to store, and what to do
once it is stored. Between turns the driver lets it `tend` its memory and timers, loads the runs that it wants, and now
and then has it `capture` a checkpoint.

`now_us` is the workflow clock, which may be set or may skip. `monotonic_sec` only measures how long things take.
"""

from collections import deque

from callboard.actors.behaviours.messages import Continue, Recovered, Settled
from callboard.actors.runtime.partition.batch import BYTES_PER_TASK, TASKS_PER_MESSAGE, Batch
from callboard.actors.runtime.partition.capture import Capturer, Checkpoint
from callboard.actors.runtime.partition.dispatcher import Dispatcher
from callboard.actors.runtime.partition.environment import Environment
from callboard.actors.runtime.partition.eviction import Evictor
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.inbox import Arrival, Inbox
from callboard.actors.runtime.partition.ready import Agenda, Holder, Load, Ready
from callboard.actors.runtime.partition.router import Router
from callboard.actors.runtime.partition.sequencer import Sequencer
from callboard.actors.runtime.partition.stepper import LONGEST_HOLD_US, POISON
from callboard.actors.runtime.partition.suspects import Trial
from callboard.actors.runtime.partition.timekeeper import Timekeeper
from callboard.actors.runtime.protocol.mail import (
    Answer,
    Envelope,
)
from callboard.actors.runtime.protocol.partition_records import (
    ClientCall,
    Delivery,
    JournalRecord,
    Reconsider,
    StorageState,
)
from callboard.actors.runtime.protocol.records import Forgotten, LogChunk, Row
from callboard.actors.runtime.protocol.status import RunStatus
from callboard.actors.runtime.run.backlog import Lag
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.status import status_of

_OUTBOX_ROOM = 10_000
_TAKEOVERS_TO_ISOLATE = 2
_MARKS_TO_PARK = 2
_LONGEST_ISOLATION = 8


class Partition:
    def __init__(self, environment: Environment, fold: Fold, router: Router, monotonic_sec: float) -> None:
        """The fold is its own from here on."""
        self._environment = environment
        self._fold = fold
        self._router = router
        self._dispatcher = dispatcher = Dispatcher(environment, fold)
        self._sequencer = sequencer = Sequencer(environment, fold, dispatcher)
        self._inbox = Inbox(environment, fold, sequencer, dispatcher.attempts, router)
        self._suspects = dispatcher.attempts.suspects
        self._timekeeper = Timekeeper(environment, fold, sequencer)
        self._evictor = Evictor(environment, fold, dispatcher, monotonic_sec)
        self._prompts = deque[Delivery]()
        """From this node itself. A successor would work them out again."""
        self._capturer = Capturer(fold, dispatcher, environment.filed_runs, self._prompts.append)
        self._results = deque[Delivery]()
        """Of the attempts on this node."""
        self._uncommitted_results: list[Delivery] = []
        self._flushed: list[ClientCall] = []
        self._runnable: dict[str, None] = {}
        """Runs that used up their turn."""
        self._has_recovered = self._may_have_lost_places = False
        self._inherited = set() if environment.clock_skips else set(fold.state.busy)
        """Runs that were making a call when the last owner stopped, and have yet to be loaded."""
        # Longer each time, since the last spell may have ended before it got to the culprit.
        spells = min(max(1 + fold.state.takeovers - _TAKEOVERS_TO_ISOLATE, 0), _LONGEST_ISOLATION)
        self._isolation_sec = environment.settings.pace.isolation_sec * spells
        sequencer.is_isolating = self._isolation_sec > 0
        self._recover()
        self.code_arrived()

    # What has happened

    def mail_arrived(self, arrival: Arrival) -> None:
        self._inbox.add(arrival)

    def mail_stored(self, receiver: int, number: int) -> None:
        """Its own mail to that partition, up to that number."""
        self._fold.mail_stored(receiver, number)

    def attempt_ended(self, delivery: Delivery) -> None:
        (self._results if type(delivery.content) is Settled else self._prompts).append(delivery)

    def run_loaded(self, slot: Slot, now_us: int) -> None:
        slot.used_at_us = now_us
        slot.loaded()
        if slot.id in self._inherited:
            self._inherited.remove(slot.id)
            if slot.is_running and slot.about is not None and slot.about.workflow is not None:
                slot.lag = Lag(None, now_us, now_us + LONGEST_HOLD_US, 1, expects_events=True)
        if (fault := slot.fault) and fault.lacks_code and slot.parking is None and slot.id in self._fold.tails:
            # The checkpoint will list it as parked, and only a run that is journaled as such is resumed by other code.
            self._prompts.append(Delivery(slot.id, fault))
        self._dispatcher.loading.remove(slot.id)
        self._dispatcher.slots.setdefault(slot.id, slot)
        self._sequencer.note_loaded(slot.id)

    def alarm_rang(self, now_us: int, monotonic_sec: float) -> None:
        self._timekeeper.alarm_rang(now_us, monotonic_sec)

    def timers_fetched(self, timers: dict[str, int]) -> None:
        fold, slots = self._fold, self._dispatcher.slots
        for run_id, due_us in timers.items():
            if (slot := slots.get(run_id)) is not None and slot.fault is None:
                fold.set_timer(run_id, slot.wake_at_us)
            else:  # The run may have moved its timer since. Then it is woken for nothing, and says when.
                fold.set_timer(run_id, min(due_us, fold.state.timers.get(run_id, due_us)))

    def runs_expired(self, rows: list[Row]) -> None:
        self._sequencer.forgetting.update(row.id for row in rows)
        self._prompts.extend(Delivery(row.id, Forgotten(row.serial)) for row in rows)

    def code_arrived(self) -> None:
        """What its parked runs lacked may be there now."""
        self._prompts.extend(Delivery(run_id, Reconsider()) for run_id in self._fold.state.lacking)

    def set_paused(self, is_paused: bool) -> None:
        self._sequencer.is_paused = is_paused
        if not is_paused:
            self._sequencer.release_all()

    # Turns

    @property
    def has_work(self) -> bool:
        sequencer = self._sequencer
        if self._results or self._prompts or self._flushed or (self._inbox and sequencer.may_load_more):
            return True
        if self._may_have_lost_places or sequencer.has_mail_to_release or self._suspects.has_work:
            return True
        if self._router.cursors.has_work or sequencer.caught_up:
            return True
        if sequencer.is_paused:
            return False
        if (self._runnable or self._has_events_to_route()) and self._outbox_has_room():
            return True
        return sequencer.has_due_timers and sequencer.may_load_more

    def turn(self, now_us: int, monotonic_sec: float) -> Ready:
        self._note_time(now_us)
        sequencer, router = self._sequencer, self._router
        batch = Batch(self._environment, self._fold.state, now_us, monotonic_sec)
        if self._may_have_lost_places:
            self._may_have_lost_places = False
            self._dispatcher.attempts.release_lost(batch)
        sequencer.release(batch)
        if self._suspects.has_work:
            self._prompts.extendleft(self._dispatcher.attempts.try_suspects(batch))
        # Each source gets at least one go, so that a flood in one cannot starve the others.
        if self._prompts:
            self._deliver_some(batch, self._prompts)
        if self._results:
            self._uncommitted_results = self._deliver_some(batch, self._results)
        router.cursors.tend(batch)
        if sequencer.may_load_more:
            self._inbox.take(batch)
            if self._fold.state.timers and not sequencer.is_paused:
                sequencer.fire_timers(batch)
        if not sequencer.is_paused and (self._runnable or router.readings) and self._outbox_has_room():
            self._route_and_continue(batch)
        if sequencer.catch_ups:
            sequencer.answer_catch_ups(batch)
        while self._flushed:
            call = self._flushed.pop()
            batch.tell(call.client, Answer(call.number))
        return self._finish_turn(batch)

    def committed(self, ready: Ready) -> None:
        """The last turn's record, if it had one, is stored."""
        self._uncommitted_results = []
        if ready.record is not None and ((is_crowded := self._evictor.is_crowded()) or ready.runs_started):
            self._dispatcher.passivated_runs.note(ready.record, ready.now_us, is_crowded=is_crowded)

    def tend(self, now_us: int, monotonic_sec: float) -> Agenda:
        """Call between turns, once the last one's mail has been handed on, and now and then."""
        if not self._sequencer.is_isolating:
            self._evictor.tend(now_us, monotonic_sec)
        self._note_time(now_us)
        agenda = self._timekeeper.tend(now_us, monotonic_sec)
        agenda.signals.extend(self._router.ticks_due())
        return agenda

    # Loading runs

    @property
    def loads_wanted(self) -> int:
        return 0 if self._sequencer.is_isolating else len(self._sequencer.wanted)

    def next_load(self) -> Load | None:
        """Each has to end in `run_loaded`."""
        wanted = self._sequencer.wanted
        while wanted:
            if (load := self._begin_load(wanted.popitem(last=False)[0])) is not None:
                return load
        return None

    # Checkpoints

    @property
    def is_unsaved(self) -> bool:
        return self._fold.is_unsaved

    @property
    def unfiled_runs(self) -> int:
        return len(self._fold.tails)

    @property
    def is_flush_asked(self) -> bool:
        return bool(self._inbox.flushes)

    @property
    def is_forgetting(self) -> bool:
        return bool(self._sequencer.forgetting)

    @property
    def has_inherited_runs(self) -> bool:
        """Until this owner's first checkpoint. The last one's may have been cut short while listing them."""
        return self._capturer.is_first

    def capture(self, now_us: int, storage: StorageState, *, is_last: bool = False) -> Checkpoint | None:
        """Only while no record is on its way, and no checkpoint. None if it has to load some runs first."""
        if missing := self._capturer.missing_runs():
            self._sequencer.wanted.update(dict.fromkeys(missing))
            return None
        flushes, self._inbox.flushes = self._inbox.flushes, []
        self._fold.forget_silent_clients(self._inbox.mail_time_us)
        return self._capturer.capture(now_us, storage, flushes, is_last=is_last)

    def runs_filed(self, checkpoint: Checkpoint) -> None:
        """At the very moment when the directory has them."""
        for write in checkpoint.run_writes:
            self._fold.tail_filed(write.run, write.count)
        self._evictor.note_filed(checkpoint.run_writes)

    def checkpoint_saved(self, checkpoint: Checkpoint) -> None:
        self._flushed += checkpoint.flushes

    def checkpoint_skipped(self) -> None:
        """There is nothing to save, and no checkpoint under way."""
        self._flushed += self._inbox.flushes
        self._inbox.flushes = []

    # Finding a run that brings nodes down: see `driver/poison.py`

    @property
    def isolation_sec(self) -> float:
        """How long it is to take one run at a time. 0 if it does not, or no longer."""
        return self._isolation_sec

    def end_isolation(self) -> None:
        self._isolation_sec, self._sequencer.is_isolating = 0, False
        self._sequencer.release_all()

    def unfinished_mark(self) -> tuple[str, str] | None:
        """The run that an earlier owner was about to step, and that owner."""
        state = self._fold.state
        return None if state.suspect is None else (state.suspect, state.marked_by)

    def next_suspect(self) -> str | None:
        return None if self._sequencer.is_paused else self._sequencer.next_suspect()

    def mark(self, run_id: str) -> tuple[JournalRecord, Load | None]:
        """Store the record, make the load, and then take a turn, in which only that run is stepped."""
        state = self._fold.state
        record = JournalRecord(state.position + 1, state.owner, state.mail_cursor, suspect=run_id)
        self._fold.apply(record)
        self._sequencer.suspect = run_id
        self._dispatcher.stepper.condemned = run_id if state.marks > _MARKS_TO_PARK else None
        # If sparing it the step has not helped, it is its replay that kills.
        return record, self._begin_load(run_id, is_poison=state.marks > _MARKS_TO_PARK + 1)

    @property
    def has_suspect_attempts(self) -> bool:
        """Waiting for their trial: see `suspects.py`."""
        return self._suspects.are_waiting

    @property
    def is_trying_attempts(self) -> bool:
        return self._suspects.is_trying

    @property
    def has_trial_to_begin(self) -> bool:
        return self._suspects.must_begin

    def begin_trial(self) -> Trial | None:
        return self._suspects.next_trial()

    def end_trial(self) -> None:
        self._suspects.end_trial()

    # Questions

    @property
    def is_paused(self) -> bool:
        return self._sequencer.is_paused

    @property
    def has_mail(self) -> bool:
        return bool(self._inbox)

    @property
    def mail_cursor(self) -> int:
        return self._fold.state.mail_cursor

    @property
    def is_computing(self) -> bool:
        return bool(self._runnable)

    @property
    def has_timers(self) -> bool:
        """Near ones. The distant are in the store."""
        return bool(self._fold.state.timers)

    @property
    def awaits_tick(self) -> bool:
        return self._timekeeper.is_waiting

    @property
    def has_busy_runs(self) -> bool:
        """If so, its next owner waits to hear which attempts this one holds."""
        return bool(self._fold.state.busy)

    @property
    def runs_in_memory(self) -> int:
        return len(self._dispatcher.slots)

    def peek(self, run_id: str) -> RunStatus | None:
        """Of a run in memory, without waiting for its last step to be stored."""
        slot = self._dispatcher.slots.get(run_id)
        return None if slot is None or not slot.exists else status_of(slot)

    def unsent_mail(self) -> dict[int, list[Envelope]]:
        return {receiver: [*envelopes] for receiver, envelopes in self._fold.state.outbox.items() if envelopes}

    def uncommitted_results(self) -> list[Delivery]:
        return [*self._uncommitted_results, *self._results]

    @property
    def attempts_queued(self) -> int:
        return self._dispatcher.attempts.throttle.waiting_count

    def waiting_queues(self) -> list[str]:
        return list(self._fold.remote_attempts.queues)

    def holders(self) -> list[Holder]:
        state, by_holder = self._fold.state, self._fold.remote_attempts.by_holder
        return [
            Holder(name, name in state.awaited, {state.placements[at].patience_sec for at in by_holder.get(name, ())})
            for name in state.awaited | by_holder
        ]

    def _note_time(self, now_us: int) -> None:
        self._sequencer.note_time(now_us)
        self._router.note_time(now_us)

    def _deliver_some(self, batch: Batch, source: deque[Delivery]) -> list[Delivery]:
        taken = []
        while source:
            taken.append(delivery := source.popleft())
            size = len(delivery.content.value) if type(delivery.content) is Settled else 0
            batch.room -= TASKS_PER_MESSAGE + size // BYTES_PER_TASK
            self._sequencer.deliver(batch, delivery)
            if batch.room <= 0:
                break
        return taken

    def _route_and_continue(self, batch: Batch) -> None:
        if not self._environment.is_short_of_room():
            self._router.route_stored(batch)
        for run_id in list(self._runnable):
            del self._runnable[run_id]  # It goes to the back when the batch is sealed.
            self._sequencer.deliver(batch, Delivery(run_id, Continue()))
            if batch.room <= 0:
                return

    def _finish_turn(self, batch: Batch) -> Ready:
        if (unfinished := batch.seal()) or self._runnable:
            for run_id in batch.record.touches.keys() - unfinished:
                self._runnable.pop(run_id, None)
            self._runnable |= dict.fromkeys(unfinished)
        ready = batch.ready()
        if ready.record is None:
            self._fold.note_progress(batch.record)
        else:
            self._fold.apply(ready.record)
        self._sequencer.suspect = self._dispatcher.stepper.condemned = None
        if not self._has_recovered:
            self._recover()
        return ready

    def _recover(self) -> None:
        if not self._fold.state.awaited:
            self._has_recovered, self._may_have_lost_places = True, bool(self._fold.state.throttled)
            self._prompts.extend(Delivery(run_id, Recovered()) for run_id in self._fold.state.busy)

    def _begin_load(self, run_id: str, *, is_poison: bool = False) -> Load | None:
        dispatcher = self._dispatcher
        if run_id in dispatcher.loading or run_id in dispatcher.slots:
            return None
        dispatcher.loading.add(run_id)
        tail = self._fold.tails.get(run_id)
        return Load(run_id, tail and LogChunk(tail.previous, [*tail.entries]), POISON if is_poison else None)

    def _has_events_to_route(self) -> bool:
        return self._router.has_events and not self._environment.is_short_of_room()

    def _outbox_has_room(self) -> bool:
        """While it is full, triggers and runs that compute without pause are held back, but not mail or results."""
        return sum(map(len, self._fold.state.outbox.values())) < _OUTBOX_ROOM
