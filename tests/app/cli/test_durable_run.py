"""`run --data`, with its process interrupted, killed and started again."""

import asyncio
import json
import random
import re
import signal
import time

import psutil
import pytest

import callboard

STEPS = 200
KILLS = 24

PAYMENT = """
    output: '{{ receipt }}'
    main:
      activity:
        type: http.request
        input: {method: POST, url: '{{ url }}/7', output_json: true}
      output: {data: '{{ _["json"] }}', as: receipt}
"""


def durably(flow, run_id="one", **values):
    return "run", flow, "--data", "data", "--id", run_id, "--input", json.dumps(values)


def servers_on(folder):
    """The ids of the nats-servers on a data folder, and of the shells that watch them."""
    return [
        process.pid for process in psutil.process_iter(["cmdline"]) if str(folder) in (process.info["cmdline"] or ())
    ]


def test_a_finished_id_gives_its_result_again_and_repeats_nothing(cli, service):
    command = durably(cli.workflow(PAYMENT), url=service.url)
    assert cli(*command).output == 49
    again = cli(*command)
    assert again.output == 49
    assert "already ended" in again.err
    assert service.calls == [7]


def test_the_id_of_another_workflow_is_refused(cli):
    assert cli(*durably(cli.workflow("main: {set: []}", "first"))).output == {}
    assert "'first'" in cli(*durably(cli.workflow("main: {set: []}", "second"))).refusal


def test_a_run_that_timed_out_goes_on_under_the_id_that_was_printed_and_its_own_version(cli):
    body = "output: %s\nmain: {wait_for: {event: {}}}"
    stopped = cli("run", cli.workflow(body % "old"), "--data", "data", "-t", "0.1")
    assert stopped.code == 3
    run_id = re.search(r"--id (\S+)", stopped.err)[1]
    picked_up = cli(*durably(cli.workflow(body % "new"), run_id), "--events", cli.write("e.jsonl", "{}"))
    assert picked_up.output == "old"
    assert "has changed" in picked_up.err


def test_a_second_process_on_the_folder_is_refused_and_damages_nothing(cli, service, until):
    service.may_answer.clear()
    command = durably(cli.workflow(PAYMENT), url=service.url)
    first = cli.start(*command)
    until(lambda: service.calls)

    assert f"in use by process {first.process.pid}" in cli(*command).refusal

    service.may_answer.set()
    assert first.output == 49
    assert cli(*command).output == 49
    assert service.calls == [7]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_lets_an_unsafe_call_finish(cli, service, until, number):
    service.may_answer.clear()
    command = durably(cli.workflow(PAYMENT), url=service.url)
    first = cli.start(*command)
    until(lambda: service.calls)

    first.process.send_signal(number)
    until(lambda: "The run is kept" in first.err)
    service.may_answer.set()

    assert first.code == 128 + number
    assert cli(*command).output == 49
    assert service.calls == [7]


def test_an_unsafe_call_cut_off_by_a_kill_is_never_sent_twice(cli, service, until):
    service.may_answer.clear()
    command = durably(cli.workflow(PAYMENT), url=service.url)
    first = cli.start(*command)
    until(lambda: service.calls)

    first.kill()
    service.may_answer.set()

    assert "may or may not have taken effect" in cli(*command).failure["error_message"]
    assert service.calls == [7]


def test_a_scripted_event_is_not_sent_again_when_the_run_is_picked_up(cli, until):
    flow = cli.workflow("""
        output: '{{ [first, second] }}'
        main:
          tasks:
            - {wait_for: {event: {}}, output: {data: '{{ _["data"] }}', as: first#}}
            - {wait_for: {event: {}}, output: {data: '{{ _["data"] }}', as: second}}
    """)
    first = cli.start(*durably(flow), "--events", cli.write("e.jsonl", '{"data": "a"}'))
    until(lambda: "first: a" in first.err)
    first.kill()
    assert cli(*durably(flow), "--events", cli.write("e.jsonl", '{"data": "a"}\n{"data": "b"}')).output == ["a", "b"]


def test_a_run_parked_for_want_of_its_activity_resumes_once_that_is_loaded(cli):
    code = cli.write("mill.py", "from callboard import activity\n@activity\ndef grind(grain): return f'{grain} flour'")
    mill = """
        output: '{{ flour }}'
        main:
          tasks:
            - {wait_for: {event: {}}, output: {as: delivery}}
            - {activity: {type: grind, input: {grain: '{{ delivery["data"] }}'}}, output: {as: flour}}
    """
    milling = (*durably(cli.workflow(mill, "mill"), "mill"), "--with", code)
    assert cli(*milling, "-t", "0.1").code == 3

    farm = cli.workflow("main: {emit_event: {target_workflow_id: mill, data: rye}}", "farm")
    assert cli(*durably(farm, "farm")).output == {}

    async def stored_status():
        async with callboard.serve(data=cli.folder / "data") as board:
            return await board.run("mill").status()

    status = asyncio.run(stored_status())
    assert status.state == "parked"
    assert "grind" in status.reason
    assert cli(*milling).output == "rye flour"


def test_ten_megabytes_of_input_and_result_survive_restarts(cli):
    text = random.Random(0).randbytes(5 * 2**20).hex()
    flow = cli.workflow("output: '{{ text[::-1] }}'\nmain: {wait_for: {event: {}}}")
    command = ("run", flow, "--data", "data", "--id", "large")
    assert cli(*command, "-i", "@" + cli.write("in.json", json.dumps({"text": text})), "-t", "0.1").code == 3
    for options in (["--events", cli.write("e.jsonl", "{}")], []):
        is_intact = cli(*command, *options).output == text[::-1]  # A failing assert would compute the difference.
        assert is_intact


@pytest.mark.parametrize("seed", [1, 2])
def test_a_long_run_killed_at_arbitrary_points_repeats_at_most_the_call_in_flight(cli, service, until, seed):
    flow = cli.workflow("""
        output: '{{ squares }}'
        main:
          tasks:
            - loop:
                in: '{{ range(steps) }}'
                do:
                  activity:
                    type: http.request
                    input: {method: GET, url: '{{ url }}/{{ item }}', output_json: true}
                  output: {data: '{{ _["json"] }}'}
              output: {as: squares}
            - wait_for: {event: {event_type: no_more_kills}}
    """)
    command = durably(flow, url=service.url, steps=STEPS)
    chance, data = random.Random(seed), cli.folder.resolve() / "data"
    lives = []

    def end_of_life():
        service.drain()
        lives.append(service.calls[sum(map(len, lives)) :])

    def kill_somewhere():
        running = cli.start(*command)
        goal = min(STEPS, len(set(service.calls)) + chance.randint(1, 20))

        def go_on_until(condition):
            until(lambda: condition() or len(set(service.calls)) >= goal or running.process.poll() is not None)

        def go_on_for(longest_sec):
            deadline = time.monotonic() + chance.uniform(0, longest_sec)
            go_on_until(lambda: time.monotonic() > deadline)

        match chance.choice(["starting", "recovering", "working", "working"]):
            case "starting":
                go_on_for(0.4)
            case "recovering":
                go_on_until(psutil.Process(running.process.pid).children)
                go_on_for(0.4)
            case "working":
                go_on_until(lambda: False)
                time.sleep(chance.uniform(0, 0.005))
        running.kill()
        assert running.code == -signal.SIGKILL, running.err

    for _ in range(KILLS):
        kill_somewhere()
        end_of_life()
    last = cli(*command, "--events", cli.write("e.jsonl", '{"event_type": "no_more_kills"}'))
    end_of_life()

    assert last.output == [n * n for n in range(STEPS)]
    made = 0
    for calls in filter(None, lives):
        assert calls[0] in (made - 1, made)
        made = calls[-1] + 1
        assert calls == list(range(calls[0], made))
    assert made == STEPS
    until(lambda: not servers_on(data))


def test_the_server_does_not_outlive_a_killed_process(cli, until):
    running = cli.start(*durably(cli.workflow("main: {tasks: [{set: [{up#: 1}]}, {wait_for: {event: {}}}]}")))
    until(lambda: "up: 1" in running.err)
    data = cli.folder.resolve() / "data"
    (server,) = psutil.Process(running.process.pid).children()
    assert server.pid in servers_on(data)
    running.kill()
    until(lambda: not servers_on(data))
