"""Rewrites a store whose nodes have stopped as the first release would have left it."""

from msgspec import structs
from support.stored import directory_of

from callboard.actors.runtime.migration.runs import (
    DIRECTORY,
    OWN_KEY,
    PACKS,
    OldChunk,
    OldDirectoryPage,
    OldRecord,
    key_of,
)
from callboard.actors.runtime.protocol.filing import load_filed_run
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.partition_records import StoreFormat, load_partition_state
from callboard.actors.runtime.protocol.records import decode_record, serial_of
from callboard.actors.runtime.storage.packs import dump_pack
from callboard.actors.runtime.storage.run_directory import print_of
from callboard.actors.runtime.storage.run_log import RunLog
from callboard.bus.broker import Keyspace


def old(data):
    return b"\1" + data[1:]


async def downgrade(store, partitions):
    ends = {keyspace: await store.last_sequence(keyspace) + 1 for keyspace in (Keyspace.RUNS, Keyspace.LOG)}
    for partition in range(partitions):
        if saved := await store.read_last(Keyspace.META, f"partition.{partition}"):
            state = load_partition_state(saved.data)
            changes = await _write_runs(store, partition)
            page = OldDirectoryPage(state.position, changes, size=len(changes))
            await store.append(Keyspace.LEDGER, f"{DIRECTORY}.{partition}", old(dump(page)))
            await store.trim(Keyspace.LEDGER, f"places.{partition}", 1 << 62)
            state = structs.replace(state, directory_page=state.position, log_marks=[])
            await store.append(Keyspace.META, f"partition.{partition}", old(dump(state)))
    for keyspace, end in ends.items():
        await store.trim_all(keyspace, end)
    await store.append(Keyspace.META, "store", old(dump(StoreFormat(partitions))))


async def _write_runs(store, partition):
    (directory, packs), places = await directory_of(store, partition), {}
    for pack in directory.live_bytes:
        short = {}
        for run_id, part in (await packs.read(pack)).items():
            if (place := directory.get(print_of(run_id))) is None or place.pack != pack:
                continue
            filed = load_filed_run(part)
            fields = structs.asdict(decode_record(filed.record))
            assert (fields.pop("booking"), fields.pop("unstarted")) == (None, None), (
                "format 1 kept its limits otherwise"
            )
            record = OldRecord(**fields, first_entries=filed.entries)
            if filed.has_ended and not place.head:
                short[run_id] = old(dump(record))
                continue
            async for _, piece in RunLog(packs, run_id).forwards(place.head):
                if piece is not None:
                    chunk = old(dump(OldChunk(piece.previous, piece.entries)))
                    sequence = await store.append(Keyspace.LOG, key_of(run_id), chunk)
                    if serial_of(piece.entries[-1]) <= record.serial:
                        record = structs.replace(record, log_sequence=sequence)
            await store.append(Keyspace.RUNS, key_of(run_id), old(dump(record)))
            places[run_id] = OWN_KEY
        if short:
            places |= dict.fromkeys(
                short, await store.append(Keyspace.LOG, f"{PACKS}.{partition}", old(dump_pack(short)))
            )
    return {bytes.fromhex(key_of(run_id)[:20]): place for run_id, place in places.items()}
