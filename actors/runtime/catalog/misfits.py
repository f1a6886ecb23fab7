"""What nodes have found out about whether their code fits the runs that are live."""

from contextlib import suppress

from callboard.actors.behaviours.messages import Fact
from callboard.actors.runtime.protocol.formats import Unreadable, dump, loader
from callboard.bus.broker import Conflict, Damaged, Keyspace
from callboard.bus.store.store import Store

MOST_IDS = 100

_KEY = "checks"


class Misfits(Fact, frozen=True):
    """The runs of one workflow that one node's code would park."""

    node: str
    """In words."""
    count: int
    ids: frozenset[str]
    """The first few."""
    example: str
    """One of them, with its reason."""

    def warning_for(self, run_id: str) -> str | None:
        advice = "`callboard replay ID FILE.py` says"
        if run_id in self.ids:
            return f"the code of {self.node} does not fit it, and would park it; {advice} why"
        if self.count > len(self.ids):
            return f"the code of {self.node} does not fit {self.count:,} runs of its workflow; {advice} if it is one"
        return None


class Check(Fact, frozen=True):
    """The last one that was begun for a workflow."""

    fingerprint: str
    has_passed: bool = False
    """If so, that code need not be checked again."""
    unfinished: int = 0
    """How many in a row have been begun for that code, and not ended."""


class _Checks(Fact, frozen=True):
    by_workflow: dict[tuple[str, str], Check]


_load_checks = loader(_Checks)


async def stored_checks(store: Store) -> dict[tuple[str, str], Check]:
    return (await _stored(store))[1]


async def store_checks(store: Store, checks: dict[tuple[str, str], Check]) -> None:
    while True:
        revision, known = await _stored(store)
        with suppress(Conflict):
            await store.append(Keyspace.META, _KEY, dump(_Checks(known | checks)), after=revision)
            return


async def _stored(store: Store) -> tuple[int, dict[tuple[str, str], Check]]:
    """With the key's revision. If it is damaged, all code is checked once more."""
    try:
        item = await store.read_last(Keyspace.META, _KEY)
    except Damaged as damage:
        return damage.sequence, {}
    if item is None:
        return 0, {}
    with suppress(Unreadable):
        return item.sequence, _load_checks(item.data).by_workflow
    return item.sequence, {}
