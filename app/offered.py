"""The activities that a store's node offers, so that a deployment from elsewhere can be checked against them."""

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.formats import dump, loader
from callboard.bus.broker import Shelf
from callboard.bus.store import Store
from callboard.spec.activities import Activities, ActivityType, Terms

_KEY = "activities"


class _Offer(Fact, frozen=True):
    fields_and_required: dict[str, tuple[frozenset[str] | None, frozenset[str]]]


_load_offer = loader(_Offer)


async def offer(store: Store, activities: Activities) -> None:
    described = {name: (declared.fields, declared.required) for name, declared in activities.items()}
    await store.append(Shelf.META, _KEY, dump(_Offer(described)))


async def offered(store: Store) -> dict[str, ActivityType] | None:
    """Declarations only. None if no node has served this store."""
    item = await store.read_last(Shelf.META, _KEY)
    if item is None:
        return None
    return {
        name: ActivityType(name=name, fields=fields, required=required, terms=lambda _: Terms(), execute=None)
        for name, (fields, required) in _load_offer(item.data).fields_and_required.items()
    }
