"""Code that blocks the event loop is interrupted where that is possible, and is always named in the log."""

import asyncio
import inspect
import socket
import threading
import time

import pytest
from msgspec import structs
from support.waiting import PATIENCE_SEC, eventually, wait_until

import callboard
from callboard import activity, workflow
from callboard.actors.runtime.run import stalls, watchdog


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "_TICK_SEC", 0.02)
    monkeypatch.setattr(stalls, "_WORTH_SAYING_SEC", 0.1)
    monkeypatch.setattr(stalls, "BLOCKING_TIME", structs.replace(stalls.BLOCKING_TIME, value=200))


def last_line_of(function):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + len(lines) - 1}"


def logged(caplog, run_id, *parts):
    return any(
        getattr(record, "run_id", None) == run_id and all(part in record.getMessage() for part in parts)
        for record in caplog.records
    )


async def reason_for_parking(board, name):
    run = await board.start(name, id="culprit")
    status = await run.status()
    assert status.state == "parked"
    assert await board.execute("hello") == "hello"
    return status.reason


def on_another_thread(work):
    """Starts it, and gives a function that waits for its result."""
    results = []
    threading.Thread(target=lambda: results.append(asyncio.run(work)), daemon=True).start()
    return lambda: wait_until(lambda: results)[0]


@workflow
async def hello(ctx):
    return "hello"


@workflow
async def sleeper(ctx):
    time.sleep(PATIENCE_SEC)  # noqa: ASYNC251


@workflow
async def locked_out(ctx):
    threading.Event().wait(PATIENCE_SEC)


@workflow
async def listener(ctx):
    near, far = socket.socketpair()
    with near, far:
        near.recv(1)


@pytest.mark.parametrize("blocker", [sleeper, locked_out, listener], ids=lambda blocker: blocker.name)
async def test_a_workflow_that_blocks_is_parked_with_its_line(blocker, caplog):
    async with callboard.memory(blocker, hello) as board:
        reason = await reason_for_parking(board, blocker.name)

    line = last_line_of(blocker.function)
    assert f"{line} is over the limit of 200 milliseconds (CALLBOARD_MAX_BLOCKING_MS)" in reason
    assert logged(caplog, "culprit", line, "is interrupted")


async def nap():
    time.sleep(PATIENCE_SEC)  # noqa: ASYNC251


async def spin():
    while True: pass  # fmt: skip  # noqa: E701


@pytest.mark.parametrize("blocker", [nap, spin])
@pytest.mark.parametrize("in_a_task", [False, True])
async def test_an_async_activity_that_blocks_fails_its_attempt(blocker, in_a_task, caplog):
    @activity
    async def careless():
        await (asyncio.create_task(blocker()) if in_a_task else blocker())

    @workflow
    async def caller(ctx):
        await ctx.call(careless)

    async with callboard.memory(caller, careless) as board:
        with pytest.raises(callboard.WorkflowError, match="the activity careless blocks at") as caught:
            await board.execute("caller", id="culprit")

    assert caught.value.error_type == "Overrun"
    assert logged(caplog, "culprit", "careless", last_line_of(blocker))


async def test_an_async_activity_that_awaits_for_long_is_left_alone(caplog):
    @activity
    async def patient():
        await asyncio.sleep(0.4)
        return "done"

    @workflow
    async def caller(ctx):
        return await ctx.call(patient)

    async with callboard.memory(caller, patient) as board:
        assert await board.execute("caller") == "done"
    assert not caplog.records


def test_a_runaway_on_another_thread_is_parked_too(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(watchdog, "COMPUTE_TIME", structs.replace(watchdog.COMPUTE_TIME, value=100))
    monkeypatch.setattr(stalls, "BLOCKING_TIME", structs.replace(stalls.BLOCKING_TIME, value=PATIENCE_SEC * 1000))
    document = tmp_path / "search.yaml"
    document.write_text(
        "header: {schema_version: 2.0.0, workflow_name: search}\ninput: {n: 3000}\n"
        "main: {set: [{_x: '{{ [sum(a * b for b in range(n)) for a in range(n)] }}'}]}"
    )

    @workflow
    async def endless(ctx):
        while True: pass  # fmt: skip  # noqa: E701

    async def reason(source, name):
        async with callboard.memory(source, hello) as board:
            return await reason_for_parking(board, name)

    for source, name, line in (
        (endless, "endless", last_line_of(endless.function)),
        (document, "search", "search.yaml:3"),
    ):
        found = on_another_thread(reason(source, name))()
        assert "CALLBOARD_MAX_COMPUTE_MS" in found
        assert line in found
        assert logged(caplog, "culprit", line)


def test_a_call_that_cannot_be_interrupted_is_logged_while_it_lasts(caplog):
    may_return = threading.Event()

    @workflow
    async def stuck(ctx):
        may_return.wait(PATIENCE_SEC)

    async def reason():
        async with callboard.memory(stuck, hello) as board:
            return await reason_for_parking(board, "stuck")

    result = on_another_thread(reason())
    wait_until(lambda: logged(caplog, "culprit", last_line_of(stuck.function), "once its call returns"))
    may_return.set()

    assert "CALLBOARD_MAX_BLOCKING_MS" in result()


async def test_a_hosts_own_blocking_code_is_logged_and_never_interrupted(monkeypatch, caplog):
    monkeypatch.setattr(stalls, "STEP_TIME", structs.replace(stalls.STEP_TIME, value=0.3))

    async with callboard.memory(hello):
        wait_until(lambda: logged(caplog, None, __file__, "is holding up the event loop"))

    await eventually(lambda: "callboard-watchdog" not in [thread.name for thread in threading.enumerate()])
