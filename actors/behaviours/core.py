"""What every behaviour of a run stands on: its identity, clock, ids, timers, mailbox and effects."""

from collections.abc import Callable, Iterable
from datetime import datetime
from hashlib import blake2b
from uuid import UUID

from callboard.actors.behaviours.effects import Effect, Note, Send
from callboard.actors.behaviours.mailbox import Interest, Letter, Listener, Mailbox
from callboard.actors.behaviours.mailbox_indexes import Selective
from callboard.actors.behaviours.messages import REPLY_TOPIC, Address, Asker, Event, Failure, Reply, printable
from callboard.actors.behaviours.requests import OpenRequests
from callboard.actors.behaviours.rounds import Rounds
from callboard.actors.behaviours.ties import ChildLink
from callboard.actors.behaviours.timers import Timer, Timers, due_us
from callboard.actors.behaviours.world import NOBODY, World
from callboard.spec.program.activities import ENVELOPE_DATA, ENVELOPE_KEY_NAME, expiry_us
from callboard.spec.program.labels import Labels
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, Payload
from callboard.spec.values.moments import as_datetime


class Core:
    __slots__ = (
        "clock_us",
        "counter",
        "decode",
        "effects",
        "id",
        "incarnation",
        "labels",
        "mailbox",
        "new_children",
        "now_us",
        "observer",
        "requests",
        "rounds",
        "timers",
        "trace_id",
        "world",
    )

    def __init__(
        self,
        run_id: str,
        incarnation: bytes,
        world: World,
        letters: Iterable[Letter] = (),
        last_letter: int = 0,
        askers: Iterable[tuple[Asker, int]] = (),
    ) -> None:
        self.id = run_id
        self.incarnation = incarnation
        self.world = world
        self.trace_id = ""
        """Set by the behaviour, which stores it."""
        self.decode = codec.decode
        """For results and replies. A behaviour that reads them in its own way sets another."""
        self.labels: Labels = {}
        """A change puts another mapping here."""
        self.counter = 0
        self.now_us = 0
        """The time of the event or timer that caused the step. It never goes back, unless the clock does."""
        self.clock_us = 0
        """It is never behind that time, and is ahead of it after an outage."""
        self.rounds = Rounds()
        self.observer = NOBODY
        self.effects: list[Effect] = []
        self.new_children: list[ChildLink] = []
        """Of this step."""
        self.timers = Timers()
        self.mailbox = Mailbox(self._drop, letters, last_letter)
        self.requests = OpenRequests(self._respond, askers)

    def next_number(self) -> int:
        self.counter += 1
        return self.counter

    def address(self, operation: int, attempt: int) -> Address:
        return Address(self.id, self.incarnation, operation, attempt)

    def unique_id(self) -> str:
        """Different for every call in every run."""
        return f"{self.incarnation.hex()}-{self.next_number()}"

    def now(self) -> datetime:
        return as_datetime(self.now_us)

    @property
    def behind_us(self) -> int:
        return self.clock_us - self.now_us

    def move_on_to(self, time_us: int) -> None:
        """No further than the clock."""
        if time_us > self.now_us:
            self.now_us = min(time_us, self.clock_us)

    def uuid4(self) -> str:
        return str(UUID(bytes=blake2b(self.unique_id().encode(), digest_size=16).digest(), version=4))

    def encrypt(self, text: str, seconds: float) -> dict[str, str]:
        sealed = self.world.seal(printable(text), self.trace_id, expiry_us(self.clock_us, seconds))
        if isinstance(sealed, Failure):
            raise sealed.error()
        return {ENVELOPE_DATA: sealed.data, ENVELOPE_KEY_NAME: sealed.key_name}

    def set_timer(self, delay_sec: float | None, callback: Callable[[], None]) -> Timer | None:
        if delay_sec is None:
            return None
        timer = Timer(due_us(self.now_us, delay_sec), self.next_number())
        self.timers.set(timer, callback)
        return timer

    def set_deadline(self, delay_sec: float | None, callback: Callable[[], None]) -> Timer | None:
        """For what somebody else is to do. They hear of it only now, so their time counts from the clock."""
        return self.set_timer(None if delay_sec is None else delay_sec + self.behind_us / 1e6, callback)

    def delay_of_round(self, place: str, delay_sec: float | None) -> float | None:
        """A repeating timer does not make up the rounds that it has missed: its next one counts from the clock."""
        if delay_sec and delay_sec * 1e6 <= self.behind_us and self.rounds.get(place):
            return delay_sec + self.behind_us / 1e6
        return delay_sec

    def listen(
        self, topic: str, event_type: str | None, listener: Listener, selective: Selective | None = None
    ) -> Interest:
        interest = Interest(topic, event_type, self.next_number())
        self.mailbox.listen(interest, listener, selective)
        return interest

    def new_event(self, topic: str, event_type: str | None, data: Payload, metadata: Payload) -> Event:
        return Event(topic, event_type, data, metadata, self.unique_id(), self.id, self.now_us)

    def warn(self, text: str, *, attempt_of: str | None = None) -> None:
        self.effects.append(Note("warning", printable(text), None, attempt_of and printable(attempt_of)))
        self.observer.warned(text)

    def _drop(self, event: Event) -> None:
        if event.asker is None or not event.asker.is_input:
            self.effects.append(
                Note("dead_letter" if event.is_resent else "unconsumed", "no transition took it", event)
            )
            self.requests.refuse(event, Failure("ServiceError", "no transition took the request", code=409))

    def _respond(self, asker: Asker, data: Payload, failure: Failure | None) -> None:
        event = self.new_event(REPLY_TOPIC, None, data, EMPTY_MAPPING)
        self.effects.append(Send(asker.reply_to, Reply(asker.correlation_id, event, failure)))
