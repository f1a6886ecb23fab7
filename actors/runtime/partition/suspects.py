"""Finds the attempt that brings down every node that makes it.

A crash loses all the attempts in flight, and says nothing of which one caused it. So each is counted, and one that two
crashes have lost is made again only in a trial: the partition journals that the trial begins, starts the attempt, and
starts no other suspect until it ends or its time is up. If it lives that long it simply goes on. If the node dies, the
next owner tries it first. After two such deaths in a row its run is parked.

An attempt may take a while to crash, so each further crash makes its trial longer. Suspects share that time, and very
many are tried in groups, which bounds how long the innocent wait. Only one that was tried alone is ever condemned.
"""

from collections import OrderedDict
from itertools import islice
from operator import attrgetter

from msgspec import Struct, structs

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address
from callboard.actors.runtime.protocol.partition_records import JournalRecord, PartitionState, Suspicion
from callboard.actors.runtime.protocol.records import Parking

_CRASHES_TO_SUSPECT = 2
_TRIALS_TO_CONDEMN = 2
_GROWTH = 4
_MOST_GROWTHS = 4
_MOST_TRIALS = 100
_ORDERS = attrgetter("orders")


def crashes_nodes(activity_type: str) -> Parking:
    return Parking(
        f"node after node has died or hung while running its activity {activity_type}; fix the activity, "
        "or mark it @activity(process=True) so that a crash fails only the attempt, and then retry the run",
        "other",
    )


def apply_suspicion(kept: dict[Address, Suspicion], address: Address, suspicion: Suspicion | None) -> None:
    """Each change is made at once, since later mail in the batch depends on it, and again when it is folded."""
    if suspicion is None:
        kept.pop(address, None)
    else:
        kept[address] = suspicion


class Trial(Struct, frozen=True):
    orders: list[StartAttempt]
    crashes: int
    seconds: float


class _Queue:
    def __init__(self) -> None:
        self.orders = OrderedDict[Address, StartAttempt]()
        self.longest = 0


class Suspects:
    def __init__(self, state: PartitionState, trial_sec: float) -> None:
        """With a `trial_sec` of 0 nothing is ever suspected."""
        self._kept = state.suspicions
        self._trial_sec = trial_sec
        self._queues = (_Queue(), _Queue())
        """Those that have failed a trial, and the rest."""
        self._on_trial: dict[Address, StartAttempt] = {}
        self.must_begin = self._must_end = False
        self.condemned: list[StartAttempt] = []

    @property
    def are_waiting(self) -> bool:
        return any(map(_ORDERS, self._queues))

    @property
    def is_trying(self) -> bool:
        return bool(self._on_trial)

    @property
    def has_work(self) -> bool:
        return self.must_begin or self._must_end or bool(self.condemned)

    def detains(self, record: JournalRecord, order: StartAttempt, *, after_crash: bool) -> bool:
        """Given an attempt that was lost and is ordered again. If so, it is not to be started now."""
        address = order.address
        if not self._trial_sec or not (after_crash or address in self._kept):
            return False
        suspicion = self._kept.get(address, Suspicion())
        was_alone = suspicion.phase == "tried_alone"
        if suspicion.phase == "free" and not after_crash:
            return False
        if after_crash and suspicion.phase != "detained":
            suspicion = Suspicion(suspicion.crashes + 1, suspicion.failed_trials + (suspicion.phase != "free"))
        if suspicion.crashes < _CRASHES_TO_SUSPECT:
            self._change(record, address, suspicion)
            return False
        self._change(record, address, structs.replace(suspicion, phase="detained"))
        if after_crash and was_alone and suspicion.failed_trials >= _TRIALS_TO_CONDEMN:
            self.condemned.append(order)
        else:
            queue = self._queues[not suspicion.failed_trials]
            queue.orders[address] = order
            queue.longest = max(queue.longest, len(queue.orders))
        return True

    def forget(self, record: JournalRecord, address: Address) -> None:
        if address in self._kept:
            self._change(record, address, None)
            self._on_trial.pop(address, None)
            for queue in self._queues:
                queue.orders.pop(address, None)
            self.condemned = [order for order in self.condemned if order.address != address]

    def of_run(self, run_id: str) -> list[Address]:
        return [address for address in self._kept if address.run == run_id]

    def next_trial(self) -> Trial | None:
        """It begins with the next turn."""
        if (queue := next((queue for queue in self._queues if queue.orders), None)) is None:
            return None
        size = -(-queue.longest // _MOST_TRIALS)
        self._on_trial = {address: queue.orders.pop(address) for address in list(islice(queue.orders, size))}
        self.must_begin = True
        crashes = max(self._kept[address].crashes for address in self._on_trial)
        shared_sec = self._trial_sec * _GROWTH ** min(crashes - _CRASHES_TO_SUSPECT, _MOST_GROWTHS)
        return Trial(list(self._on_trial.values()), crashes, shared_sec * size / queue.longest)

    def end_trial(self) -> None:
        """The node has survived it."""
        self._must_end = bool(self._on_trial)

    def turn(self, record: JournalRecord) -> list[StartAttempt]:
        """Gives the attempts to start once that record is stored."""
        on_trial, must_begin, must_end = self._on_trial, self.must_begin, self._must_end
        self.must_begin = self._must_end = False
        for address in on_trial:
            suspicion = self._kept[address]
            if must_end:
                self._change(record, address, Suspicion(suspicion.crashes))
            elif must_begin:
                phase = "tried_alone" if len(on_trial) == 1 else "tried_in_group"
                self._change(record, address, structs.replace(suspicion, phase=phase))
        if must_end:
            self._on_trial = {}
        return list(on_trial.values()) if must_begin else []

    def unstarted(self, run_id: str) -> list[Address]:
        waiting = [address for queue in self._queues for address in queue.orders]
        return [address for address in (*waiting, *(each.address for each in self.condemned)) if address.run == run_id]

    def _change(self, record: JournalRecord, address: Address, suspicion: Suspicion | None) -> None:
        record.suspicions[address] = suspicion
        apply_suspicion(self._kept, address, suspicion)
