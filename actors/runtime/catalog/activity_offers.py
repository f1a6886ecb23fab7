"""The activities that a store's nodes and workers offer, so that others can check and route calls to them."""

from collections.abc import Container
from contextlib import suppress
from functools import partial

from msgspec import json

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.bus.broker import Conflict, Damaged, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.program.activities import Activities, ActivityType, Terms

_BY_NODES = "offers.nodes"
_BY_WORKERS = "offers.workers"


class _Offered(Fact, frozen=True):
    fields: list[str] | None
    required: list[str]
    terms: Terms
    queue: str | None
    schema: bytes | None = None
    """None for Callboard's own types, which every client has."""

    @classmethod
    def of(cls, declared: ActivityType, queue: str | None, *, is_known: bool = False) -> "_Offered":
        fields = None if declared.fields is None else sorted(declared.fields)
        schema = json.encode(declared.schema()) if declared.schema and not is_known else None
        return cls(fields, sorted(declared.required), declared.terms({}), queue, schema)

    def declaration(self, name: str) -> ActivityType:
        fields, required = None if self.fields is None else frozenset(self.fields), frozenset(self.required)
        return ActivityType(
            name=name,
            fields=fields,
            required=required,
            terms=lambda _: self.terms,
            execute=None,
            queue=self.queue,
            schema=None if self.schema is None else partial(json.decode, self.schema),
        )


class _Offers(Fact, frozen=True):
    by_name: dict[str, _Offered]


_load_offers = loader(_Offers)


async def offer_as_node(store: Store, activities: Activities, known: Container[str]) -> None:
    """The schemas of the `known` types are left out."""
    offers = _Offers({name: _Offered.of(each, None, is_known=name in known) for name, each in activities.items()})
    await store.append(Keyspace.META, _BY_NODES, dump(offers))


async def offer_as_worker(store: Store, activities: Activities, queue: str) -> None:
    """They stay on offer when the worker is gone, so that calls wait for the next."""
    mine = {name: _Offered.of(declared, declared.queue or queue) for name, declared in activities.items()}
    while True:
        revision, known = await _stored(store, _BY_WORKERS)
        with suppress(Conflict):
            if known | mine != known:
                await store.append(Keyspace.META, _BY_WORKERS, dump(_Offers(known | mine)), after=revision)
            return


async def offered(store: Store) -> dict[str, ActivityType] | None:
    """Declarations only. None if no node has served this store."""
    by_nodes = await _read(store, _BY_NODES)
    return None if by_nodes is None else by_nodes | (await _read(store, _BY_WORKERS) or {})


async def add_workers_offers(store: Store, activities: dict[str, ActivityType]) -> None:
    """What a node has loaded itself stays as it is."""
    for name, declared in (await _read(store, _BY_WORKERS) or {}).items():
        if (own := activities.get(name)) is None or (own.execute is None and own.queue is not None):
            activities[name] = declared


async def _read(store: Store, key: str) -> dict[str, ActivityType] | None:
    _, known = await _stored(store, key)
    return {name: found.declaration(name) for name, found in known.items()} or None


async def _stored(store: Store, key: str) -> tuple[int, dict[str, _Offered]]:
    """With the key's revision. Damaged offers count as none, and are made again by whoever starts next."""
    revision = 0
    try:
        if (item := await store.read_last(Keyspace.META, key)) is not None:
            revision = item.sequence
            return revision, _load_offers(item.data).by_name
    except (Damaged, Unreadable) as error:
        store.report_damage(Keyspace.META, key, f"{error}; restart the workers, which offer their activities again")
        revision = error.sequence if isinstance(error, Damaged) else revision
    return revision, {}
