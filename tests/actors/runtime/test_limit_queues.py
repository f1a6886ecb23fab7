"""A trigger's `limit` queue, when it is too long for one run's state."""

import asyncio

import pytest
from support.format_1 import downgrade
from support.rig import EAGER, NEVER, until
from support.stored import Filed

from callboard.actors.behaviours import gate
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.run import slot, state_size
from callboard.actors.runtime.storage.run_index import LIVE, index_pages
from callboard.spec.limits import Limit

TRIGGER = """metadata: {triggers: [{topic: jobs, workflow_id: 'job-{{ event["data"]["n"] }}', limit: {running: 1}}]}"""
JOB = """
    input: {n: 0, text: ''}
    main:
      tasks:
        - {skip_if: '{{ n > 0 }}', wait_for: {event: {event_type: go}}}
        - activity: {type: note, input: {what: '{{ n }}'}}
"""
JOBS, TEXT = 40, "x" * 10_000


@pytest.fixture(autouse=True)
def small_states(monkeypatch):
    """The queue's inputs are four times as much as a run's state may hold."""
    monkeypatch.setattr(state_size, "STATE_SIZE", Limit(100_000, "bytes", "CALLBOARD_MAX_STATE_BYTES"))
    monkeypatch.setattr("callboard.actors.runtime.run.run_actor.STATE_SIZE", state_size.STATE_SIZE)
    monkeypatch.setattr(gate, "_PAGE_BYTES", 25_000)


async def queue_jobs(rig, numbers=range(JOBS)):
    await asyncio.gather(*(rig.board.emit("jobs", "due", {"n": n, "text": TEXT}) for n in numbers))
    await rig.board.list()


async def queue_ids(rig):
    """The gate's, and then its pages', oldest first."""
    await rig.board.list()
    ids = {row.id async for _, _, page in index_pages(rig.store, LIVE) for row in page.rows}
    return sorted((found for found in ids if found.startswith("limit:")), key=lambda found: (len(found), found))


async def finish(rig, expected):
    await rig.board.run("job-0").send("go")
    await until(lambda: len(rig.calls) >= len(expected))
    assert list(rig.calls.items()) == [(n, 1) for n in expected]


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from its log", "from its snapshot"])
async def test_each_start_is_made_once_and_in_order_across_a_crash(rig, pace):
    node = await rig.start_node(pace)
    await rig.deploy("job", JOB, TRIGGER)
    await queue_jobs(rig)
    gate_id, *_ = await queue_ids(rig)
    assert (await rig.board.run(gate_id).status()).kept_event_count == JOBS - 1

    await node.crash()
    await rig.start_node(pace)

    await finish(rig, range(JOBS))
    assert [letter async for letter in rig.board.dead_letters] == []


async def test_a_queue_that_was_parked_for_its_size_goes_on_by_itself(rig, monkeypatch, caplog):
    with monkeypatch.context() as as_before:
        as_before.setattr(gate, "_PAGE_BYTES", 10**9)
        node = await rig.start_node()
        await rig.deploy("job", JOB, TRIGGER)
        await queue_jobs(rig)

        (parked,) = await rig.board.list(state="parked")
        (trigger,) = await rig.board.triggers()
        assert trigger.state == "queue_parked"
        assert parked.id in trigger.reason
        assert [(record.levelname, record.run_id) for record in caplog.records] == [("WARNING", parked.id)]
        await node.stop()
    await downgrade(rig.store, rig.partitions)

    await rig.start_node()

    await finish(rig, range(JOBS))
    assert await rig.board.list(state="parked") == []


async def test_starts_in_pages_count_towards_the_length_of_the_queue(rig, monkeypatch):
    monkeypatch.setattr(slot, "UNTAKEN_EVENTS", Limit(30, "untaken events", "CALLBOARD_MAX_UNTAKEN_EVENTS"))
    await rig.start_node()
    await rig.deploy("job", JOB, TRIGGER)

    await queue_jobs(rig)

    assert [letter.event["data"]["n"] async for letter in rig.board.dead_letters] == list(range(31, JOBS))


async def test_the_queue_goes_on_past_a_page_that_was_terminated(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, TRIGGER)
    await queue_jobs(rig)
    _, first_page, *_ = await queue_ids(rig)

    await rig.board.run(first_page).terminate()

    assert len([letter async for letter in rig.board.dead_letters]) == 3
    await finish(rig, [0, 1, 2, 3, *range(7, JOBS)])


async def test_terminating_a_queue_keeps_all_its_starts_as_dead_letters(rig):
    await rig.start_node()
    await rig.deploy("job", JOB, TRIGGER)
    await queue_jobs(rig)
    gate_id, *_ = await queue_ids(rig)

    await rig.board.run(gate_id).terminate()

    assert len([letter async for letter in rig.board.dead_letters]) == JOBS - 1


async def test_a_page_waits_outside_memory_and_keeps_no_input_once_it_has_handed_them_back(rig):
    node = await rig.start_node()
    await rig.deploy("job", JOB, TRIGGER)
    await queue_jobs(rig)
    _, *pages = await queue_ids(rig)
    assert pages
    assert not any(map(node.has_in_memory, pages))

    await finish(rig, range(JOBS))
    await rig.board.list()

    for page in pages:
        filed = await Filed.of(rig, page)
        assert len(filed.part) < len(TEXT)
        assert not any(TEXT.encode() in dump(piece) for piece in await filed.pieces())


async def test_terminating_a_queue_whose_record_is_damaged_keeps_the_starts_in_its_pages_as_dead_letters(rig):
    node = await rig.start_node()
    await rig.deploy("job", JOB, TRIGGER)
    await queue_jobs(rig)
    gate_id, *pages = await queue_ids(rig)
    await node.stop()
    await (await Filed.of(rig, gate_id)).replace_part(b"nonsense")
    await rig.start_node()
    paged = sum([(await rig.board.run(page).status()).kept_event_count for page in pages])

    await rig.board.run(gate_id).terminate()

    assert {(await rig.board.run(page).status()).state for page in pages} == {"terminated"}
    assert len([letter async for letter in rig.board.dead_letters if letter.run in pages]) == paged > 0
