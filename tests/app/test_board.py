"""The board's calls that no command or route shows whole."""

import pytest

import callboard
from callboard import AlreadyStarted, Refused, RunOptions

HEADER = "header: {schema_version: 2.0.0, workflow_name: %s}\n"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def board(runner, cleanup, tmp_path):
    bodies = {
        "about": "output: '{{ __sys_info__ }}'\nmain: {set: []}",
        "failing": "main: {raise: {error_type: Broken, message: on purpose}}",
        "waiting": "main: {wait_for: {event: {event_type: go}}}",
    }
    for name, body in bodies.items():
        (tmp_path / f"{name}.yaml").write_text(HEADER % name + body)
    return runner.run(cleanup.enter_async_context(callboard.memory(tmp_path)))


async def test_options_reach_the_run(board):
    options = RunOptions(debug=True, tier="gold", trace=True, traceparent=f"00-{TRACE_ID}-00f067aa0ba902b7-00")

    info = await (await board.start("about", options=options)).result()

    assert [info[name] for name in ("debug_mode", "tier", "enable_otel_trace")] == [True, "gold", True]
    assert info["trace_id"] == TRACE_ID


async def test_an_outcome_holds_the_failure_that_a_result_would_raise(board):
    failed, absent = await (await board.start("failing")).outcome(), await board.run("nobody").outcome()

    assert (failed.failure.error_type, failed.is_refusal, absent.is_refusal) == ("Broken", False, True)
    with pytest.raises(callboard.WorkflowError, match="on purpose"):
        failed.value()


async def test_a_watch_behind_a_refused_start_does_not_wait_for_the_run_that_has_the_id(board):
    await board.start("waiting", id="taken")

    run, started = await board.launch("about", id="taken")

    assert (await run.watch(after=started)).is_refusal
    with pytest.raises(AlreadyStarted):
        (await started).check()


async def test_a_withdrawn_workflow_takes_no_new_run_and_its_old_one_goes_on(board):
    run = await board.start("waiting")

    await board.withdraw((await board.definitions.current("workflow", "default"))[-1])

    with pytest.raises(Refused, match="no workflow 'waiting'"):
        await board.start("waiting")
    await run.send("go")
    assert (await run.outcome()).failure is None
