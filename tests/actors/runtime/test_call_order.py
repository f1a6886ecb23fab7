"""One client's events and calls reach a run in the order in which they were made."""

import asyncio
import time

import pytest
from support.rig import COUNTER, until

from callboard import Unavailable
from callboard.actors.behaviours.messages import Deliver
from callboard.actors.runtime.link import forwarder
from callboard.actors.runtime.link import session as session_module
from callboard.actors.runtime.protocol.clock import steady_sec
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import ROUTER, Envelope, Forward, MailBatch, ReadCursors, partition_of
from callboard.bus.broker import Keyspace
from callboard.client.handle import new_event

# One run is in the router's own partition, and one is not.
RUNS = ("a", "d")
TO_ALL = ", ".join(f"{{topic: default, action: deliver, workflow_id: {run_id}}}" for run_id in RUNS)


async def counters(rig, **options):
    await rig.deploy("counter", COUNTER, f"metadata: {{triggers: [{TO_ALL}]}}")
    node = await rig.start_node(**options)
    return node, [await rig.board.start("counter", id=run_id) for run_id in RUNS]


def add(rig, runs, number, *, by_event):
    if by_event:
        return [asyncio.ensure_future(rig.board.emit("default", "add", number))]
    return [asyncio.ensure_future(run.send("add", number)) for run in runs]


@pytest.mark.parametrize("lease_sec", [None, 5], ids=["by the stream", "by hand"])
async def test_a_call_comes_after_the_event_that_was_acknowledged_before_it(rig, lease_sec):
    _, runs = await counters(rig, lease_sec=lease_sec)

    for run in runs:
        await rig.board.emit("default", "add", 1)
        await run.send("add", 2)
        await rig.board.emit("default", "add", 3)
        assert (await run.request("tell"))[-3:] == [1, 2, 3]


async def test_events_and_calls_that_are_not_awaited_keep_their_order_through_an_outage(rig):
    node, runs = await counters(rig)
    await node.crash()

    calls = [call for number in range(30) for call in add(rig, runs, number, by_event=number % 3 == 1)]
    await asyncio.gather(*add(rig, runs, 30, by_event=True))  # It needs no node, whatever calls came before it.
    assert rig.session.has_stored_all
    await rig.start_node()

    await asyncio.gather(*calls)
    assert [await run.request("tell") for run in runs] == [list(range(31))] * 2


async def test_a_client_that_is_never_idle_goes_back_to_the_direct_way_after_an_event(rig):
    _, runs = await counters(rig, lease_sec=5)
    calls = add(rig, runs, 0, by_event=True)
    for number in range(1, 200):
        calls += add(rig, runs, number, by_event=False)
        await asyncio.sleep(0)
    await asyncio.gather(*calls)

    mail = await rig.items(Keyspace.MAIL, str(ROUTER))
    assert 0 < sum(item.data.count(b"forward") for item in mail) < 200
    assert [await run.request("tell") for run in runs] == [list(range(200))] * 2


async def test_a_client_that_has_been_cut_off_for_too_long_gives_its_events_up(rig, monkeypatch):
    monkeypatch.setattr(rig.broker, "append", lambda *_: asyncio.Event().wait())
    monkeypatch.setattr(session_module, "_FIRST_REPEAT_SEC", 0.01)
    await rig.connect()
    emitting = asyncio.ensure_future(rig.board.emit("default", "add", 1))
    await asyncio.sleep(0)

    monkeypatch.setattr(forwarder, "steady_sec", lambda: steady_sec() + 4000)

    with pytest.raises(Unavailable, match="may have taken effect"):
        await emitting


@pytest.mark.parametrize("step_sec", [4000, -4000])
async def test_a_step_of_the_clients_clock_neither_ends_a_call_nor_holds_up_its_repeats(rig, monkeypatch, step_sec):
    monkeypatch.setattr(session_module, "_FIRST_REPEAT_SEC", 0.01)
    await rig.connect()
    sending = asyncio.ensure_future(rig.board.run("a").send("add", 1))
    await asyncio.sleep(0)

    monkeypatch.setattr(time, "time", lambda real=time.time: real() + step_sec)

    async def has_been_repeated():
        return sending.done() or len(await rig.items(Keyspace.MAIL, "1")) > 2

    await until(has_been_repeated)
    assert not sending.done()
    sending.cancel()


async def test_a_forwarded_query_that_comes_again_does_not_make_later_calls_count_twice(rig):
    _, (run, _) = await counters(rig)
    partition = partition_of(run.id, rig.partitions)
    call = Envelope(2, run.id, Deliver(new_event("default", "add", 1, None, None, 0)))
    query = Envelope(1, "", Forward("client", partition, Envelope(1, "", ReadCursors()), stored_at_us=1))

    for sender, envelope in (("client", call), ("late", query), ("client", call)):
        await rig.store.append(Keyspace.MAIL, str(partition), dump(MailBatch(sender, (envelope,))))

    assert await run.request("tell") == [1]
