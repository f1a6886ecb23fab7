"""A partition's state as a fold over its journal. The owner and its successor run the same code, and no workflow's."""

from heapq import heapify, heappop, heappush

from callboard.actors.runtime.partition.remote_attempts import RemoteAttempts
from callboard.actors.runtime.partition.suspects import apply_suspicion
from callboard.actors.runtime.protocol.mail import CLIENT_MEMORY_US, PARTITION_SENDER
from callboard.actors.runtime.protocol.partition_records import DeadLetter, JournalRecord, PartitionState, Sender, Touch
from callboard.actors.runtime.protocol.records import LogChunk

DISTANT_US = 120 * 10**6
"""Timers further away than this are kept in the store."""
_FAMILY_STOP_US = 3600 * 10**6
"""By then the cancels have reached every descendant."""
_MOST_STOPPED_FAMILIES = 10_000


class Fold:
    def __init__(self, state: PartitionState) -> None:
        self.state = state
        self.tails: dict[str, LogChunk] = state.carried
        """Each run's entries that are so far only in the journal."""
        state.carried = {}
        self.dead_letters: list[DeadLetter] = []
        self.is_unsaved = False
        self.remote_attempts = RemoteAttempts(state)
        self._due: list[tuple[int, str]] = []
        self._sort_timers()

    def apply(self, record: JournalRecord) -> None:
        state = self.state
        state.position, self.is_unsaved = record.position, True
        self.note_progress(record)
        if record.owner != state.owner:
            self._change_owner(record.owner)
        elif record.suspect is not None or state.suspect is not None:
            state.marks = state.marks + 1 if record.suspect == state.suspect else int(record.suspect is not None)
            state.suspect, state.marked_by = record.suspect, record.owner
        for holder in record.accounted_for:
            state.awaited.pop(holder, None)
        if record.placements or record.throttled or record.suspicions:
            self._note_attempts(record)
        self._note_touches(record.touches)
        for name, answers in record.answers.items():
            if (client := state.senders.get(name)) is not None:
                for answer in answers:
                    client.answers.setdefault(answer.number, answer)
        if record.mail or record.released or record.held or record.dead_letters or record.stopped_families:
            self._note_mail(record)

    def _note_mail(self, record: JournalRecord) -> None:
        state = self.state
        for receiver, envelopes in record.mail.items():
            state.outbox.setdefault(receiver, []).extend(envelopes)
            state.last_sent[receiver] = envelopes[-1].number
        for run_id in record.released:
            del state.held[run_id]
        for delivery in record.held:
            state.held.setdefault(delivery.run, []).append(delivery)
        self.dead_letters += record.dead_letters
        self._stop_families(record.stopped_families)

    def _note_touches(self, touches: dict[str, Touch]) -> None:
        state = self.state
        for run_id, touch in touches.items():
            if entries := touch.entries:
                if (tail := self.tails.get(run_id)) is None:
                    self.tails[run_id] = LogChunk(touch.previous, entries.copy())
                else:
                    tail.entries.extend(entries)
                if (serial := entries[-1].serial) > state.serial:  # `max` takes five times as long.
                    state.serial = serial
            if (touch.wake_at_us is not None or run_id in state.timers) and not touch.keeps_timer:
                self.set_timer(run_id, touch.wake_at_us)
            if touch.is_busy:
                state.busy[run_id] = None
            elif state.busy:
                state.busy.pop(run_id, None)
            if touch.is_lacking:
                state.lacking[run_id] = None
            elif state.lacking:
                state.lacking.pop(run_id, None)

    def _note_attempts(self, record: JournalRecord) -> None:
        state = self.state
        for address, placement in record.placements.items():
            self.remote_attempts.apply(address, placement)
        for address, suspicion in record.suspicions.items():
            apply_suspicion(state.suspicions, address, suspicion)
        for address, throttled in record.throttled.items():
            if throttled is None:
                state.throttled.pop(address, None)
            else:
                state.throttled[address] = throttled

    def _stop_families(self, new_marks: dict[bytes, int]) -> None:
        marks = self.state.stopped_families
        for mark, time_us in new_marks.items():
            marks[mark] = time_us
            while len(marks) > _MOST_STOPPED_FAMILIES or next(iter(marks.values())) < time_us - _FAMILY_STOP_US:
                del marks[next(iter(marks))]

    def _change_owner(self, owner: str) -> None:
        state = self.state
        if state.owner:
            state.takeovers += 1
            if state.busy:
                state.awaited[state.owner] = None
        state.awaited.pop(owner, None)  # It has had to try twice.
        state.owner = owner

    # The changes below are not journaled. If one is lost, a successor only repeats something harmless.

    def note_progress(self, record: JournalRecord) -> None:
        state = self.state
        if state.mail_cursor != record.mail_cursor or record.sources:
            self.is_unsaved = True
        state.mail_cursor, state.catalog = record.mail_cursor, record.catalog or state.catalog
        for stream, source in record.sources.items():
            if source is None:
                state.sources.pop(stream, None)
            else:
                state.sources[stream] = source
        for name, (highest, heard_at_us) in record.senders.items():
            sender = state.senders.get(name) or state.senders.setdefault(name, Sender())
            sender.highest, sender.heard_at_us = highest, heard_at_us
        for name, numbers in record.confirmed:
            if (client := state.senders.get(name)) is not None:
                for number in numbers:
                    client.answers.pop(number, None)

    def mail_stored(self, receiver: int, number: int) -> None:
        outbox = self.state.outbox[receiver]
        del outbox[: number - outbox[0].number + 1]

    def forget_silent_clients(self, now_us: int) -> None:
        """`now_us` is when the mail last applied was stored: after an outage, older repeats may still be waiting."""
        senders = self.state.senders
        for name in [name for name, sender in senders.items() if sender.heard_at_us < now_us - CLIENT_MEMORY_US]:
            if not name.startswith(PARTITION_SENDER):
                del senders[name]

    def tail_filed(self, run_id: str, count: int) -> None:
        entries = self.tails[run_id].entries
        if count == len(entries):
            del self.tails[run_id]
        else:
            self.tails[run_id] = LogChunk(entries[count - 1].serial, entries[count:])

    def set_timer(self, run_id: str, due_us: int | None) -> None:
        timers = self.state.timers
        if due_us is None:
            timers.pop(run_id, None)
        elif timers.get(run_id) != due_us:
            timers[run_id] = due_us
            heappush(self._due, (due_us, run_id))
            if len(self._due) > 2 * len(timers) + 1024:
                self._sort_timers()

    def next_due_us(self) -> int | None:
        due, timers = self._due, self.state.timers
        while due and timers.get(due[0][1]) != due[0][0]:
            heappop(due)
        return due[0][0] if due else None

    def next_due(self, until_us: int) -> tuple[int, str] | None:
        """The timer stays set, but comes up no more. Fire it and clear it, or else `put_back` in time."""
        due_us = self.next_due_us()
        return None if due_us is None or due_us > until_us else heappop(self._due)

    def put_back(self, timer: tuple[int, str]) -> None:
        heappush(self._due, timer)

    def take_distant(self, now_us: int, buckets: dict[int, int]) -> dict[int, dict[str, int]]:
        """By the start of their buckets, which are added to those given. File them before the state is saved."""
        timers = self.state.timers
        distant: dict[int, dict[str, int]] = {}
        for run_id, due_us in [timer for timer in timers.items() if timer[1] > now_us + DISTANT_US]:
            width_us = 1 << ((due_us - now_us) // 16).bit_length()
            start_us = due_us - due_us % width_us
            distant.setdefault(start_us, {})[run_id] = timers.pop(run_id)
            buckets.setdefault(start_us, 0)
        return distant

    def _sort_timers(self) -> None:
        self._due = [(due_us, run_id) for run_id, due_us in self.state.timers.items()]
        heapify(self._due)
