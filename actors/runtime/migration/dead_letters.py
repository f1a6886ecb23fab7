"""Moves the dead letters of format 1, each under a key of its own in the ledger, into pages."""

import asyncio
from collections.abc import Iterable

from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.partition_records import DeadLetter, load_dead_letter
from callboard.actors.runtime.storage.dead_letters import DeadLetterStore
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

_OLD_PREFIX = "dead"
_TRIMS_AT_ONCE = 16


async def migrate_dead_letters(store: Store, in_journals: Iterable[DeadLetter]) -> None:
    """Call before any node files a letter in a page. It may be cut short at any point, and run again."""
    letters: list[DeadLetter] = []
    sequences: dict[str, int] = {}
    async for key, item in store.scan(Keyspace.LEDGER, _OLD_PREFIX, keeps_damaged=True):
        sequences[key] = item.sequence
        try:
            letters.append(load_dead_letter(item.data))
        except Unreadable as damage:
            store.report_damage(Keyspace.LEDGER, key, damage)
    # A checkpoint that was cut short may have filed a letter and not the one before it, and pages can have no gaps.
    letters += in_journals
    await DeadLetterStore(store).file(letters)
    old = iter(sequences.items())

    async def trim_some() -> None:
        for key, sequence in old:
            await store.trim(Keyspace.LEDGER, key, sequence + 1)

    await asyncio.gather(*(trim_some() for _ in range(_TRIMS_AT_ONCE)))
