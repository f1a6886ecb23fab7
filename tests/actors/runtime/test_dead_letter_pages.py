"""Dead letters lie many to a page, and each is still filed, resent and purged exactly once."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from support.rig import COUNTER, rig_in, until

from callboard.actors.behaviours.messages import Event
from callboard.actors.runtime.backup.backup import Backup
from callboard.actors.runtime.backup.backup_file import BackupFile
from callboard.actors.runtime.backup.restore import Restore
from callboard.actors.runtime.migration.dead_letters import migrate_dead_letters
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.partition_records import DeadLetter
from callboard.actors.runtime.storage import dead_letters
from callboard.actors.runtime.storage.dead_letters import DeadLetterStore
from callboard.actors.runtime.storage.journal import Journal
from callboard.bus.broker import Keyspace
from callboard.spec.errors import Refused
from callboard.spec.values import codec

TO_COUNTER = "metadata: {triggers: [{topic: default, action: start_or_deliver, workflow_id: c}]}"


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(dead_letters, "_PAGE_BYTES", 600)


def made(numbers, partition=0):
    return [
        DeadLetter(f"{partition}-{n // 3}-{n % 3}", n, "lost", None, Event("t", "e", *secret(n), "id", None, 0))
        for n in numbers
    ]


def secret(number):
    return codec.encode(f"secret {number}"), codec.encode({})


def ids(letters):
    return [letter.id for letter in letters]


async def listed(rig):
    return (await rig.board.dead_letters.page(limit=1000))[0]


def stored(rig):
    return [item.data for items in rig.broker._keyspaces[Keyspace.STATE].items.values() for item in items]


async def unfiled(rig):
    journals = [await Journal.read(rig.store, index) for index in range(rig.partitions)]
    return [letter for journal in journals for letter in journal.fold.dead_letters]


async def lose_events(rig, count):
    """They stay in the journal."""
    node = await rig.start_node()
    for number in range(count):
        await rig.board.emit("default", "add", number)

    async def are_lost():
        return len(await unfiled(rig)) == count

    await until(are_lost)
    return node


async def test_a_flood_takes_a_write_for_each_page(rig, monkeypatch):
    monkeypatch.undo()
    await DeadLetterStore(rig.store).file(made(range(5000)))

    assert await rig.store.last_sequence(Keyspace.STATE) < 5
    assert await rig.board.dead_letters.count() == 5000
    assert await rig.board.dead_letters.count(most=100) == 100


async def test_a_trickle_shares_pages_too(rig):
    pages = DeadLetterStore(rig.store)
    for letter in made(range(60)):
        await pages.file([letter])

    assert len(stored(rig)) < 10
    assert ids(await listed(rig)) == ids(made(range(60)))


@pytest.mark.parametrize("ends", [(5, 40, 60), (60, 40, 5), (30, 30, 60)])
async def test_owners_that_file_the_same_letters_in_other_batches_make_no_duplicates(rig, ends):
    await asyncio.gather(*(DeadLetterStore(rig.store).file(made(range(end))) for end in ends))

    assert ids(await listed(rig)) == ids(made(range(60)))


@pytest.mark.parametrize("kept", [0, 1])
async def test_a_deposed_owner_does_not_bring_purged_letters_back(rig, kept):
    deposed = DeadLetterStore(rig.store)
    await deposed.file(letters := made(range(15)))
    while deposed._newest[0].contents.filed_bytes < 600:  # So that its next write is that of a new page.
        await deposed.file(letters := made(range(len(letters) + 1)))
    await DeadLetterStore(rig.store).file(made(range(60)))
    await rig.start_node()
    await rig.board.dead_letters.purge(ids(made(range(kept, 60))))

    await deposed.file(made(range(len(letters), 50)))

    assert ids(await listed(rig)) == ids(made(range(kept)))
    assert b"".join(stored(rig)).count(b"secret") == kept


async def test_two_who_purge_at_once_delete_each_letter_once_and_leave_next_to_nothing(rig):
    await DeadLetterStore(rig.store).file(made(range(200)))
    await rig.start_node()

    assert sum(await asyncio.gather(rig.board.dead_letters.purge(), rig.board.dead_letters.purge())) == 200
    assert sum(map(len, stored(rig))) < 100


async def test_pages_give_all_partitions_letters_oldest_first_while_some_are_purged(rig):
    letters = sorted([*made(range(0, 60, 2), 0), *made(range(1, 60, 2), 1)], key=lambda letter: letter.at_us)
    await DeadLetterStore(rig.store).file(letters)
    await rig.start_node()

    shown, after = [], ""
    while after is not None:
        page, after = await rig.board.dead_letters.page(after=after, limit=7)
        shown += page
        await rig.board.dead_letters.purge(ids(page[3:]))

    assert ids(shown) == ids(letters)
    with pytest.raises(Refused, match="does not mark a page"):
        await rig.board.dead_letters.page(after="7")


async def test_two_who_resend_at_once_send_each_letter_once_even_if_it_is_lost_again(rig):
    await lose_events(rig, 30)
    board = rig.board
    old = ids([letter async for letter in board.dead_letters])

    one, other = await asyncio.gather(board.dead_letters.resend(old), board.dead_letters.resend(old))

    assert sorted([*one, *other]) == sorted(old)
    assert [letter.event["data"] async for letter in board.dead_letters] == list(range(30))


async def test_the_claim_of_an_operator_who_is_gone_runs_out(rig, monkeypatch):
    monkeypatch.setattr(dead_letters, "_CLAIM_SEC", 0.05)
    await lose_events(rig, 30)
    await rig.board.dead_letters.count(fresh=True)
    pages = DeadLetterStore(rig.store)
    await pages.claim((await pages.chains())[0][1])
    await rig.deploy("counter", COUNTER, TO_COUNTER)

    assert len(await rig.board.dead_letters.resend()) == 30
    assert await rig.board.run("c").request("tell") == list(range(30))


@pytest.mark.parametrize("partitions", [1, 3])
async def test_a_backup_from_the_middle_of_a_checkpoint_holds_each_letter_once(rig, tmp_path, partitions):
    await rig.deploy("counter", COUNTER, "metadata: {triggers: [{topic: default, action: deliver, hold_sec: 0, "
        """workflow_id: 'c{{ event["data"] }}'}]}""")  # fmt: skip
    await (await lose_events(rig, 30)).crash()
    letters = await unfiled(rig)
    await DeadLetterStore(rig.store).file(letters[:-5])

    async with rig_in(tmp_path) as other:
        other.partitions = partitions
        await other.connect()
        with closing(sqlite3.connect(":memory:")) as database:
            file = BackupFile.new(database)
            await Restore(other.store, file, await Backup(rig.store, file).take(5), partitions).run(is_paused=False)
        await other.start_node()
        await other.board.catalog.refresh()
        await asyncio.gather(*(other.board.emit("default", "add", number) for number in range(30, 40)))

        assert sorted([letter.event["data"] async for letter in other.board.dead_letters]) == list(range(40))


@pytest.mark.parametrize("turns", [3, 20, 40, 60, 10_000])
async def test_letters_under_keys_of_their_own_move_to_pages_however_that_is_cut_short(rig, turns):
    await (await lose_events(rig, 20)).crash()
    older, latest = made(range(30), 5), await unfiled(rig)
    for letter in [*older, *latest[:4], latest[5]]:  # The last checkpoint was cut short.
        await rig.store.append(Keyspace.LEDGER, f"dead.{letter.id}", b"\1" + dump(letter)[1:])

    first_try = asyncio.create_task(migrate_dead_letters(rig.store, latest))
    for _ in range(turns):
        await asyncio.sleep(0)
    first_try.cancel()
    await migrate_dead_letters(rig.store, latest)
    await rig.start_node()

    assert ids([letter async for letter in rig.board.dead_letters]) == ids([*older, *latest])
    assert not await rig.items(Keyspace.LEDGER, "dead")
