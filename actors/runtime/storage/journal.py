"""A partition's journal and saved state in the store. The conditional append is the only lock there is."""

from contextlib import suppress
from typing import NamedTuple

from callboard.actors.runtime.partition.fold import Fold
from callboard.actors.runtime.protocol.formats import FORMAT, Unreadable, dump, format_of
from callboard.actors.runtime.protocol.partition_records import (
    JournalRecord,
    PartitionState,
    load_journal_record,
    load_partition_state,
)
from callboard.bus.broker import Conflict, Damaged, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import CallboardError


class Deposed(CallboardError):
    """Another node has taken the partition. Whatever this one holds of it is out of date."""


class StoreDamaged(CallboardError):
    """Going on would lose or repeat something that was acknowledged."""


class Recovery(NamedTuple):
    journal: "Journal"
    fold: Fold


class Journal:
    def __init__(self, store: Store, partition: int, sequence: int = 0, state_revision: int = 0) -> None:
        self.sequence = sequence
        """Of its last record."""
        self.bytes_since_checkpoint = 0
        self.state_format = FORMAT
        """Of the saved state, when that was read."""
        self._store = store
        self._key = str(partition)
        self._state_revision = state_revision

    @classmethod
    async def take_over(cls, store: Store, partition: int, owner: str) -> Recovery:
        while True:
            journal, fold = await cls.read(store, partition)
            state = fold.state
            record = JournalRecord(state.position + 1, owner, state.mail_cursor)
            try:
                # Only a write that the fence lets through proves that what was read was the end.
                await journal.append(record)
            except Deposed:
                continue
            fold.apply(record)
            if await journal._fence_checkpoints():
                return Recovery(journal, fold)

    @classmethod
    async def read(cls, store: Store, partition: int) -> Recovery:
        """As it stands, without taking it from its owner."""
        while True:
            try:
                if (recovery := await cls._read(store, partition)) is not None:
                    return recovery
            except (Damaged, Unreadable) as error:
                raise StoreDamaged(f"partition {partition} cannot be read: {error}") from None

    async def append(self, record: JournalRecord) -> None:
        data = dump(record)
        try:
            self.sequence = await self._store.append(Keyspace.JOURNAL, self._key, data, after=self.sequence)
        except Conflict:
            raise self._deposed() from None
        self.bytes_since_checkpoint += len(data)

    async def confirm(self) -> None:
        """Raises Deposed. For an owner that has had nothing to append."""
        if await self._store.read_next(Keyspace.JOURNAL, self._key, self.sequence) is not None:
            raise self._deposed()

    async def confirm_checkpoints(self) -> None:
        """Raises Deposed. For a checkpoint, which cannot tell whether a record is on its way."""
        if await self._saved_revision() != self._state_revision:
            raise self._deposed()

    async def confirm_owner(self, owner: str) -> None:
        """Raises Deposed. For a reader, which cannot tell whether a record or a checkpoint is on its way."""
        with suppress(Damaged, Unreadable):
            last = await self._store.read_last(Keyspace.JOURNAL, self._key)
            if last is not None and last.sequence > self.sequence and load_journal_record(last.data).owner != owner:
                raise self._deposed()

    async def has_moved(self) -> bool:
        """Whether its owner has committed or checkpointed since this was read."""
        following = await self._store.read_next(Keyspace.JOURNAL, self._key, self.sequence)
        return following is not None or await self._saved_revision() != self._state_revision

    async def save_state(self, encoded: bytes) -> None:
        try:
            self._state_revision = await self._store.append(
                Keyspace.META, f"partition.{self._key}", encoded, after=self._state_revision
            )
        except Conflict:
            raise self._deposed() from None

    async def trim(self, journal_sequence: int, mail_cursor: int) -> None:
        """The journal's newest record always stays: an empty subject would let a stalled first owner back in.
        So does the mail last applied, since an empty stream can lose count in a crash."""
        await self._store.trim_when_safe(Keyspace.JOURNAL, self._key, journal_sequence)
        await self._store.trim(Keyspace.MAIL, self._key, mail_cursor)

    def _deposed(self) -> Deposed:
        return Deposed(f"another node has taken over partition {self._key}")

    async def _saved_revision(self) -> int:
        saved = await self._store.read_last(Keyspace.META, f"partition.{self._key}")
        return 0 if saved is None else saved.sequence

    async def _fence_checkpoints(self) -> bool:
        """Write the saved state back as it is. After that, the last owner can finish no checkpoint, and so trims
        nothing that this one still counts on."""
        item = await self._store.read_last(Keyspace.META, f"partition.{self._key}")
        if (0 if item is None else item.sequence) != self._state_revision:
            return False
        try:
            await self.save_state(dump(PartitionState()) if item is None else item.data)
        except Deposed:
            return False
        return True

    @classmethod
    async def _read(cls, store: Store, partition: int) -> Recovery | None:
        """None if a checkpoint trimmed the journal meanwhile."""
        state_key = f"partition.{partition}"
        saved = await store.read_last(Keyspace.META, state_key)
        state = PartitionState() if saved is None else load_partition_state(saved.data)
        journal, fold = (
            cls(store, partition, state.journal_sequence, 0 if saved is None else saved.sequence),
            Fold(state),
        )
        journal.state_format = FORMAT if saved is None else format_of(saved.data)
        try:
            await journal._read_records(fold)
        except (Damaged, StoreDamaged):
            if await store.read_last(Keyspace.META, state_key) != saved:
                return None
            raise
        return Recovery(journal, fold)

    async def _read_records(self, fold: Fold) -> None:
        store, state = self._store, fold.state
        while (item := await store.read_next(Keyspace.JOURNAL, self._key, self.sequence)) is not None:
            record = load_journal_record(item.data)
            if record.position != state.position + 1:
                raise StoreDamaged(f"the journal of partition {self._key} has a gap after record {state.position}")
            fold.apply(record)
            self.sequence = item.sequence
            self.bytes_since_checkpoint += len(item.data)
        if self.sequence and await store.read_last(Keyspace.JOURNAL, self._key) is None:
            raise StoreDamaged(f"the journal of partition {self._key} is gone")
