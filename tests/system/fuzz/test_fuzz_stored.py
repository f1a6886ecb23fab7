"""Stored bytes that are spoiled, also under a right checksum, are called unreadable or park only their own run."""

import asyncio
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from msgspec import DecodeError, msgpack, structs
from support.rig import COUNTER, rig_in
from support.stored import Filed
from system.fuzz.mutation import fuzz, shown, spoil_bytes, spoil_tree
from system.fuzz.player import catalog_with, play
from system.fuzz.test_fuzz_documents import corpus
from system.fuzz.test_fuzz_expressions import VARIABLES

import callboard
from callboard.actors.behaviours.messages import Recovered
from callboard.actors.runtime.protocol import partition_records, records
from callboard.actors.runtime.protocol.filing import load_filed_run, load_piece
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import load_mail
from callboard.actors.runtime.run.actor_messages import Step
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.status import row_of
from callboard.bus.broker import Damaged, Item, Keyspace
from callboard.bus.store.frames import Pointer, frame, unframe
from callboard.spec.values import codec
from callboard.spec.values.storable import keep

LOADERS = {
    Keyspace.MAIL: load_mail,
    Keyspace.JOURNAL: partition_records.load_journal_record,
    Keyspace.RUNS: lambda part: records.decode_record(load_filed_run(part).record),
    Keyspace.LOG: lambda part: [*map(records.decode_entry, load_piece(part).entries)],
}


def spoiled(random, packed):
    if random.random() < 0.25:
        return spoil_bytes(random, packed)
    return msgpack.encode(spoil_tree(random, msgpack.decode(packed, ext_hook=lambda code, _: code)))


def spoiled_record(random, data):
    return data[:1] + spoiled(random, data[1:])


async def _use_a_run(rig):
    """Gives every item that this stores, by keyspace."""
    stored = {keyspace: [] for keyspace in LOADERS}

    async def note_mail_and_journal():
        for keyspace in (Keyspace.MAIL, Keyspace.JOURNAL):
            stored[keyspace] += [item.data for key in "01" for item in await rig.items(keyspace, key)]

    await rig.deploy("counter", COUNTER)
    for number in range(2):
        node = await rig.start_node()
        run = rig.board.run("hurt") if number else await rig.board.start("counter", id="hurt")
        await run.send("add", {"n": number}, event_id=str(number))
        await run.request("tell")
        await rig.board.emit("topic", "type", [1])
        await note_mail_and_journal()
        await node.stop()
    filed = await Filed.of(rig, "hurt")
    return stored | {Keyspace.RUNS: [filed.part], Keyspace.LOG: [await filed.last_piece()]}


def on_a_rig(use):
    async def main():
        with TemporaryDirectory() as folder:
            async with rig_in(Path(folder)) as rig:
                return await use(rig)

    return asyncio.run(main())


@cache
def samples():
    return on_a_rig(_use_a_run)


@fuzz(600)
def test_a_spoiled_record_is_unreadable_or_is_a_record(random):
    keyspace = random.choice(list(LOADERS))
    with suppress(Unreadable):
        assert msgpack.encode(LOADERS[keyspace](shown(spoiled_record(random, random.choice(samples()[keyspace])))))


@fuzz(300)
def test_a_spoiled_frame_never_passes_for_data(random):
    sound = frame(random.choice((Pointer("runs.any.1.ab.key", 7), random.choice(samples()[Keyspace.JOURNAL]))))
    if (data := shown(spoil_bytes(random, sound))) != sound:
        with pytest.raises(Damaged):
            unframe(Item(1, data, 0))


@fuzz(600)
def test_a_spoiled_value_is_undecodable_or_can_be_stored_again(random):
    sound = codec.encode(keep([VARIABLES, (2**70, range(3), "\ud800", frozenset({1}), VARIABLES["moment"].timetz())]))
    with suppress(DecodeError, UnicodeDecodeError):
        assert codec.encode(codec.decode(shown(spoil_bytes(random, sound))))


@fuzz(200)
def test_a_spoiled_snapshot_is_restored_or_parks_its_run_as_unreadable(random):
    text = random.choice([text for text, _ in corpus() if "trigger" not in text.partition("main")[0]])
    catalog = catalog_with(text, "fuzzed")
    for snapshot in list(play(random, catalog))[-1:]:
        about = records.About("fuzzed", None, 0)
        slot = Slot("run", catalog, records.RunRecord("run", 1, about, shown(spoiled(random, snapshot))))
        assert "internal error" not in str(slot.fault)
        if slot.is_running and slot.take(Step(Recovered(), 0, 2)) is None:
            assert msgpack.encode(row_of(slot))  # A checkpoint does this, where an error would stop more than the run.


@fuzz(12)
def test_a_node_goes_on_answering_after_spoiled_mail_or_a_spoiled_run(random):
    async def use(rig):
        stored, keyspace = await _use_a_run(rig), random.choice((Keyspace.MAIL, Keyspace.RUNS))
        filed = await Filed.of(rig, "hurt")
        if keyspace is Keyspace.RUNS and random.random() < 0.5:
            snapshot = shown(spoiled(random, filed.record.snapshot))
            await filed.replace_record(structs.replace(filed.record, snapshot=snapshot))
        elif keyspace is Keyspace.RUNS:
            await filed.replace_part(shown(spoiled_record(random, filed.part)))
        else:
            fresh = msgpack.decode(random.choice(stored[keyspace])[1:])
            fresh[0] = "stranger"  # From a known sender, it would be taken for a repeat.
            mail = shown(spoiled_record(random, b"\1" + msgpack.encode(fresh)))
            for partition in "01":
                await rig.store.append(keyspace, partition, mail)
        node = await rig.start_node()

        async def carry_on():
            hurt = rig.board.run("hurt")
            for call in (lambda: hurt.send("add", 9), lambda: hurt.status(variables=True), hurt.terminate):
                with suppress(callboard.Refused, callboard.WorkflowError):
                    await call()
            for number in range(4):
                assert await (await rig.board.start("counter", id=f"neighbour-{number}")).request("tell") == []
            await node.stop()

        carrying_on = asyncio.create_task(carry_on())
        await asyncio.wait([carrying_on, node.node.failed], return_when=asyncio.FIRST_COMPLETED)
        if node.node.failed.done():
            carrying_on.cancel()
            raise node.node.failed.result()
        await carrying_on

    on_a_rig(use)
