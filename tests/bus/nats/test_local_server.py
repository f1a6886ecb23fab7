"""The local server, with real processes."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys

import psutil
import pytest

from callboard.bus.broker import Item, Keyspace
from callboard.bus.nats import local_server as local_server_module
from callboard.bus.nats.local_server import local_server, running_url
from callboard.spec.errors import Refused, Unavailable

OWNER = """
import asyncio, os, signal, sys
from callboard.bus.nats.local_server import local_server

async def main():
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    async with local_server(sys.argv[1]) as server:
        if "fork" in sys.argv and os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(server.pid, server.url, flush=True)
        await interrupted.wait()
        print("interrupted", flush=True)
        sys.stdin.readline()

asyncio.run(main())
"""


@pytest.fixture
def start_owner(cleanup):
    """Starts another process with a server on the folder. Gives that process, the server's process and its URL."""

    def start_owner(folder, *options):
        command = [sys.executable, "-c", OWNER, folder, *options]
        owner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0)
        cleanup.enter_context(owner)
        cleanup.callback(owner.kill)
        pid, url = owner.stdout.readline().split()
        return owner, psutil.Process(int(pid)), url

    return start_owner


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def start_and_stop(folder, port=None):
    async with local_server(folder, port) as server:
        return server


def fake_binary(tmp_path, monkeypatch, script):
    binary = tmp_path / "fake-server"
    binary.write_text(f"#!/bin/sh\n{script}\n")
    binary.chmod(0o755)
    monkeypatch.setenv("CALLBOARD_NATS_SERVER", str(binary))


async def test_data_and_token_last_from_one_start_to_the_next_in_any_folder(tmp_path, open_broker):
    folder = tmp_path / "new" / 'it\'s "a" $HOME; données \\ 倉庫'
    assert running_url(folder) is None
    async with local_server(folder) as first:
        assert running_url(folder) == first.url
        broker = await open_broker(first.url)
        await broker.append(Keyspace.RUNS, "a", b"kept", 0)
        await broker.close()
    assert not first.is_running
    assert running_url(folder) is None

    async with local_server(folder) as second:
        assert second.url.partition("@")[0] == first.url.partition("@")[0]
        assert await (await open_broker(second.url)).read_last(Keyspace.RUNS, "a") == Item(1, b"kept")


async def test_the_server_is_private_and_syncs_every_write(tmp_path):
    tmp_path.chmod(0o755)
    async with local_server(tmp_path) as server:
        process = psutil.Process(server.pid)
        token = re.search(r"//(.*)@", server.url)[1]
        assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
        assert all(token not in " ".join(member.cmdline()) for member in [process, *process.children()])
        assert {stat.S_IMODE(path.stat().st_mode) for path in [tmp_path, *tmp_path.iterdir()]} == {0o700, 0o600}
        assert "sync_interval: always" in (tmp_path / "nats-server.conf").read_text()


async def test_a_folder_that_holds_other_files_keeps_its_mode(tmp_path):
    (tmp_path / "notes.txt").touch()
    tmp_path.chmod(0o755)
    await start_and_stop(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


async def test_a_stop_leaves_no_process_behind(tmp_path, until):
    async with local_server(tmp_path) as server:
        process = psutil.Process(server.pid)
        [watcher] = process.children()
    assert is_gone(process)
    await until(lambda: is_gone(watcher))


async def test_a_busy_port_is_refused_and_the_folder_stays_usable(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(Refused, match=f"port {port} is in use"):
            await start_and_stop(tmp_path, port)
        assert (await start_and_stop(tmp_path)).port != port


@pytest.mark.parametrize("path", ["file", "file/below"])
async def test_a_file_is_refused_as_the_folder(tmp_path, path):
    (tmp_path / "file").touch()
    assert running_url(tmp_path / path) is None
    with pytest.raises(Refused, match=re.escape(f"cannot use {tmp_path / path} as the data folder")):
        await start_and_stop(tmp_path / path)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
async def test_an_unwritable_folder_is_refused(tmp_path):
    (tmp_path / "locked").mkdir(mode=0o500)
    with pytest.raises(Refused, match="Permission denied"):
        await start_and_stop(tmp_path / "locked" / "data")


async def test_a_missing_binary_is_refused_with_the_way_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBOARD_NATS_SERVER", str(tmp_path / "absent"))
    with pytest.raises(Refused, match=r"CALLBOARD_NATS_SERVER names .*absent.*callboard server install"):
        await start_and_stop(tmp_path)
    monkeypatch.delenv("CALLBOARD_NATS_SERVER")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    with pytest.raises(Refused, match=r"not on PATH.*callboard server install"):
        await start_and_stop(tmp_path)


@pytest.mark.parametrize(("says", "error"), [("nats-server: v2.9.10", r"2\.9\.10.*2\.10\.23"), ("hi", "not look like")])
async def test_an_old_or_strange_binary_never_touches_the_folder(tmp_path, monkeypatch, says, error):
    fake_binary(tmp_path, monkeypatch, f"echo {says}")
    with pytest.raises(Refused, match=error):
        await start_and_stop(tmp_path / "data")
    assert not (tmp_path / "data").exists()


async def test_a_server_that_dies_at_its_start_is_quoted(tmp_path, monkeypatch):
    fake_binary(tmp_path, monkeypatch, "echo nats-server: v2.11.0; echo '[1] [FTL] the store is damaged' >&2")
    with pytest.raises(Unavailable, match="did not start: the store is damaged"):
        await start_and_stop(tmp_path / "data")


async def test_a_second_owner_is_refused_and_harms_nothing(tmp_path, start_owner, open_broker, monkeypatch):
    monkeypatch.setattr(local_server_module, "DYING_OWNER_SEC", 0)
    owner, _, url = start_owner(tmp_path)
    for _ in range(2):
        with pytest.raises(Refused, match=re.escape(f"{tmp_path} is in use by process {owner.pid};")):
            await start_and_stop(tmp_path)
    assert running_url(tmp_path) == url
    assert await (await open_broker(url)).is_provisioned()


@pytest.mark.parametrize("options", [[], ["fork"]], ids=["alone", "with a forked child"])
async def test_the_server_does_not_outlive_a_killed_owner(tmp_path, start_owner, until, options):
    owner, server, _ = start_owner(tmp_path, *options)
    owner.kill()
    owner.wait()
    await until(lambda: is_gone(server))
    assert running_url(tmp_path) is None


@pytest.mark.parametrize("is_frozen", [False, True])
async def test_a_restart_straight_after_a_kill_waits_for_the_old_server(tmp_path, start_owner, open_broker, is_frozen):
    owner, old_server, url = start_owner(tmp_path)
    broker = await open_broker(url)
    await broker.append(Keyspace.LOG, "a", b"kept", 0)
    await broker.close()
    if is_frozen:
        old_server.suspend()
    owner.kill()
    async with local_server(tmp_path) as server:
        assert is_gone(old_server)
        assert await (await open_broker(server.url)).read_last(Keyspace.LOG, "a") == Item(1, b"kept")


async def test_ctrl_c_reaches_only_the_owner_which_then_stops_the_server(tmp_path, start_owner, open_broker):
    owner, server, url = start_owner(tmp_path)
    os.killpg(owner.pid, signal.SIGINT)
    assert owner.stdout.readline() == "interrupted\n"
    assert await (await open_broker(url)).append(Keyspace.RUNS, "a", b"last words", 0) == 1

    owner.communicate("\n")
    assert owner.returncode == 0
    assert is_gone(server)
    assert "Server Exiting" in (tmp_path / "nats-server.log").read_text()
