"""`@activity(process=True)`."""

import asyncio
import os

import psutil
import pytest
from support.waiting import eventually, wait_until

import callboard
from callboard import activity
from callboard.spec.errors import Refused

RISKY = """
    import ctypes, logging, os, resource, subprocess, sys, time
    from dataclasses import dataclass
    from pathlib import Path

    from callboard import WorkflowError, activity, workflow
    from beside import DOUBLE

    @dataclass
    class Parcel:
        grams: int

    @activity(process=True)
    def weigh(parcel: Parcel) -> list:
        return [parcel.grams * DOUBLE, os.getpid(), activity.info().workflow_id]

    @activity(process=True)
    def fail(how: str) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if how == "crash":
            ctypes.string_at(0)
        if how == "exit":
            os._exit(3)
        raise WorkflowError("too heavy", "Refusal", error_detail={"grams": 9}) if how == "typed" else KeyError(how)

    @activity(process=True)
    def hang(name: str) -> None:
        helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(300)"])
        Path(__file__).with_name(name).write_text(f"{os.getpid()} {helper.pid}")
        helper.wait()

    @activity(process=True)
    async def gossip() -> str:
        token = await activity.fetch_secret("token")
        logging.getLogger("shop").warning("using %s", token)
        return f"{len(token)} {token}"

    @workflow
    async def one(ctx, call: dict):
        chosen = globals()[call.pop("name")].options(timeout=call.pop("timeout", None))
        return await ctx.call(chosen, *call.values())
"""


@pytest.fixture
def risky(cli):
    cli.write("beside.py", "DOUBLE = 2")
    return cli.folder / cli.write("risky.py", RISKY)


def processes_in(path):
    pids = path.read_text().split() if path.exists() else []
    return [psutil.Process(int(pid)) for pid in pids] if len(pids) == 2 else None


def have_ended(processes):
    try:
        return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return False


async def failure_of(board, **call):
    with pytest.raises(callboard.WorkflowError) as caught:
        await board.execute("one", call)
    return caught.value


async def test_a_function_runs_in_a_process_that_is_kept_and_has_what_a_thread_would(risky, caplog):
    async with callboard.memory(risky) as board:
        await board.secrets.put("token", "hunter2-hunter2")

        grams, pid, run_id = await board.execute("one", {"name": "weigh", "parcel": {"grams": 4}}, id="first")
        typed, plain = [await failure_of(board, name="fail", how=how) for how in ("typed", "plain")]

        assert (grams, run_id) == (8, "first")
        assert pid != os.getpid()
        assert (typed.error_type, typed.error_detail, plain.error_type) == ("Refusal", {"grams": 9}, "KeyError")
        assert (await failure_of(board, name="weigh", parcel=4)).error_type == "ValidationError"
        assert await board.execute("one", {"name": "gossip"}) == "15 ***"
        assert caplog.messages == ["using ***"]
        assert (await board.execute("one", {"name": "weigh", "parcel": {"grams": 1}}))[1] == pid
    assert not psutil.pid_exists(pid)


async def test_a_crash_fails_only_its_attempt_and_a_cancel_ends_only_its_process(risky, monkeypatch):
    monkeypatch.setattr("callboard.activities.authoring.processes._PROCESSORS", 2)
    async with callboard.memory(risky) as board:
        run = await board.start("one", {"name": "hang", "file": "pids"})
        crash, leaving = await asyncio.gather(*(failure_of(board, name="fail", how=how) for how in ("crash", "exit")))
        hanging = await eventually(lambda: processes_in(risky.with_name("pids")))

        assert (crash.error_type, leaving.error_type) == ("ProcessDied", "ProcessDied")
        assert "the process of fail was ended by signal 11" in crash.error_message
        assert "exited with code 3" in leaving.error_message
        assert not have_ended(hanging)

        await run.cancel()
        await eventually(lambda: have_ended(hanging))


async def test_a_timeout_ends_the_process_and_what_it_started(risky):
    async with callboard.memory(risky) as board:
        # A process that is still starting when the time is up is kept, so sooner or later one gets this far.
        while not (pids := risky.with_name("pids")).exists() or not pids.read_text():
            assert (await failure_of(board, name="hang", file="pids", timeout=1)).error_type == "TimeoutError"

        def is_gone(pid):
            return not psutil.pid_exists(pid) or have_ended([psutil.Process(pid)])

        await eventually(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))


def test_the_process_does_not_outlive_a_node_that_is_killed(cli, risky):
    command = cli.start("run", risky, "--input", '{"name": "hang", "file": "pids"}')
    hanging = wait_until(lambda: processes_in(risky.with_name("pids")))

    command.kill()

    wait_until(lambda: have_ended(hanging))


def test_a_function_that_another_process_could_not_import_is_refused():
    with pytest.raises(Refused, match="top level of its module"):

        @activity(process=True)
        def inner():
            pass
