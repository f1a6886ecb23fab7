"""In format 1 all namespaces had the same secrets, state, tables and documents. Those that existed then still do."""

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.bus.store.shared_namespaces import write_shared_namespaces
from callboard.bus.store.store import Store


async def keep_namespaces_shared(store: Store) -> None:
    """Copies would not do, since runs of two namespaces may pass values to each other that way."""
    await (catalog := Catalog(store, {})).refresh()
    if catalog.namespaces:
        await write_shared_namespaces(store, catalog.namespaces)
