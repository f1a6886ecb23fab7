"""A call that keeps failing shows its attempt, its last error and its next try, in every language."""

from datetime import timedelta

import pytest
from support.dialect_documents import acting

VENDOR = """
    from callboard import Retry, activity, workflow

    @activity(retry=Retry(max_attempts=0, delay=100, backoff=1))
    async def vendor(is_down: bool = True):
        if is_down:
            raise OSError(f"no entry for {await activity.fetch_secret('token')}")

    @workflow
    async def direct(ctx):
        await ctx.call(vendor)

    @workflow
    async def among_others(ctx):
        await ctx.wait([*(ctx.sleep(10**6) for _ in range(30)), ctx.call(vendor)])
"""
HEADER = "header: {schema_version: 2.0.0, workflow_name: main}\n"
CALL, WAIT = "{activity: {type: vendor}}", "{wait_for: {event: {event_type: never}}}"
PARALLEL = "props: {execute_mode: parallel}"
RULE = {"retry": {"attempts": 9, "delay": "100s", "factor": 1}}
CALLERS = {
    "wfspec": ("main", f"{HEADER}main: {CALL}"),
    "wfspec, behind many waits": ("main", f"{HEADER}main: {{{PARALLEL}, tasks: [{f'{WAIT}, ' * 30}{CALL}]}}"),
    "routes": ("main", acting({"type": "activity", "name": "vendor", "result_schema": {}}, on_error=[RULE])),
    "Python": ("direct",),
    "Python, behind many waits": ("among_others",),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_status_shows_a_failing_call_also_after_a_restart(theatre, caller):
    name, *documents = CALLERS[caller]
    theatre.deploy(VENDOR, *documents)
    theatre.on_board(lambda board: board.secrets.put("token", "hunter2-hunter2"))
    run, stage = theatre.stage.start(name), theatre.stage
    stage.advance(0)
    stage.advance((run.status().waiting[-1].next_try - stage.now).total_seconds() + 0.001)

    stage.crash_and_restart()

    *others, wait = run.status().waiting
    assert wait.attempt == 3
    assert wait.last_error.endswith("OSError: no entry for ***")
    assert timedelta(seconds=49) < wait.next_try - stage.now <= timedelta(seconds=100)
    assert all(other.attempt is other.last_error is other.next_try is None for other in others)
    assert [found.id for found in theatre.on_board(lambda board: board.list(failing=True))] == [run.id]
