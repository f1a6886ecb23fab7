"""A store of each format opens, and its waiting runs of all four languages go on to their ends."""

import asyncio
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import callboard
from callboard.actors.runtime.protocol.formats import FORMAT

HERE = Path(__file__).parent


async def check_the_filters(board):
    async def ids(**filters):
        return {run.id for run in await board.list(**filters)}

    meters, everything = {"saved-meter", "journaled-meter"}, await board.list()
    meter = next(run for run in everything if run.id == "saved-meter")
    assert await ids(in_state=meter.machine_state, in_state_over=0) == meters
    assert await ids(workflow=meter.workflow, version=meter.version, namespace="default") == meters
    assert await ids(id="*-meter") == await ids(id_contains="METER") == meters
    assert await ids(started_before=meter.started_at) == {r.id for r in everything if r.started_at < meter.started_at}
    assert await ids(labels={"site": "north"}) == await ids(failing=True) == set()
    assert await board.list(after=everything[9]) == everything[10:]


async def finish_the_runs(data):
    async with callboard.serve(HERE / "flows" / "tally.py", data=data, keep_finished=1e10) as board:
        assert len(await board.list(state="running")) == 8
        await check_the_filters(board)
        for kind, readings in (("saved", [1, 2, 3]), ("journaled", [1, 2])):
            meter, seal, tally, refund = (board.run(f"{kind}-{name}") for name in ("meter", "seal", "tally", "refund"))
            assert (await meter.status()).waiting[0].until.year > 2100
            await board.emit("meters", "shut", {"id": meter.id})
            await seal.send("sign", 7, topic="external")
            await tally.send("number", 5)
            await refund.send("decision", {"approved": True}, topic="approval")

            assert [await run.result() for run in (meter, seal, tally)] == [readings, 7, [8, 10]]
            assert await refund.result() == {"amount": 42, "verdict": {"approved": True, "comment": None}}
            assert [await board.run(f"{kind}-quick-{n}").result() for n in range(24)] == list(range(0, 48, 2))
            assert {"started", "ended"} <= {item.kind async for item in tally.history()}


@pytest.mark.parametrize("source", ["store", "backup"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_its_runs_go_on_to_their_ends(any_server, tmp_path, version, source):
    with tarfile.open(HERE / f"format-{version}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    data = tmp_path / "store"
    if source == "backup":
        data = tmp_path / "restored"
        subprocess.run([sys.executable, "-m", "callboard", "restore", tmp_path / "backup", "--data", data], check=True)

    asyncio.run(asyncio.wait_for(finish_the_runs(data), 100))


def test_the_current_server_opens_what_the_oldest_has_just_written(oldest_server, tmp_path):
    writing = [sys.executable, HERE / "write_store.py", tmp_path / "store"]
    subprocess.run(writing, env=os.environ | {"CALLBOARD_NATS_SERVER": oldest_server}, check=True)
    assert "2.10." in (tmp_path / "store" / "nats-server.log").read_text()

    asyncio.run(asyncio.wait_for(finish_the_runs(tmp_path / "store"), 100))


async def test_the_starts_in_the_queues_of_format_1_become_queued_runs_and_keep_their_limit(tmp_path, until):
    with tarfile.open(HERE / "format-1-queues.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    keys = ("journaled", "parked", "saved")

    async def has(state, numbers):
        return {run.id for run in await board.list(state=state)} == {f"{key}-{n}" for key in keys for n in numbers}

    async with callboard.serve(data=tmp_path / "store", keep_finished=1e10) as board:
        await until(lambda: has("queued", range(1, 5)))
        assert [(queue.queued, queue.running) for queue in await board.queues("job")] == [(4, 1)] * 3
        for key in keys:
            await board.run(f"{key}-2").cancel()
            await board.emit("jobs", "due", {"key": key, "n": 5})
        await until(lambda: has("queued", (1, 3, 4, 5)))

        for n in (0, 1, 3, 4, 5):
            await until(lambda n=n: has("running", [n]))
            for key in keys:
                await board.run(f"{key}-{n}").send("done")
                assert await board.run(f"{key}-{n}").result() == n
