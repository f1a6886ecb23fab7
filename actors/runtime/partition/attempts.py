"""Where each of a partition's attempts goes and is: on this node, in a named queue, or with a holder."""

from callboard.actors.behaviours.effects import CancelAttempt, StartAttempt
from callboard.actors.behaviours.messages import Address
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.partition.environment import QueueOf
from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.partition.remote_attempts import member_of
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import HOLDER_SENDER, Claim, Gone, Grant, Holding
from callboard.actors.runtime.protocol.records import Caller, ClientCall, Placement

_GRANT_BYTES = 256 * 1024


def has_run_out(patience_sec: float | None, gone: Gone) -> bool:
    return gone.silence_sec >= (patience_sec or gone.lease_sec)


class Attempts:
    def __init__(self, fold: Fold, queue_of: QueueOf) -> None:
        self._state = fold.state
        self._remote_attempts = fold.remote_attempts
        self._queue_of = queue_of
        self._here: dict[str, dict[Address, None]] = {}
        """Those that this owner started, and whose results have not been applied."""

    def alive(self, run_id: str) -> tuple[Address, ...] | None:
        """None while an earlier owner may hold more. Every busy run is told when that has been settled."""
        if self._state.awaited:
            return None
        return (*self._here.get(run_id, ()), *self._remote_attempts.by_run.get(run_id, ()))

    def order(self, batch: Batch, order: StartAttempt | CancelAttempt) -> None:
        address = order.address
        if type(order) is not StartAttempt:
            self.ended(batch, address)
        elif (queue := self._queue_of(order.activity_type)) is None:
            self._here.setdefault(address.run, {})[address] = None
        else:
            self._remote_attempts.change(batch.record, address, Placement(queue, order))
            batch.offers[queue] = None
            return
        batch.attempts.append(order)

    def ended(self, batch: Batch, address: Address, reporter: Caller = None) -> None:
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
        for address in (*self._here.get(run_id, ()), *self._remote_attempts.by_run.get(run_id, ())):
            self.order(batch, CancelAttempt(address))

    def grant(self, batch: Batch, claim: Claim, caller: Caller) -> None:
        orders: list[StartAttempt] = []
        size = 0
        for order in list(self._remote_attempts.oldest_waiting(claim.queue, claim.activity_types, claim.most)):
            if size < _GRANT_BYTES:
                orders.append(order)
                size += len(order.input)
                patience_sec = None if order.heartbeat is None else order.heartbeat[1]
                self._remote_attempts.change(batch.record, order.address, Placement(claim.holder, None, patience_sec))
        if revoked := batch.revoked.get(member_of(claim.holder)):  # It was given up, and gets the same ones back.
            granted = {order.address for order in orders}
            revoked[:] = [address for address in revoked if address not in granted]
        batch.spend(tasks=len(orders), size=size)
        batch.answer(caller, dump(Grant(orders, claim.queue in self._remote_attempts.queues)))

    def hold(self, batch: Batch, holding: Holding) -> None:
        for address in holding.attempts:
            if self._remote_attempts.get(address) is None:  # Or else it was given up, and has gone to a queue.
                self._remote_attempts.change(batch.record, address, Placement(holding.holder))
        self._account_for(batch, holding.holder)

    def runs_left_by(self, batch: Batch, gone: Gone) -> list[str]:
        if gone.silence_sec >= gone.lease_sec:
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
            self.ended(batch, address)
        return lost

    def _account_for(self, batch: Batch, holder: str) -> None:
        if holder in self._state.awaited:
            batch.record.accounted_for.append(holder)
