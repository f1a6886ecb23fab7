import asyncio
import json
from datetime import timedelta

import nats
import pytest

import callboard
from callboard import activity
from callboard.bus.nats.local_server import running_url


@pytest.fixture
def embed(flows):
    def embed(*tasks, policy=None, **given):
        given["wfspec#literal"] = {"content": flows.text("inner", *tasks, input={"sealed": None})}
        return flows.task("builtin.execute_workflow", policy and {"retry_policy": policy}, **given)

    return embed


@activity(retry=callboard.Retry(max_attempts=2, delay=3600))
async def second_time(sealed: dict) -> int:
    if activity.info().attempt == 1:
        raise OSError("not yet")
    return len(await activity.fetch_secret(sealed))


async def test_waits_inside_are_skipped_in_step_with_those_outside(flows, embed):
    now, hour = flows.task("builtin.now"), flows.task("builtin.delay", duration="1h")
    beside = {"tasks": [flows.task("builtin.delay", duration="90m"), now]}
    async with callboard.memory(skip_time=True) as board:
        began, (inside, outside), ended = await flows.run(
            board,
            now,
            {"tasks": [embed(hour, now, embed(hour, now)), beside], "props": {"execute_mode": "parallel"}},
            now,
        )
    moments = inside[1], outside[1], inside[2][1], ended
    assert [round((moment - began) / timedelta(minutes=10)) for moment in moments] == [6, 9, 12, 12]


async def test_its_time_limit_is_on_the_workflow_clock(flows, embed):
    async with callboard.memory(skip_time=True) as board:
        with pytest.raises(callboard.WorkflowError) as raised:
            await flows.run(board, embed(flows.task("builtin.delay", duration="2h"), policy={"timeout_sec": 3600}))
    assert raised.value.error_type == "TimeoutError"


async def test_it_shares_the_nodes_activities_state_and_envelopes_but_records_no_run(flows, embed):
    inside = (
        flows.task("second_time", sealed="{{ sealed }}"),
        flows.task("second_time", sealed='{{ encrypt("in", 60) }}'),
        flows.task("builtin.state.set_state", namespace="n", key="k", value='{{ __sys_info__["trace_id"] }}'),
    )
    task = embed(*inside, input_data={"sealed": '{{ encrypt("outer", 60) }}'}, options={"trace_id": "mine"})
    async with callboard.memory(second_time, skip_time=True) as board:
        assert await flows.run(board, task) == [[5, 2, None]]
        assert await board.state.get("n", "k") == "mine"
        assert len(await board.list()) == 1


async def test_a_published_workflow_is_found_by_name_and_version(flows):
    async with callboard.memory(flows.write({"set": []}, name="greet", output="first"), skip_time=True) as board:
        await board.deploy(flows.write({"set": []}, name="greet", output="second"))
        wanted = {"name": "greet"}, {"name": "greet", "version": 1}
        tasks = [flows.task("builtin.execute_workflow", wfspec=wfspec) for wfspec in wanted]
        assert await flows.run(board, *tasks) == ["second", "first"]


async def test_a_failure_keeps_its_type_or_becomes_the_result(flows, embed):
    failing, caught = {"set": [{"x": "{{ 1 / 0 }}"}]}, {"catch_exception": True}
    unknown = flows.task("builtin.execute_workflow", wfspec={"name": "absent"}, options=caught)
    async with callboard.memory(skip_time=True) as board:
        with pytest.raises(callboard.WorkflowError) as raised:
            await flows.run(board, embed(failing))
        divided, missing = await flows.run(board, embed(failing, options=caught), unknown)
    assert raised.value.error_type == "ZeroDivisionError"
    assert divided == {"error_type": "ZeroDivisionError", "error_message": "division by zero", "error_detail": None}
    assert missing["error_type"] == "WorkflowSpecError"


async def test_a_workflow_that_embeds_itself_is_stopped(flows):
    endless = flows.write(flows.task("builtin.execute_workflow", wfspec={"name": "endless"}), name="endless")
    async with callboard.memory(endless) as board:
        with pytest.raises(callboard.WorkflowError) as raised:
            await board.execute("endless", timeout=60)
    assert (raised.value.error_type, "CALLBOARD_MAX_NESTING" in str(raised.value)) == ("RecursionError", True)


async def test_metrics_are_published_and_debug_events_only_in_debug_mode(flows, embed, tmp_path):
    debug = flows.task("builtin.event.emit_debug_event", event_type="data_log", workflow_id="w", event_data={"a": 1})
    metric = flows.task("builtin.event.emit_metric_event", event_type="orders.open *", event_value=3, tier="beta")
    async with callboard.serve(data=tmp_path / "data") as board:
        listener, heard = await nats.connect(running_url(tmp_path / "data")), asyncio.Queue()
        for subject in ("callboard.debug.>", "callboard.metrics.>"):
            await listener.subscribe(subject, cb=heard.put)
        await listener.flush()
        await flows.run(board, debug, embed(debug, options={"debug_mode": True}), metric)
        first, second = [await asyncio.wait_for(heard.get(), 60) for _ in range(2)]
        await listener.close()
    logged, measured = json.loads(first.data), json.loads(second.data)
    assert (first.subject, logged["wfspec_name"], logged["event_data"]) == (
        "callboard.debug.data_log",
        "inner",
        {"a": 1},
    )
    assert (second.subject, measured["event_value"], measured["tier"]) == ("callboard.metrics.orders.open__", 3, "beta")
    assert measured["trace_id"] == logged["trace_id"]
    async with callboard.memory() as board:
        assert await flows.run(board, debug, metric) == [None, None]


async def test_an_execution_that_is_given_up_leaves_no_timer_behind(flows, embed):
    async with callboard.memory(skip_time=True) as board:
        endless = embed(flows.task("builtin.delay", duration="90s"), policy={"timeout_sec": 30})
        before = set(asyncio.all_tasks())
        await flows.run(board, endless | {"on_error": {"catch": True}}, flows.task("builtin.delay", duration="1s"))
        await asyncio.wait_for(asyncio.gather(*asyncio.all_tasks() - before, return_exceptions=True), 60)
        next_alarm_us = board.clock.next_alarm_us
        assert next_alarm_us is None or next_alarm_us - board.clock.now_us() > 90e6
