"""Holds attempts back until the gates of their activity's `rate` and `concurrency` have let them through.

To its run such an attempt is simply in flight. Its booking is part of the partition's state, so its place is given back
however it ends: with a result, a cancel or the loss of its holder, and whether or not its run can take a step.
"""

from collections.abc import Callable, Iterator

from msgspec import structs

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address, Booking, Leave, Settled, Verdict
from callboard.actors.behaviours.quotas import TOKEN_BYTES, queue_full
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.protocol.partition_records import PartitionState, Throttled


class Throttle:
    """Each change is made at once, since later mail in the batch depends on it, and is journaled too."""

    def __init__(self, state: PartitionState) -> None:
        self._kept = state.throttled
        self._waiting: dict[str, dict[Address, None]] = {}
        for address, throttled in self._kept.items():
            if throttled.order is not None:
                self._waiting.setdefault(address.run, {})[address] = None

    def waiting(self, run_id: str) -> tuple[Address, ...]:
        return tuple(self._waiting.get(run_id, ()))

    @property
    def waiting_count(self) -> int:
        return sum(map(len, self._waiting.values()))

    def first_booking(self, run_id: str) -> Booking | None:
        return next((each.booking for _, each in self._held_back(run_id) if each.is_in_line), None)

    def hold_back(self, batch: Batch, order: StartAttempt, after_crash: bool | None = None) -> None:
        self.release(batch, order.address)
        booking = Booking(order.quotas, batch.random_bytes(TOKEN_BYTES), 0, batch.now_us)
        self._change(batch, order.address, Throttled(booking, order, after_crash=after_crash))
        batch.join(order.address.run, booking, order.address)

    def take_verdict(self, batch: Batch, address: Address, verdict: Verdict) -> Throttled | Settled | None:
        """Gives the attempt if it is now free to start, or its failure if the queue is full."""
        throttled = self._kept.get(address)
        if throttled is None or throttled.booking.token != verdict.token:
            batch.send(verdict.gate, Leave(verdict.token))
            return None
        booking = throttled.booking
        if not throttled.is_in_line or not booking.awaits(verdict):
            return None
        if verdict.answer == "full":
            failure = structs.replace(queue_full(booking.quotas[booking.passed]), code=0)
            return Settled(address.incarnation, address.operation, address.attempt, failure=failure)
        booking = structs.replace(booking, passed=booking.passed + 1)
        if booking.next_quota is None:
            self._change(batch, address, Throttled(booking, None))
            return throttled
        self._change(batch, address, structs.replace(throttled, booking=booking))
        batch.join(address.run, booking, address)
        return None

    def begun(self, batch: Batch, address: Address) -> None:
        """It starts when this record is stored. Its rate then no longer concerns it."""
        if (throttled := self._kept.get(address)) is not None:
            batch.begun(booking := throttled.booking)
            left = tuple(quota for quota in booking.quotas if quota.running is not None)
            if left != booking.quotas:
                rest = Throttled(structs.replace(booking, quotas=left, passed=len(left)), None)
                self._change(batch, address, rest if left else None)

    def release(self, batch: Batch, address: Address) -> None:
        if (throttled := self._kept.get(address)) is not None:
            batch.leave(throttled.booking)
            self._change(batch, address, None)

    def release_lost(self, batch: Batch, is_alive: Callable[[Address], bool]) -> None:
        """Once every earlier owner has said what it holds, or is gone."""
        for address in [address for address, each in self._kept.items() if each.order is None]:
            if not is_alive(address):
                self.release(batch, address)

    def step_aside(self, batch: Batch, run_id: str) -> None:
        for address, throttled in [*self._held_back(run_id)]:
            batch.leave(throttled.booking)
            self._change(batch, address, structs.replace(throttled, is_in_line=False))

    def get_back_in_line(self, batch: Batch, run_id: str) -> None:
        for address, throttled in [*self._held_back(run_id)]:
            if not throttled.is_in_line:
                booking = structs.replace(throttled.booking, token=batch.random_bytes(TOKEN_BYTES), passed=0)
                self._change(batch, address, structs.replace(throttled, booking=booking, is_in_line=True))
                batch.join(run_id, booking, address, had_a_place=True)

    def rejoin(self, batch: Batch) -> None:
        for address, throttled in self._kept.items():
            if throttled.order is not None and throttled.is_in_line:
                batch.join(address.run, throttled.booking, address, had_a_place=True)

    def _held_back(self, run_id: str) -> Iterator[tuple[Address, Throttled]]:
        return ((address, self._kept[address]) for address in self._waiting.get(run_id, ()))

    def _change(self, batch: Batch, address: Address, throttled: Throttled | None) -> None:
        batch.record.throttled[address] = throttled
        if throttled is None:
            del self._kept[address]
        else:
            self._kept[address] = throttled
        if throttled is not None and throttled.order is not None:
            self._waiting.setdefault(address.run, {})[address] = None
        elif (waiting := self._waiting.get(address.run)) is not None:
            waiting.pop(address, None)
            if not waiting:
                del self._waiting[address.run]
