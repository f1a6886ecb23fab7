"""A backlog of events delays the runs that it could reach, and no others."""

import asyncio
import json
import random
from collections import Counter

import pytest
from msgspec import msgpack
from system.simulator import streams
from system.simulator.cluster import Cluster
from system.simulator.loop import simulated
from system.simulator.scenario import end_all
from system.simulator.streams import DOOR, EVENTS, PREFIX, TILL

from callboard.actors.runtime.protocol.mail import ReadCursors
from callboard.actors.runtime.protocol.partition_records import Source

BACKLOG_SEC = 30
PROMPT_SEC = 1.5
FLOODS = {
    "a mistyped topic": (EVENTS, f"{PREFIX}.events.nowhere.add"),
    "a topic with a trigger": (EVENTS, f"{PREFIX}.events.default.add"),
    "a stream that is merged with ours": (TILL, "till.sold"),
    "a stream of its own": (DOOR, "door.paid"),
}


@pytest.fixture(params=range(3))
def play(request, monkeypatch):
    """Runs `story(cluster, board)` beside a node that reads one event a second from each stream."""
    begin, consumed = streams._Feed.__init__, streams._Feed.consumed
    monkeypatch.setattr(streams._Feed, "__init__", lambda feed, *arguments: begin(feed, *arguments[:-1], 1))
    monkeypatch.setattr(
        streams._Feed, "consumed", lambda *both: asyncio.get_running_loop().call_later(1, consumed, *both)
    )
    dice = random.Random(request.param)

    async def run(story):
        complaints = []
        cluster = Cluster(dice, Counter(), complaints.append)
        cluster.has_workers, cluster.keep_finished_sec = False, 1e6
        await cluster.deploy(3)
        cluster.start("node")
        try:
            await asyncio.sleep(10)
            await asyncio.wait_for(cluster.as_client(lambda board: story(cluster, board)), 10 * BACKLOG_SEC)
            assert not complaints
        finally:
            await end_all([cluster])

    def play(story):
        with simulated(dice) as loop:
            loop.run_until_complete(run(story))

    return play


def flood(cluster, stream, subject):
    for number in range(BACKLOG_SEC):
        report = {"from": "flood", "number": number, "to": "tally-a"}
        cluster.server.streams[stream].add(subject, {}, json.dumps(report).encode())


async def seconds_for(work):
    began = asyncio.get_running_loop().time()
    await work
    return asyncio.get_running_loop().time() - began


@pytest.mark.parametrize("kind", FLOODS)
def test_a_run_that_takes_no_events_sleeps_no_longer(play, kind):
    async def story(cluster, board):
        flood(cluster, *FLOODS[kind])

        sleepers = board.execute("nap", 3), board.execute("doze", {"rounds": 3})

        assert max(await asyncio.gather(*map(seconds_for, sleepers))) < 3 + PROMPT_SEC

    play(story)


def test_nor_does_one_that_a_new_node_has_yet_to_load(play):
    async def story(cluster, board):
        run = await board.start("doze", {"seconds": 12})
        (node,) = cluster.members
        node.told_to_stop.set()
        stopping_sec = await seconds_for(asyncio.wait([node.task]))
        flood(cluster, *FLOODS["a mistyped topic"])
        cluster.start("node")
        await asyncio.sleep(12 + PROMPT_SEC - stopping_sec)

        assert (await run.status()).state == "completed"

    play(story)


def test_a_run_that_only_looks_for_an_event_after_its_sleep_finds_it_behind_the_backlog(play):
    async def story(cluster, board):
        run = await board.start("peek", id="peek")
        flood(cluster, *FLOODS["a mistyped topic"])
        cluster.server.streams[EVENTS].add(f"{PREFIX}.events.default.yes", {"Callboard-Target": "peek"}, b"")

        assert await run.result() is True

    play(story)


@pytest.mark.parametrize(("run_id", "is_delayed"), [("approval", False), ("door-approval", True)])
def test_a_timeout_waits_only_for_the_streams_that_could_name_its_run(play, run_id, is_delayed):
    async def story(cluster, board):
        await board.start("tally", id="tally-a")
        flood(cluster, *FLOODS["a stream of its own"])

        taken_sec = await seconds_for(board.execute("approval", {"to": "tally-a", "patience": 1}, id=run_id))

        assert taken_sec > BACKLOG_SEC - 2 if is_delayed else taken_sec < 1 + PROMPT_SEC

    play(story)


def test_streams_that_reach_different_runs_are_read_by_different_partitions(play):
    async def story(cluster, board):
        answers = [await board.session.call_partition(index, ReadCursors()) for index in range(3)]
        shares = [msgpack.decode(answer.value, type=dict[str, Source]) for answer in answers]

        read = [{stream for stream, source in share.items() if not source.is_away} for share in shares]
        assert read == [{EVENTS, TILL}, {DOOR}, set()]

    play(story)
