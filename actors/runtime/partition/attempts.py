"""Where each of a partition's attempts goes and is: on this node, in a named queue, or with a holder."""

from functools import partial

from callboard.actors.behaviours.effects import CancelAttempt, StartAttempt
from callboard.actors.behaviours.messages import Address, Settled, Verdict
from callboard.actors.runtime.partition.batch import Batch, Order
from callboard.actors.runtime.partition.environment import QueueOf
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.remote_attempts import member_of
from callboard.actors.runtime.partition.suspects import Suspects, crashes_nodes
from callboard.actors.runtime.partition.throttle import Throttle
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import HOLDER_SENDER, Claim, Gone, Grant, Holding
from callboard.actors.runtime.protocol.partition_records import Caller, ClientCall, Delivery, Placement, Throttled

_GRANT_BYTES = 256 * 1024


def has_run_out(patience_sec: float | None, gone: Gone) -> bool:
    return gone.silence_sec >= (patience_sec or gone.lease_sec)


class Attempts:
    def __init__(self, fold: Fold, queue_of: QueueOf, trial_sec: float = 0) -> None:
        self.suspects = Suspects(fold.state, trial_sec)
        self.throttle = Throttle(fold.state)
        self._state = fold.state
        self._remote_attempts = fold.remote_attempts
        self._queue_of = queue_of
        self._here: dict[str, dict[Address, None]] = {}
        """Those that this owner has started or detained, and whose results have not been applied."""
        self._hit_by_crash: set[str] = set()
        """Runs that may have lost an attempt with a process that died, and have yet to be told."""

    def alive(self, run_id: str) -> tuple[Address, ...] | None:
        """None while an earlier owner may hold more. Every busy run is told when that has been settled."""
        if self._state.awaited:
            return None
        return self._of_run(run_id)

    def _of_run(self, run_id: str) -> tuple[Address, ...]:
        remote = self._remote_attempts.by_run.get(run_id, ())
        return (*self._here.get(run_id, ()), *remote, *self.throttle.waiting(run_id))

    def order(self, batch: Batch, order: StartAttempt | CancelAttempt, *, has_passed: bool = False) -> None:
        address = order.address
        if type(order) is not StartAttempt:
            self.ended(batch, address)
        elif order.quotas and not has_passed:
            self.throttle.hold_back(batch, order)
            return
        elif (queue := self._queue_of(order.activity_type)) is None:
            self._here.setdefault(address.run, {})[address] = None
            if has_passed:
                self.throttle.begun(batch, address)
        else:
            self._remote_attempts.change(batch.record, address, Placement(queue, order))
            batch.offers[queue] = None
            # The worker that lost it may get it back before the revocation, and would then drop it for good.
            for revoked in batch.revoked.values():
                if address in revoked:
                    revoked.remove(address)
            return
        batch.attempts.append(order)

    def order_for_recovery(self, run_id: str) -> Order:
        """In place of `order`, for the step in which that run hears which of its attempts are alive."""
        after_crash = run_id in self._hit_by_crash
        self._hit_by_crash.discard(run_id)
        return partial(self._order_again, after_crash)

    def take_verdict(self, batch: Batch, address: Address, verdict: Verdict) -> Settled | None:
        """Gives the attempt's failure if the queue is full."""
        freed = self.throttle.take_verdict(batch, address, verdict)
        if not isinstance(freed, Throttled):
            return freed
        assert freed.order is not None
        if freed.after_crash is None:
            self.order(batch, freed.order, has_passed=True)
        else:
            self._order_again(freed.after_crash, batch, freed.order, has_passed=True)
        return None

    def release_lost(self, batch: Batch) -> None:
        def is_alive(address: Address) -> bool:
            return address in self._here.get(address.run, ()) or self._remote_attempts.get(address) is not None

        self.throttle.release_lost(batch, is_alive)

    def _order_again(
        self, after_crash: bool, batch: Batch, order: StartAttempt | CancelAttempt, *, has_passed: bool = False
    ) -> None:
        if type(order) is StartAttempt and order.quotas and not has_passed:
            self.throttle.hold_back(batch, order, after_crash)
        elif (
            type(order) is StartAttempt
            and self._queue_of(order.activity_type) is None
            and self.suspects.detains(batch.record, order, after_crash=after_crash)
        ):
            self._here.setdefault(order.address.run, {})[order.address] = None
        else:
            self.order(batch, order, has_passed=has_passed)

    def try_suspects(self, batch: Batch) -> list[Delivery]:
        """Gives what parks the runs of the condemned. A run that is retried orders all its detained attempts anew."""
        for order in self.suspects.turn(batch.record):
            batch.attempts.append(order)
            self.throttle.begun(batch, order.address)
        parkings = []
        while self.suspects.condemned:
            order = self.suspects.condemned[0]
            parkings.append(Delivery(order.address.run, crashes_nodes(order.activity_type)))
            for address in self.suspects.unstarted(order.address.run):
                self.ended(batch, address)
        return parkings

    def ended(self, batch: Batch, address: Address, reporter: Caller = None) -> None:
        if self._state.suspicions:
            self.suspects.forget(batch.record, address)
        self._remove(batch, address, reporter)

    def _remove(self, batch: Batch, address: Address, reporter: Caller = None) -> None:
        if self._state.throttled:
            self.throttle.release(batch, address)
        if (here := self._here.get(address.run)) is not None:
            here.pop(address, None)
            if not here:
                del self._here[address.run]
        if self._state.placements and (placement := self._remote_attempts.get(address)) is not None:
            self._remote_attempts.change(batch.record, address, None)
            member = member_of(placement.place)
            has_reported = isinstance(reporter, ClientCall) and reporter.client == HOLDER_SENDER + member
            if placement.order is None and not has_reported:
                batch.revoked.setdefault(member, []).append(address)

    def withdraw_all(self, batch: Batch, run_id: str) -> None:
        for address in self._of_run(run_id):
            self.order(batch, CancelAttempt(address))
        for address in self.suspects.of_run(run_id):
            self.suspects.forget(batch.record, address)

    def grant(self, batch: Batch, claim: Claim, caller: Caller) -> None:
        orders: list[StartAttempt] = []
        size = 0
        for order in list(self._remote_attempts.oldest_waiting(claim.queue, claim.activity_types, claim.most)):
            if size < _GRANT_BYTES:
                orders.append(order)
                self.throttle.begun(batch, order.address)
                size += len(order.input)
                patience_sec = None if order.heartbeat is None else order.heartbeat[1]
                self._remote_attempts.change(batch.record, order.address, Placement(claim.holder, None, patience_sec))
        batch.spend(tasks=len(orders), size=size)
        batch.answer(caller, dump(Grant(orders, claim.queue in self._remote_attempts.queues)))

    def hold(self, batch: Batch, holding: Holding) -> None:
        for address in holding.attempts:
            if self._remote_attempts.get(address) is None:  # Or else it was given up, and has gone to a queue.
                self._remote_attempts.change(batch.record, address, Placement(holding.holder))
        self._account_for(batch, holding.holder)

    def runs_left_by(self, batch: Batch, gone: Gone) -> list[str]:
        if gone.silence_sec >= gone.lease_sec:
            if gone.holder in self._state.awaited and not gone.has_left:
                self._hit_by_crash.update(self._state.busy)
            self._account_for(batch, gone.holder)
        return list(dict.fromkeys(address.run for address in self._remote_attempts.by_holder.get(gone.holder, ())))

    def give_up(self, batch: Batch, run_id: str, gone: Gone) -> dict[Address, Placement]:
        kept = {address: self._state.placements[address] for address in self._remote_attempts.by_run.get(run_id, ())}
        lost = {
            address: placement
            for address, placement in kept.items()
            if placement.place == gone.holder and has_run_out(placement.patience_sec, gone)
        }
        for address in lost:
            self._remove(batch, address)
        if lost and not gone.has_left:
            self._hit_by_crash.add(run_id)
        return lost

    def _account_for(self, batch: Batch, holder: str) -> None:
        if holder in self._state.awaited:
            batch.record.accounted_for.append(holder)
