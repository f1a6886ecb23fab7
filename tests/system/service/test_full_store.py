"""A store that is full or frozen says so, refuses new work while it can still be mended, and goes on afterwards."""

import asyncio
import os
import resource
import shutil
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import nats
import pytest
from nats.js.errors import APIError

import callboard
from callboard.actors.runtime.node import store_monitor
from callboard.actors.runtime.protocol import trouble
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.bus.address import ServerAddress
from callboard.bus.nats import connection
from callboard.bus.nats.local_server import config_of, local_server, running_url
from callboard.client.calls import flush
from callboard.host.doctor import diagnose
from callboard.host.hosting import hosting
from callboard.sources.files import Sources
from callboard.web.address import parse_http_address
from callboard.web.server import serving_http

ACCOUNT = "accounts { A: {jetstream: {max_file: 12MB}, users: [{user: a, password: p}]} }\nno_auth_user: a"
LIMITS = {"server": ("", "max_file_store: 12MB"), "account": (ACCOUNT, "")}


@pytest.fixture(autouse=True)
def haste(monkeypatch):
    monkeypatch.setattr(trouble, "WAIT_FOR_ROOM_SEC", 0)
    monkeypatch.setattr(connection, "TICK_SEC", 0.2)
    for name, seconds in (("LOOK_SEC", 0.2), ("STALLED_SEC", 0.5), ("FROZEN_SEC", 1.5)):
        monkeypatch.setattr(store_monitor, name, seconds)


@pytest.fixture
def node_on(cli):
    flows = [
        cli.folder / cli.workflow("input: {doc: ''}\nmain: {set: []}", "keep"),
        cli.folder / cli.workflow("main: {wait_for: {event: {event_type: go}}}", "wait"),
    ]

    @asynccontextmanager
    async def node_on(server=None, data=None, **settings):
        settings = Settings(partitions=1, pace=Pace(interval_sec=0.2), **settings)
        address = server and ServerAddress(server.url)
        async with (
            hosting(Sources.of(flows), Clock(), settings, server=address, data=data) as hosted,
            serving_http(hosted, cli.folder, parse_http_address("127.0.0.1:0")) as site,
            aiohttp.ClientSession(site.url) as http,
        ):

            async def readiness():
                async with http.get("/health/ready") as response:
                    return response.status, (await response.json()).get("reason")

            yield hosted.board, readiness

    return node_on


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("it takes root to mount a small disk")
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)


async def fill(board):
    """Gives the refusal."""
    for count in range(1000):
        try:
            await board.execute("keep", {"doc": os.urandom(20_000).hex()})
        except callboard.StoreFull as refusal:
            return str(refusal)
        if count % 3 == 0:
            await flush(board.session)  # A store that only its journal has filled has room again after a checkpoint.
    pytest.fail("no start was refused")


def take_all_room(folder):
    (folder / "other").write_bytes(bytes(shutil.disk_usage(folder).free))


async def becomes(until, readiness, expected):
    async def is_so():
        return await readiness() == expected

    await until(is_so)


@pytest.mark.parametrize("limit", LIMITS)
async def test_a_full_store_refuses_new_work_and_can_be_emptied(any_server, nats_server, node_on, cli, until, limit):
    server = nats_server(*LIMITS[limit])
    outsider = await nats.connect(server.url)
    async with node_on(server) as (board, readiness):
        waiting = await board.start("wait")
        await board.emit("nobody", "listens")
        assert await readiness() == (200, None)

        assert "the store is full" in await fill(board)

        assert await readiness() == (503, "full")
        async with callboard.connect(server.url) as newcomer:
            await until(lambda: newcomer.session.troubles.shortage)
            for call in (newcomer.start("wait"), newcomer.emit("a", "b"), newcomer.run(waiting.id).send("go")):
                with pytest.raises(callboard.StoreFull, match="keep-finished"):
                    await call
        await until(lambda: board.store.space._refusing)
        for subject in ("callboard.events.a.b", "callboard.emit.a.b"):
            with pytest.raises(APIError, match="the store is full"):
                await outsider.jetstream().publish(subject, b"{}")
        answer = await outsider.request("callboard.request.a.b", b"{}", timeout=30)
        assert answer.headers["Nats-Service-Error-Code"] == "507"
        findings = {finding.check: finding for finding in await diagnose(ServerAddress(server.url), None)}
        assert (findings["work"].status, findings["streams"].status) == ("problem", "ok")
        await waiting.cancel()
        assert await board.dead_letters.purge() == 1
    assert cli("backup", "full.backup", "--nats", server.url).output["runs"] > 10

    async with node_on(server, keep_finished_sec=0.1) as (board, readiness):
        await becomes(until, readiness, (200, None))
        await board.execute("keep")
        assert (await outsider.jetstream().publish("callboard.events.a.b", b"{}")).stream == "callboard_events"
    await outsider.close()


async def test_a_node_starts_on_a_store_that_publishers_have_filled(nats_server, node_on, until):
    server = nats_server(*LIMITS["server"])
    outsider = await nats.connect(server.url)
    async with node_on(server) as (board, _):
        await board.start("wait", id="kept")
        await until(board.store.space._reserved_chunks)
    for size in (200_000, 1000):
        with pytest.raises(APIError):  # noqa: PT012
            for _ in range(1000):
                await outsider.jetstream().publish("callboard.events.a.b", b'"%b"' % (b"x" * size))
    await outsider.close()

    async with node_on(server) as (board, readiness):
        assert (await board.run("kept").status()).state == "running"
        assert await readiness() == (503, "full")


async def test_the_local_servers_limit_is_its_whole_disk(tmp_path):
    async with local_server(tmp_path):
        assert f"max_file_store: {shutil.disk_usage(tmp_path).total}" in config_of(tmp_path).read_text()


async def test_a_node_waits_for_room_and_outlives_a_disk_that_fills(any_server, node_on, small_disk, until, caplog):
    async def make_room_once_asked():
        await until(lambda: "waiting for room" in caplog.text)
        (small_disk / "other").unlink()

    take_all_room(small_disk)
    making_room = asyncio.create_task(make_room_once_asked())
    async with node_on(data=small_disk / "data") as (board, readiness):
        await making_room
        run, url = await board.start("wait"), running_url(small_disk / "data")
        take_all_room(small_disk)
        written = asyncio.create_task(board.state.set("a", "b", "x" * 100_000))
        await until(lambda: board.store.oldest_stall)
        await until(lambda: board.session.troubles.shortage)
        assert (await readiness())[0] == 503

        (small_disk / "other").unlink()

        await written
        await becomes(until, readiness, (200, None))
        await run.send("go")
        await run.result()
        assert running_url(small_disk / "data") == url


async def test_a_frozen_stream_on_a_users_server_is_named_with_its_remedy(nats_server, node_on, cli, until, caplog):
    server = nats_server()
    async with node_on(server) as (board, readiness):
        run = await board.start("wait")
        before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        sent = asyncio.create_task(run.send("go"))
        await until(lambda: any(stall.cause.subject == "callboard.journal.0" for stall in board.store._stalls))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)

        await becomes(until, readiness, (503, "frozen"))
        await until(lambda: "restart the server" in caplog.text)
        asking = cli.start("status", run.id, "--nats", server.url, "--timeout", "2")
        findings = {finding.check: finding for finding in await diagnose(ServerAddress(server.url), None)}
        assert "restart the server" in findings["work"].advice
        await until(lambda: asking.process.poll() is not None)
        assert "restart the server" in asking.err
        assert "will be applied" not in asking.err

        await asyncio.to_thread(server.restart)

        await sent
        await run.result()
        await becomes(until, readiness, (200, None))
