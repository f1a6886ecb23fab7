"""A batcher: gathers the events of one key of a trigger's `batch`, and starts one run for each burst.

The events wait in its mailbox. It ends when that is empty, and the next event opens it again.
"""

from msgspec import msgpack, structs

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Note, Open, OpenBooked, Send
from callboard.actors.behaviours.mailbox import Letter
from callboard.actors.behaviours.messages import Booking, Event, Fact, Outcome, ProgramRef, Quota, Start
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.quotas import priority_in
from callboard.actors.behaviours.timers import Timer
from callboard.spec.errors import WorkflowError
from callboard.spec.values import codec

BATCHER = ProgramRef("batcher")
BATCH_TOPIC = "batch"


class Batched(Fact, frozen=True):
    """The data of an event for a batcher. All but the event itself is taken from the first of a burst."""

    event: Event
    run: str
    open: Open
    quota: Quota | None
    quiet_sec: float | None
    max_wait_sec: float | None
    max_events: int
    max_bytes: int


class StoredBatcher(Fact, frozen=True, tag="batcher"):
    counted_through: int
    count: int
    size: int
    first_at_us: int
    timer: Timer | None


_decode_batched = msgpack.Decoder(Batched).decode


def batched_data(batched: Batched) -> bytes:
    return codec.encode(msgpack.encode(batched))


def _read(letter: Letter) -> Batched:
    return _decode_batched(codec.decode(letter.event.data))


class Batcher(Behaviour):
    answers_requests = False
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._counted_through = 0
        """The number of the burst's last letter."""
        self._count = self._size = self._first_at_us = 0
        self._timer: Timer | None = None
        self._first: Batched | None = None

    def start(self, start: Start) -> None:
        pass

    def advance(self) -> None:
        if self.outcome is not None:
            return
        for letter in [*self.core.mailbox.kept(BATCH_TOPIC, after=self._counted_through)]:
            self._add(letter)

    def end_step(self) -> None:
        if self.outcome is None and not self._count:
            self.outcome = Outcome("completed")

    def stop(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._give_up(self._take_burst(), f"the run ended ({outcome.state}) before taking it")

    def snapshot(self) -> StoredBatcher:
        return StoredBatcher(self._counted_through, self._count, self._size, self._first_at_us, self._timer)

    def restore(self, old: StoredBatcher) -> None:
        self._counted_through, self._count, self._size, self._first_at_us, self._timer = structs.astuple(old)
        self.core.timers.set(self._timer, self._start_run)

    def _add(self, letter: Letter) -> None:
        core, size = self.core, len(letter.event.data)
        if self._count and self._size + size > self._settings().max_bytes:
            self._start_run()
        if not self._count:
            self._first_at_us = core.now_us
        self._counted_through, self._count, self._size = letter.number, self._count + 1, self._size + size
        first = self._settings()
        if self._count >= first.max_events:
            self._start_run()
            return
        waited_sec = (core.now_us - self._first_at_us) / 1e6
        delays = first.quiet_sec, None if first.max_wait_sec is None else first.max_wait_sec - waited_sec
        core.timers.cancel(self._timer)
        self._timer = core.set_timer(min(delay for delay in delays if delay is not None), self._start_run)

    def _settings(self) -> Batched:
        if self._first is None:
            self._first = _read(next(self.core.mailbox.kept(BATCH_TOPIC)))
        return self._first

    def _take_burst(self) -> list[Batched]:
        mailbox = self.core.mailbox
        letters = [letter for letter in mailbox.kept(BATCH_TOPIC) if letter.number <= self._counted_through]
        for letter in letters:
            mailbox.take(letter)
        self.core.timers.cancel(self._timer)
        self._count, self._size, self._timer, self._first = 0, 0, None, None
        return [*map(_read, letters)]

    def _start_run(self) -> None:
        core, burst = self.core, self._take_burst()
        try:
            given = codec.to_payload({"events": [each.event.as_mapping(codec.decode_to_pass_on) for each in burst]})
        except WorkflowError as error:
            self._give_up(burst, f"its batch cannot be an input: {error.error_message}")
            return
        first = burst[0]
        request = structs.replace(first.open, start=structs.replace(first.open.start, input=given))
        quotas = () if first.quota is None else (first.quota,)
        booking = Booking(quotas, b"", priority_in(request.start.lineage), core.now_us)
        core.effects.append(Send(first.run, OpenBooked(request, booking, has_ticket=False)))

    def _give_up(self, burst: list[Batched], reason: str) -> None:
        self.core.effects.extend(Note("dead_letter", reason, each.event) for each in burst)
