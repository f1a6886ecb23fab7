"""Works out a partition's directory from all its packs, when a page of the directory is lost."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from callboard.actors.runtime.protocol.filing import Place, load_filed_run, load_piece
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.records import Row, decode_record, serial_of
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.packs import pack_in
from callboard.actors.runtime.storage.reading import Readable
from callboard.actors.runtime.storage.run_directory import RunDirectory, print_of
from callboard.actors.runtime.storage.run_index import ENDED, LIVE, PACKED, index_pages, merge_rows
from callboard.bus.broker import Keyspace

_Part = TypeVar("_Part")


async def rebuild(directory: RunDirectory, pack_store: PackStore) -> None:
    store, partition = pack_store.store, pack_store.partition
    is_known = await _known_runs(store, partition)
    found: dict[str, tuple[int, Place]] = {}
    async for key, _, size, filed in _parts(store, Keyspace.RUNS, str(partition), load_filed_run):
        with suppress(Unreadable):
            record = decode_record(filed.record)
            serial = max([record.serial, *map(serial_of, filed.entries[-1:])])
            if (record.early or is_known(filed.run)) and (filed.run not in found or found[filed.run][0] <= serial):
                head = filed.log.head
                floor = (
                    filed.log.first if filed.has_ended else filed.replay_after + 1 if filed.replay_after < head else 0
                )
                found[filed.run] = serial, Place(int(key.rpartition(".")[2]), size, head, floor)
    async for _, page, _, piece in _parts(store, Keyspace.LOG, pack_store.log_key, load_piece):
        if piece.run in found and piece.entries:
            (serial, place), last_serial = found[piece.run], serial_of(piece.entries[-1])
            if last_serial > serial or (last_serial == serial and place.floor and page > place.head):
                found[piece.run] = last_serial, Place(place.pack, place.size, page, place.floor or page)
    for run_id, (_, place) in found.items():
        directory.set(print_of(run_id), place)


async def _known_runs(store: Readable, partition: int) -> Callable[[str], bool]:
    """A pack may still hold an old record of a run that has been forgotten, which must not come back."""
    damage: list[None] = []
    rows: dict[str, Row] = {}
    async for _, _, page in index_pages(store, f"{LIVE}.{partition}", on_damage=lambda: damage.append(None)):
        merge_rows(rows, page.rows)
    known = {row.id for row in rows.values() if not row.has_ended}
    for name in (ENDED, PACKED):
        async for _, _, page in index_pages(store, f"{name}.{partition}", on_damage=lambda: damage.append(None)):
            known.update(row.id for row in page.rows)
    return (lambda _: True) if damage else known.__contains__


async def _parts(
    store: Readable, keyspace: Keyspace, prefix: str, load: Callable[[bytes], _Part]
) -> AsyncIterator[tuple[str, int, int, _Part]]:
    """Each with its pack's key and sequence, and its size."""
    async for key, item in store.scan(keyspace, prefix, keeps_damaged=True):
        for part in (await pack_in(store, keyspace, key, item)).values():
            with suppress(Unreadable):
                yield key, item.sequence, len(part), load(part)
