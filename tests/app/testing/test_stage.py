"""The stage, used as in a user's tests."""

import asyncio
import textwrap
import time
from dataclasses import dataclass
from datetime import timedelta

import pytest

from callboard import InvalidDocument, Refused, Retry, WorkflowError, activity
from callboard.testing import AsyncStage, Unfinished

LOAN = """
    output: '{{ "returned" if back else "overdue" }}'
    main: {task_name: lend, wait_for: {event: {event_type: back}, timeout_sec: 2592000}, output: {as: back}}
"""
WEIGH = """
    output: '{{ grams }}'
    main: {task_name: weigh, activity: {type: scale, input: {parcel: 7}}, output: {as: grams}}
"""


@activity(retry=Retry(max_attempts=3, delay=3600))
def scale(parcel):
    raise RuntimeError("the real scale was used")


@pytest.fixture
def flow(tmp_path):
    def write(body, name="flow", metadata="{}"):
        path = tmp_path / f"{name}.yaml"
        header = f"header: {{schema_version: 2.0.0, workflow_name: {name}, metadata: {metadata}}}\n"
        path.write_text(header + textwrap.dedent(body).removeprefix("\n"))
        return path

    return write


def test_a_deadline_holds_to_the_microsecond_across_crashes(stage, flow):
    run = stage.start(flow(LOAN))
    stage.advance(days=29)
    stage.crash_and_restart()
    stage.advance(timedelta(days=1, microseconds=-1))
    stage.crash_and_restart()
    with pytest.raises(Unfinished, match=r"has not ended yet(.|\n)*flow.yaml:3:7: flow waits in lend"):
        run.output  # noqa: B018

    stage.advance(microseconds=1)

    assert run.output == "overdue"


def test_a_result_moves_the_clock_only_as_far_as_it_must_and_is_never_forgotten(stage, flow):
    began, first = stage.now, stage.start(flow(LOAN))
    stage.advance(days=1)
    second = stage.start("flow", id="second")

    assert first.result() == "overdue"
    assert stage.now - began == timedelta(days=30)
    stage.run("second").send("back")
    stage.advance(days=4000)
    assert (first.output, second.output) == ("overdue", "returned")


def test_timers_fire_in_order_and_each_at_its_own_time(stage, flow):
    bell = stage.mock("bell")
    path = flow("""
        main:
          tasks:
            - wait_for: {timeout_sec: '{{ hours * 3600 }}'}
            - activity: {type: bell, input: {at: '{{ dt.datetime.now().timestamp() }}'}}
    """)
    began = stage.now.timestamp()
    for hours in (30, 2, 50, 11):
        stage.start(path, {"hours": hours})

    stage.advance(hours=47)

    assert [round((call["at"] - began) / 3600) for call in bell.calls] == [2, 11, 30]


def test_real_time_that_passes_between_calls_fires_no_timer(stage, flow):
    run = stage.start(flow(LOAN.replace("2592000", "0.001")))
    time.sleep(0.02)
    run.send("back")
    assert run.output == "returned"


def test_a_mock_keeps_the_retry_policy_and_answers_in_turn(stage, flow):
    mock = stage.mock(scale, OSError("jammed"), TimeoutError, [120])
    run = stage.start(flow(WEIGH))
    assert len(mock.calls) == 1

    stage.crash_and_restart()

    assert run.result() == [120]
    assert mock.calls == [{"parcel": 7}] * 3
    assert stage.start("flow").output == [120]


@dataclass
class Weight:
    grams: int


async def _weigh_later(parcel: int):
    await asyncio.sleep(0.01)
    return {"grams": parcel * activity.info().attempt}


@pytest.mark.parametrize("answer", [Weight(7), lambda parcel: Weight(parcel), _weigh_later, {"grams": 7}])
def test_an_answer_may_be_a_value_or_a_function(stage, flow, answer):
    stage.mock("scale", answer)
    assert stage.start(flow(WEIGH)).output == {"grams": 7}


def test_a_mock_outlasts_loading_the_real_activity(stage, flow, tmp_path):
    real = tmp_path / "real.py"
    real.write_text("from callboard import activity\n@activity\ndef scale(parcel): return 'real'")
    stage.deploy(real)
    assert stage.start(flow(WEIGH)).output == "real"
    stage.mock("scale", "mocked")
    stage.deploy(real)
    stage.crash_and_restart()
    assert stage.start("flow").output == "mocked"


def test_an_assertion_in_a_mock_fails_the_test_even_if_the_workflow_catches_it(stage, flow):
    def strict(parcel):
        assert parcel == 8, "the wrong parcel"

    stage.mock("scale", strict)
    with pytest.raises(AssertionError, match="the wrong parcel"):
        stage.start(flow("main: {activity: {type: scale, input: {parcel: 7}}, on_error: {catch: true}}"))


def test_a_failed_run_raises_its_error_with_its_place_and_can_be_retried(stage, flow):
    stage.mock("scale", WorkflowError("too heavy", "Overload"), 5)
    run = stage.start(flow(WEIGH))
    with pytest.raises(WorkflowError, match=r"too heavy\n.*Overload, in weigh at .*flow.yaml:3:7"):
        run.result()

    run.retry()

    assert run.output == 5
    assert run.history()[-1].kind == "ended"


def test_a_run_that_can_never_end_names_what_its_child_waits_for(stage, flow):
    flow("main: {task_name: listen, wait_for: {event: {event_type: whistle}}}", "guard")
    run = stage.start(flow("main: {workflow: {ref: guard, mode: sync}}"))
    with pytest.raises(Unfinished, match=r"can never end(.|\n)*guard waits in listen for .*whistle"):
        run.result()
    with pytest.raises(Unfinished, match="can never be answered"):
        run.request("hello")

    run.cancel()

    assert run.status().state == "cancelled"


def test_timers_that_never_stop_end_in_an_error(stage, flow):
    run = stage.start(flow("main: {state_machine: {initial_state: idle, states: [{name: idle, timeout_sec: 60}]}}"))
    stage.timeout = 0.1
    with pytest.raises(Unfinished, match=r"gave up after 0.1 s(.|\n)*flow waits in state_machine"):
        run.result()


def test_triggers_requests_and_dead_letters_work_on_a_stage(stage, flow):
    body = """
        main:
          state_machine:
            initial_state: open
            states: [{name: open}]
            event_source_topic: shelf
            transitions: [{trigger: {event_type: ask, action: {emit_event: {reply_to: '{{ event }}', data: 3}}}}]
    """
    triggers = """{triggers: [{topic: shelf, action: start_or_deliver, workflow_id: '{{ event["data"]["id"] }}'}]}"""
    stage.deploy(flow(body, metadata=triggers))
    stage.emit("shelf", "filled", {"id": "top"})
    stage.emit("shelf", "filled", {})

    assert stage.run("top").request("ask", topic="shelf") == 3
    assert len(stage.dead_letters()) == 1


def test_mistakes_in_a_test_are_refused_with_the_fix(stage, flow):
    with pytest.raises(InvalidDocument, match=r"or mock\(\) it"):
        stage.start(flow(WEIGH))
    with pytest.raises(Refused, match="only forward"):
        stage.advance(-1)
    with pytest.raises(Refused, match="cannot be mocked"):
        stage.mock("builtin.delay")
    with pytest.raises(Refused, match="is not an activity"):
        stage.mock(print)
    stage.mock("http.requests")
    with pytest.raises(Refused, match=r"did you mean 'http\.request'"):
        stage.start(flow(LOAN))

    async def in_async_code():
        stage.advance(1)

    with pytest.raises(Refused, match="AsyncStage"):
        asyncio.run(in_async_code())


def test_an_async_test_can_crash_the_node_in_the_middle_of_an_activity(flow):
    async def scenario():
        began = asyncio.Event()

        async def hang(parcel):
            began.set()
            await asyncio.Event().wait()

        async with AsyncStage() as stage:
            mock = stage.mock(scale, hang, 90)
            await stage.deploy(flow(WEIGH))
            run = stage.run((await stage.board.start("flow")).id)
            await began.wait()
            await stage.crash_and_restart()
            return await run.output, len(mock.calls)

    assert asyncio.run(scenario()) == (90, 2)


def test_a_parked_run_says_why(stage, flow, monkeypatch):
    monkeypatch.setattr("callboard.actors.runtime.catalog.catalog.Catalog.terms", lambda *_: 1 / 0)
    stage.mock("scale")
    with pytest.raises(Unfinished, match=r"flow is parked: .*ZeroDivisionError"):
        stage.start(flow(WEIGH)).result()
