"""The record that says what a store is: its format, its number of partitions, and whether it may run."""

from callboard.actors.runtime.protocol.formats import FORMAT, Unreadable, dump, format_of
from callboard.actors.runtime.protocol.partition_records import StoreFormat, load_store_format
from callboard.actors.runtime.protocol.settings import DEFAULT_PARTITIONS
from callboard.actors.runtime.storage.journal import StoreDamaged
from callboard.bus.broker import Conflict, Damaged, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused

STORE_KEY = "store"


class Unmigrated(Refused):
    def __init__(self, found: StoreFormat, revision: int) -> None:
        how = "is in an earlier release's format" if found.migration is None else "has not finished its upgrade"
        super().__init__(f"the store {how}; `callboard serve` upgrades it to format {FORMAT}")
        self.found = found
        self.revision = revision


async def is_made(store: Store) -> bool:
    try:
        return await store.read_last(Keyspace.META, STORE_KEY) is not None
    except Damaged:
        return True


async def read_store_format(store: Store, partitions_if_new: int = DEFAULT_PARTITIONS) -> StoreFormat:
    """It finishes the making of a new store, so whoever only looks has to ask `is_made` first."""
    while True:
        try:
            item = await store.read_last(Keyspace.META, STORE_KEY)
            if item is None:
                await store.provision_partitions(partitions_if_new)  # First, so that whoever reads this finds them.
                await store.append(Keyspace.META, STORE_KEY, dump(StoreFormat(partitions_if_new)), after=0)
            elif format_of(item.data) > FORMAT:
                raise Refused(f"the store is in format {item.data[0]}, which needs a newer release of Callboard")
            elif (found := load_store_format(item.data)).is_being_restored:
                raise Refused("a restore into this store has not finished; wait for it, or run it again")
            elif format_of(item.data) < FORMAT or found.migration is not None:
                raise Unmigrated(found, item.sequence)
            else:
                return found
        except Conflict:
            continue
        except (Damaged, Unreadable) as error:
            raise StoreDamaged(f"the store's format cannot be read: {error}") from None
