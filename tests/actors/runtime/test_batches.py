"""A trigger's `batch`."""

import asyncio

import pytest
from support.rig import EAGER, NEVER, until

from callboard import InvalidDocument, WorkflowError

DIGEST = """
    input: {events: []}
    main:
      activity: {type: note, input: {what: '{{ "".join(each["data"] for each in events) }}'}}
"""


async def deploy(rig, batch, more=""):
    key = """key: '{{ event["event_type"] }}'"""
    await rig.deploy("digest", DIGEST, f"metadata: {{triggers: [{{topic: mail, batch: {{{key}, {batch}}}, {more}}}]}}")


async def emit(rig, letters, key="a"):
    for letter in letters:
        await rig.board.emit("mail", key, letter, event_id=letter)
    await rig.board.list()


@pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from the journal", "from the store"])
async def test_a_burst_of_each_key_starts_one_run_once_it_is_quiet_also_across_a_crash(rig, pace):
    node = await rig.start_node(pace)
    await deploy(rig, "quiet_sec: 100")
    await emit(rig, "abb")
    await emit(rig, "x", key="b")
    rig.clock.ahead_sec = 60
    await emit(rig, "c")
    await node.crash()
    await rig.start_node(pace)

    rig.clock.ahead_sec = 130
    await until(lambda: rig.calls)
    assert list(rig.calls) == ["x"]
    rig.clock.ahead_sec = 200
    await until(lambda: "abc" in rig.calls)

    await emit(rig, "ad")
    rig.clock.ahead_sec = 400
    await until(lambda: "d" in rig.calls)
    assert len(await rig.board.list()) == 3


async def test_a_burst_that_is_never_quiet_ends_at_its_size_or_its_age(rig):
    await rig.start_node()
    await deploy(rig, "quiet_sec: 100, max_wait_sec: 150, max_events: 3")

    await emit(rig, "abcd")
    await until(lambda: "abc" in rig.calls)
    rig.clock.ahead_sec = 90
    await emit(rig, "e")
    rig.clock.ahead_sec = 160

    await until(lambda: "de" in rig.calls)


async def test_batches_obey_the_triggers_limit_and_take_no_requests(rig):
    await rig.start_node()
    await deploy(rig, "max_wait_sec: 100, max_events: 2", "limit: {running: 1}")
    rig.gates["ab"] = asyncio.Event()

    await emit(rig, "ab")
    await until(lambda: rig.calls)
    await emit(rig, "cd")

    await until(lambda: rig.board.list(state="queued"))
    with pytest.raises(WorkflowError, match="takes no requests"):
        await rig.board.events.request(rig.board.events.from_http("mail", "a", {}, b'"z"'))
    rig.gates["ab"].set()
    await until(lambda: "cd" in rig.calls)


async def test_a_batch_whose_workflow_is_gone_becomes_a_dead_letter(rig):
    await rig.start_node()
    await deploy(rig, "quiet_sec: 100")
    await emit(rig, "ab")

    await rig.board.undeploy("digest")
    rig.clock.ahead_sec = 200

    await until(lambda: rig.board.dead_letters.count(fresh=True))
    (letter,) = [letter async for letter in rig.board.dead_letters]
    assert [event["data"] for event in letter.event["data"]["events"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("batch", "more", "problem"),
    [
        ("max_events: 5", "", "quiet_sec"),
        ("quiet_sec: 0", "", "above 0"),
        ("quiet_sec: 1", "workflow_id: x", "does not go with 'batch'"),
        ("quiet_sec: 1", "action: deliver, workflow_id: x", "applies only to the action 'start'"),
    ],
)
async def test_a_wrong_batch_is_refused(rig, batch, more, problem):
    with pytest.raises(InvalidDocument, match=problem):
        await deploy(rig, batch, more)
