"""Attempts that are not with the partition's owner: in a named queue, with a worker, or with an earlier owner.

A holder is a node or a worker in one tenure, `<member>.<number>`. A worker gets an attempt only through a committed
claim, and an earlier owner mails what it still has. So an attempt in flight is remote, with the owner, or lost.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address
from callboard.actors.runtime.protocol.partition_records import JournalRecord, PartitionState, Placement


def member_of(holder: str) -> str:
    return holder.partition(".")[0]


class RemoteAttempts:
    """Each change is made at once, since later mail in the batch depends on it, and is journaled too."""

    def __init__(self, state: PartitionState) -> None:
        self._kept = state.placements
        self.by_run: dict[str, dict[Address, None]] = {}
        self.by_holder: dict[str, dict[Address, None]] = {}
        self._waiting: dict[tuple[str, str], OrderedDict[Address, StartAttempt]] = {}
        """By queue and activity, since a queue's workers need not all have the same ones."""
        for address, placement in self._kept.items():
            self._index(address, placement)

    @property
    def queues(self) -> dict[str, int]:
        """How many attempts wait in each."""
        lengths: dict[str, int] = {}
        for (queue, _), orders in self._waiting.items():
            lengths[queue] = lengths.get(queue, 0) + len(orders)
        return lengths

    def get(self, address: Address) -> Placement | None:
        return self._kept.get(address)

    def apply(self, address: Address, placement: Placement | None) -> None:
        old = self._kept.get(address)
        if old is placement:
            return
        if old is not None:
            del self._kept[address]
            self._unindex(address, old)
        if placement is not None:
            self._kept[address] = placement
            self._index(address, placement)

    def change(self, record: JournalRecord, address: Address, placement: Placement | None) -> None:
        if placement is not None or address in self._kept:
            record.placements[address] = placement
            self.apply(address, placement)

    def oldest_waiting(self, queue: str, activity_types: Collection[str], most: int) -> Iterator[StartAttempt]:
        """Each activity gets an even part. The one that was served first goes last the next time."""
        keys = [key for key in self._waiting if key[0] == queue and key[1] in activity_types]
        if keys:
            self._waiting[keys[0]] = self._waiting.pop(keys[0])
        for left, key in zip(range(len(keys), 0, -1), keys, strict=True):
            orders = list(islice(self._waiting[key].values(), -(-most // left)))
            most -= len(orders)
            yield from orders

    def _index(self, address: Address, placement: Placement) -> None:
        self.by_run.setdefault(address.run, {})[address] = None
        if placement.order is None:
            self.by_holder.setdefault(placement.place, {})[address] = None
        else:
            self._waiting.setdefault((placement.place, placement.order.activity_type), OrderedDict())[address] = (
                placement.order
            )

    def _unindex(self, address: Address, placement: Placement) -> None:
        _remove(self.by_run, address.run, address)
        if placement.order is None:
            _remove(self.by_holder, placement.place, address)
        else:
            _remove(self._waiting, (placement.place, placement.order.activity_type), address)


def _remove(groups: dict[Any, Any], key: object, address: Address) -> None:
    del groups[key][address]
    if not groups[key]:
        del groups[key]
