"""Whether a store fits an account's limits, and each stream's `max_bytes` where the account requires one."""

from collections.abc import Mapping

from msgspec import Struct

from callboard.bus.broker import Keyspace
from callboard.bus.nats.account import Allowance
from callboard.bus.nats.streams import Stream, events_stream, keyspace_stream, object_stream, partition_stream
from callboard.bus.store.late_trims import ENOUGH_BYTES

MIB = 1024 * 1024

_SHARE_TAKEN = 0.9
"""Of what is unreserved. The rest is for the user's own streams, and for raising one of ours."""
_LEAST_BYTES = 2 * MIB
"""Two of the largest items: a stream's newest always stays."""
_LEAST_JOURNAL_BYTES = 5 * MIB
_OVERSHOOT_BYTES = 3 * MIB
"""Three of the largest records: the newest, which is never trimmed, and one past the bound in each of two backlogs."""
_CHECKPOINTS_IN_A_JOURNAL = 10
"""Commits go on until the next checkpoint is four times overdue, and the one being written may have been as late."""
_WEIGHTS = {
    Keyspace.LOG: 18,
    Keyspace.RUNS: 24,
    Keyspace.LEDGER: 8,
    Keyspace.JOURNAL: 8,
    Keyspace.MAIL: 5,
    Keyspace.RECORDS: 5,
    Keyspace.STATE: 5,
    Keyspace.META: 2,
    Keyspace.MEMBERS: 0.2,
}
"""That of a split keyspace is for all its partitions together."""
_OBJECTS_WEIGHT, _EVENTS_WEIGHT = 17, 8


class Need(Struct, frozen=True):
    stream: Stream
    least_bytes: int
    weight: float


class Existing(Struct, frozen=True):
    """One of the store's streams."""

    replicas: int
    max_bytes: int


def needs_of(prefix: str, partitions: int, replicas: int) -> list[Need]:
    """Every stream of a store."""
    needs = [
        Need(keyspace_stream(prefix, keyspace), _LEAST_BYTES, _WEIGHTS[keyspace])
        for keyspace in Keyspace
        if not keyspace.is_split
    ]
    needs += [
        Need(object_stream(prefix), _LEAST_BYTES, _OBJECTS_WEIGHT),
        Need(events_stream(prefix), _LEAST_BYTES, _EVENTS_WEIGHT),
    ]
    least = {Keyspace.MAIL: _LEAST_BYTES, Keyspace.JOURNAL: least_journal_bytes(replicas)}
    return needs + [
        Need(partition_stream(prefix, keyspace, partition), least_bytes, _WEIGHTS[keyspace] / partitions)
        for partition in range(partitions)
        for keyspace, least_bytes in least.items()
    ]


def least_journal_bytes(replicas: int) -> int:
    """A journal that is full cannot take the commit that its next checkpoint waits for, and so is never trimmed."""
    return _LEAST_JOURNAL_BYTES + _bytes_trimmed_late(replicas)


def checkpoint_bytes(journal_max_bytes: int, replicas: int) -> int:
    """After how many bytes a checkpoint has to be due, so that such a journal does not fill up."""
    usable = max(journal_max_bytes - _bytes_trimmed_late(replicas), _LEAST_JOURNAL_BYTES)
    return (usable - _OVERSHOOT_BYTES) // _CHECKPOINTS_IN_A_JOURNAL


def _bytes_trimmed_late(replicas: int) -> int:
    """Those of the owner, and those that the one before it left."""
    return 0 if replicas == 1 else 2 * ENOUGH_BYTES


class Misfit(Struct, frozen=True):
    detail: str
    advice: str


class Quota(Struct, frozen=True):
    """An account as one store finds it."""

    prefix: str
    allowance: Allowance
    existing: Mapping[str, Existing]
    free_bytes: int | None
    """What others' streams leave of the total. None if there is no total, or if `max_bytes` is not required."""

    def missing(self, partitions: int) -> list[Need]:
        needs = needs_of(self.prefix, partitions, self.allowance.replicas)
        return [need for need in needs if need.stream.name not in self.existing]

    def misfit(self, partitions: int) -> Misfit | None:
        """Why the store cannot be made, or completed, with that many partitions."""
        lack = self._lack(partitions)
        return Misfit(lack, self._advice(partitions)) if lack else None

    def sizes(self, needs: list[Need], total_bytes: int) -> dict[str, int]:
        """Each gets its least, and its share of the rest."""
        spare = max(total_bytes - sum(need.least_bytes for need in needs), 0)
        weights, most = sum(need.weight for need in needs), self.allowance.limits.storage_max_stream_bytes
        sizes = {need.stream.name: need.least_bytes + int(spare * need.weight / weights) for need in needs}
        return {name: min(size, most) for name, size in sizes.items()} if most > 0 else sizes

    @property
    def bytes_to_share(self) -> int | None:
        """Among the missing streams. Nodes that make a store at the same time come to the same sizes by it."""
        return None if self.free_bytes is None else int(self.free_bytes * _SHARE_TAKEN) - self.reserved_bytes

    @property
    def reserved_bytes(self) -> int:
        return sum(max(stream.max_bytes, 0) for stream in self.existing.values())

    def _lack(self, partitions: int) -> str | None:
        return (
            self._lack_of_streams(partitions)
            or self._lack_of_stream_bytes(partitions)
            or self._lack_of_bytes(partitions)
        )

    def _lack_of_streams(self, partitions: int) -> str | None:
        allowance, most = self.allowance, self.allowance.limits.max_streams
        # A stream that gains replicas moves to another tier.
        counted = sum(not allowance.is_tier or own.replicas == allowance.replicas for own in self.existing.values())
        needed = len(self.existing) + len(self.missing(partitions))
        others = max(allowance.streams - counted, 0)
        if most <= 0 or needed == counted or others + needed <= most:
            return None
        in_use = f", of which {others} {'is' if others == 1 else 'are'} in other use" if others else ""
        return f"{_store_with(partitions)} needs {needed} streams, and the NATS account allows {most}{in_use}"

    def _lack_of_stream_bytes(self, partitions: int) -> str | None:
        limits = self.allowance.limits
        needed = max((need.least_bytes for need in self.missing(partitions)), default=0)
        if not (limits.max_bytes_required and 0 < limits.storage_max_stream_bytes < needed):
            return None
        allowed = in_mib(limits.storage_max_stream_bytes)
        return f"a stream of the store needs {in_mib(needed)}, and the NATS account allows {allowed} for each"

    def _lack_of_bytes(self, partitions: int) -> str | None:
        allowance, missing = self.allowance, self.missing(partitions)
        needed = self.reserved_bytes + sum(need.least_bytes for need in missing)
        grows = missing or any(own.replicas < allowance.replicas for own in self.existing.values())
        if self.free_bytes is None or not grows or needed <= self.free_bytes:
            return None
        copies = 1 if allowance.is_tier else allowance.replicas
        free = in_mib(max(self.free_bytes, 0) * copies)
        return f"{_store_with(partitions)} needs {in_mib(needed * copies)}, and the NATS account has {free} for it"

    def _advice(self, partitions: int) -> str:
        is_new = len(self.missing(partitions)) - len(self.missing(0)) == 2 * partitions
        for fewer in range(partitions - 1, 0, -1) if is_new else ():
            if not self._lack(fewer):
                return (
                    f"raise the account's limit, or make the store with --partitions {fewer}, in `serve` or `restore`"
                )
        return "raise the account's limit" + (", since even --partitions 1 would not fit" if is_new else "")


def in_mib(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"


def _store_with(partitions: int) -> str:
    return f"a store with {partitions} partition{'' if partitions == 1 else 's'}"
