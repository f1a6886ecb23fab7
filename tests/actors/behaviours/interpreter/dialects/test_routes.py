"""Routes processes at work."""

import json
from itertools import pairwise

import pytest
from support.counterparts import free_port
from support.dialect_documents import acting, fetch, process, required, stop, task

import callboard
from callboard.actors.runtime.run.slot import Slot


def test_a_fetch_posts_json_with_the_ids_of_its_run_and_task(theatre, service):
    action = fetch(service.url + "/a?n=${ 1 + 1 }", body={"third": "$: 1 / 3"}, headers={"x-genroc-task-id": "forged"})
    assert theatre.start(acting(action), id="r-1").result() is None
    [call] = service.calls
    assert (call.method, call.path, call.body) == ("POST", "/a?n=2", '{"third":0.%s}' % ("3" * 34))
    assert call.headers["Content-Type"] == "application/json"
    assert (call.headers["X-Genroc-Instance-Id"], call.headers.get_all("X-Genroc-Task-Id")) == ("r-1", ["only"])


@pytest.mark.parametrize(("method", "body"), [("put", "a=1"), ("get", "")])
def test_a_text_body_goes_as_it_is_and_a_get_has_none(theatre, service, method, body):
    theatre.output(acting(fetch(service.url, method=method, body="a=1")))
    assert (service.calls[0].method, service.calls[0].body) == (method.upper(), body)


@pytest.mark.parametrize(
    ("reply", "accepted", "code", "message"),
    [
        ((418, "  " + "é" * 400), [], "http.418", "é" * 255),
        (200, ["4xx"], "http.200", "the reply had the status 200, and no body"),
        ((404, "<html>"), ["404"], "output.parse", None),
        ((200, "NaN"), [], "output.parse", None),
        ("hang up", [], "http.disconnected", None),
    ],
)
def test_a_fetch_that_goes_wrong_has_a_code_for_the_way(theatre, service, reply, accepted, code, message):
    service.replies["/"] = [reply]
    error = theatre.output(acting(fetch(service.url, accepted_status=accepted)))
    assert (error["code"], error["task"]) == (code, "only")
    assert message in (None, error["message"])


def test_a_call_that_never_left_is_told_from_one_that_got_no_reply(theatre, service):
    service.replies["/"] = [service.stall]
    assert theatre.output(acting(fetch(f"http://127.0.0.1:{free_port()}")))["code"] == "pre.error"
    code = theatre.output(acting(fetch(service.url), timeout=300))["code"]
    assert code == "http.timeout" or (code, service.calls) == ("pre.timeout", [])  # The latter on a stalled machine.


@pytest.mark.parametrize(
    "document",
    [acting(fetch("http://x"), timeout=0), *(acting({"type": "delay", "for": f"$: {n}"}) for n in ("-1", "1 / 2"))],
)
def test_an_impossible_time_cannot_be_caught(theatre, document):
    assert theatre.failure(document).error_type == "engine.expression"


def test_retries_share_one_counter_and_wait_between_half_and_all_of_the_curve(theatre, service):
    service.replies["/"] = [500, 500, 500, 429]
    curve = {"attempts": 9, "delay": "100s", "factor": 3, "max_delay": "10m"}
    rules = [{"code": ["http.5%"], "retry": curve}, {"code": ["%429"], "retry": 3}]
    run = theatre.start(acting(fetch(service.url), on_error=rules))
    assert theatre.failure_of(run).error_type == "http.429"
    assert len(service.calls) == 4
    moments = [item.at for item in run.history() if item.kind in ("started", "timer_fired")]
    waits = [(later - earlier).total_seconds() for earlier, later in pairwise(moments)]
    assert all(full / 2 <= wait <= full for wait, full in zip(waits, (100, 300, 600), strict=True))
    warnings = [item for item in run.history() if item.attempt_of is not None]
    assert [item.detail.partition(" failed with http.500: ")[0] for item in warnings] == [
        f"attempt {number} of {warnings[0].attempt_of}" for number in (1, 2, 3)
    ]


def test_a_failed_visit_keeps_the_earlier_output_and_each_visit_has_its_own_retries(theatre, service):
    service.replies["/"] = [500, (200, 1), 500, (200, 2), 503]
    ask = task("ask", fetch(service.url), "$ask", output="$: self.result", on_error=[{"retry": 1, "goto": "$tell"}])
    tasks = ask, task("tell", switch="next"), task("later", output="$: [outputs.ask, error.code]")
    assert theatre.output(process(*tasks, output="$: outputs.later")) == [2, "http.503"]
    assert len(service.calls) == 6


@pytest.mark.parametrize(("only_once", "calls"), [(False, 2), (True, 1)])
def test_a_post_cut_short_by_a_crash_is_made_again_unless_it_is_only_once(theatre, service, only_once, calls):
    service.replies["/"] = [service.stall, (200, {"code": "done"})]
    theatre.deploy(acting(fetch(service.url), only_once=only_once))
    assert theatre.crash_when(lambda: service.calls).result()["code"] == (
        "only_once.interrupted" if only_once else "done"
    )
    assert len(service.calls) == calls


def test_an_activity_has_one_attempt_and_its_error_type_is_part_of_the_code(theatre):
    calls = []

    @callboard.activity(retry=callboard.Retry(max_attempts=5))
    def share(among: int) -> float:
        calls.append(among)
        return 3 / among

    def sharing(among):
        return acting(
            {"type": "activity", "name": "share", "input": {"among": among}, "result_schema": {"type": "integer"}}
        )

    assert theatre.output(share, sharing(1)) == 3
    assert [theatre.output(sharing(n))["code"] for n in (0, 2)] == ["activity.ZeroDivisionError", "output.invalid"]
    assert calls == [1, 0, 2]


def test_each_visit_takes_one_kept_event_and_a_misfit_leaves_the_deadline_alone(theatre):
    answer = {"type": "external", "input": {"round": "$: outputs.ask ?? 0"}, "result_schema": {"type": "integer"}}
    total = "$: (self.previous ?? 0) * 10 + self.result"
    ask = task("ask", answer, "$ask", output=total, timeout="1m", on_error=[{"retry": 1, "goto": "end"}])
    run = theatre.start(process(task("nap", {"type": "delay", "for": 5000}, "next"), ask, output="$: outputs.ask"))
    for data in (1, "two", 3):
        run.send("ask", data, topic="external")
    theatre.stage.advance(60)
    [wait] = run.status().waiting
    run.send("ask", 4.5, topic="external")
    assert (wait.task, wait.asks["input"]) == ("ask", {"round": 13})
    assert run.status().waiting[0].until == wait.until
    theatre.stage.advance(60)
    run.send("ask", 5, topic="external")  # The retry waits its minute again.
    assert run.result() == 135
    assert sum(item.kind == "unconsumed" for item in run.history()) == 2


def test_a_delay_wakes_at_its_instant_and_at_once_for_a_past_one(theatre):
    instant = int(theatre.stage.now.timestamp() + 500) * 1000
    past = task("past", {"type": "delay", "until": "2001-01-01"}, "next")
    run = theatre.start(process(past, task("soon", {"type": "delay", "until": instant})))
    [wait] = run.status().waiting
    assert (wait.task, round(wait.until.timestamp() * 1000)) == ("soon", instant)


SETTINGS = required(apiKey={"type": "string", "secret": True})
SETTINGS["properties"] |= {
    "size": {"type": "integer", "default": 1},
    "on": {"type": "boolean"},
    "note": {"type": "string"},
}


def test_config_is_read_from_the_environment_when_the_run_starts(theatre, monkeypatch):
    output = "$: [config.size, config.on, config.note]"
    document = process(task("nap", {"type": "delay", "for": "1h"}), config_schema=SETTINGS, output=output)
    assert "CALLBOARD_MAIN_API_KEY" in theatre.refusal(document)
    for name, value in {
        "GLOBAL_API_KEY": "k",
        "GLOBAL_SIZE": "2",
        "MAIN_SIZE": "x",
        "MAIN_ON": "",
        "GLOBAL_ON": "true",
    }.items():
        monkeypatch.setenv(f"CALLBOARD_{name}", value)
    assert "config.size must be integer" in theatre.refusal(document)
    monkeypatch.setenv("CALLBOARD_MAIN_SIZE", "3")
    run = theatre.start(document)
    monkeypatch.setenv("CALLBOARD_MAIN_SIZE", "4")
    theatre.stage.crash_and_restart()
    assert run.result() == [3, True, None]


def test_a_secret_is_read_at_each_call_and_is_never_stored(theatre, service, monkeypatch):
    @callboard.activity
    def measure(key: str) -> int:
        return len(key)

    service.replies["/"] = [lambda call: (401, f"bad {call.headers['Authorization']}")]
    call = fetch(service.url, headers={"Authorization": "Key ${ config.apiKey }"}, body=["$: config.size"])
    sized = {"type": "activity", "name": "measure", "input": {"key": "$: config.apiKey + '!'"}, "result_schema": {}}
    tasks = (
        task("nap", {"type": "delay", "for": "1h"}, "next"),
        task("size", sized, "next", output="$: self.result"),
        task("call", call, on_error=[{"goto": "end"}]),
    )
    monkeypatch.setenv("CALLBOARD_MAIN_API_KEY", "first-secret")
    run = theatre.start(measure, process(*tasks, config_schema=SETTINGS, output="$: [outputs.size, error.message]"))
    assert run.status().variables["config"] == {"size": 1}
    monkeypatch.setenv("CALLBOARD_MAIN_API_KEY", "second-secret")
    assert run.result() == [14, "bad Key ***"]
    assert (service.calls[0].headers["Authorization"], service.calls[0].body) == ("Key second-secret", "[1]")
    assert "-secret" not in repr(run.history())
    again = theatre.stage.start("main")
    monkeypatch.delenv("CALLBOARD_MAIN_API_KEY")
    assert theatre.failure_of(again).error_type == "engine.config"


def errand(url="http://unused"):
    """Waits `ms`, and then ends in the way that `then` says."""
    arms = [
        {"case": f"input.then == '{code}'", **stop(way, code)} for way, code in (("raise", "late"), ("panic", "lost"))
    ]
    arms += [{"case": "input.then == 'call'", "goto": "next"}, {"goto": "end"}]
    tasks = task("wait", {"type": "delay", "for": "$: input.ms"}, arms), task("call", fetch(url + "/${ input.ms }"))
    schema = required(ms={"type": "integer", "maximum": 9000}, then="string")
    return process(*tasks, name="errand", input_schema=schema, output="$: input.ms")


def errands(*plans):
    over = [{"ms": ms, "then": then} for ms, then in plans]
    return acting({"type": "child_list", "name": "errand", "over": over, "result_schema": {"type": "integer"}})


def test_the_raise_with_the_lowest_index_is_routed_once_the_siblings_have_finished(theatre, service):
    error = theatre.output(errand(service.url), errands((9000, "call"), (500, "late"), (1, "late")))
    assert error == {"code": "late", "message": "it is late", "task": "only", "child_index": 1}
    assert len(service.calls) == 1


def test_a_failure_outranks_a_raise_and_passes_every_rule(theatre):
    assert theatre.failure(errand(), errands((1, "late"), (2, "lost"))).error_type == "lost"


def test_no_child_starts_if_one_input_does_not_conform(theatre, service):
    assert theatre.failure(errand(service.url), errands((1, "call"), (9001, "end"))).error_type == "engine.input"
    assert service.calls == []


def test_a_retry_resumes_only_the_children_that_failed(theatre, service):
    service.replies["/2"] = [500, 200]
    run = theatre.start(errand(service.url), errands((1, "call"), (2, "call")))
    assert theatre.failure_of(run).error_type == "http.500"
    run.retry()
    assert run.result() == [1, 2]
    assert [call.path for call in service.calls] == ["/1", "/2", "/2"]


def test_a_retry_does_not_repeat_the_action_of_a_task_that_raised_after_it(theatre, service):
    run = theatre.start(process(task("pay", fetch(service.url), [stop("raise", "odd")])))
    with pytest.raises(callboard.Refused):
        run.retry()
    assert len(service.calls) == 1


@pytest.mark.parametrize("passes_it_on", [False, True])
def test_a_grandparent_catches_a_raise_only_if_the_parent_raises_too(theatre, passes_it_on):
    call = {"type": "child", "name": "errand", "input": {"ms": 1, "then": "late"}}
    middle = process(task("t", call, on_error=[stop("raise", "again")] * passes_it_on), name="middle")
    run = theatre.start(errand(), middle, acting({"type": "child", "name": "middle", "result_schema": {}}))
    assert run.result()["code"] == "again" if passes_it_on else theatre.failure_of(run).error_type == "late"


def test_a_child_map_gives_each_output_under_its_key_and_an_element_may_be_any_value(theatre):
    double = process(task("t"), name="double", input_schema={"type": "number"}, output="$: input * 2")
    children = {
        key: {"name": "double", "input": n, "result_schema": {"type": "number"}} for key, n in (("z", 0), ("a", 1.5))
    }
    assert theatre.output(double, acting({"type": "child_map", "children": children})) == {"a": 3, "z": 0}


@pytest.mark.parametrize(
    ("call", "word"),
    [
        ({"name": "nobody"}, "'nobody'"),
        ({"version": 2}, "no version"),
        ({"input": {"ms": 1}}, "input.then is required"),
        ({"input": {"ms": "$: 4 / 2", "then": ""}}, "input.ms must be integer"),
        ({"input": {"ms": "$: [1][0]", "then": ""}}, "can be null"),
        ({"input": {"ms": "$: input", "then": ""}}, "unknown"),
        ({"result_schema": {"type": "string"}}, "could miss the result_schema"),
    ],
)
def test_a_call_that_could_miss_its_child_is_refused(theatre, call, word):
    action = {"type": "child", "name": "errand", "input": {"ms": 1, "then": "end", "extra": 1}} | call
    theatre.deploy(errand())
    assert word in theatre.refusal(process(task("t", action), input_schema={}))


def test_a_parent_keeps_the_child_that_was_newest_when_it_was_published(theatre):
    def child(version):
        return process(task("t"), name="child", output=version)

    parent = acting({"type": "child", "name": "child", "result_schema": {}})
    assert theatre.output(child(1), parent) == 1
    assert theatre.output(child(2)) == 1
    assert theatre.output(parent) == 2
    assert theatre.start(parent).status().version == "2"
    assert theatre.output(acting({"type": "child", "name": "child", "version": 1, "result_schema": {}})) == 1


def test_a_process_calls_its_own_version_until_the_nesting_limit(theatre):
    def recursive(last):
        down = {"type": "child", "name": "main", "input": {"n": "$: input.n - 1"}, "result_schema": {"type": "string"}}
        nap = task("nap", {"type": "delay", "for": 1}, [{"case": "input.n == 0", "goto": "end"}, {"goto": "next"}])
        tasks = nap, task("down", down, output="$: self.result")
        return process(*tasks, input_schema=required(n="integer"), output=f"$: outputs.down ?? '{last}'")

    run = theatre.start(recursive("old"), given={"n": 2})
    theatre.deploy(recursive("new"))
    assert run.result() == "old"
    assert theatre.failure(given={"n": -1}).error_type == "engine.spawn"


def test_the_state_of_a_goto_loop_does_not_grow(theatre, monkeypatch):
    count = task("count", {"type": "delay", "for": 1000}, "$count", output="$: (self.previous ?? 1000) + 1")
    run = theatre.start(process(count))
    sizes, snapshots, take = [], [], Slot.take
    monkeypatch.setattr(Slot, "take", lambda slot, step: take(slot, step) or snapshots.append(slot.snapshot()))
    for _ in range(2):
        theatre.stage.advance(150)
        sizes.append(len(snapshots[-1]))
    assert run.status().variables == {"outputs": {"count": 1300}}
    assert sizes[1] <= sizes[0] + 2  # Its counter of timers takes another byte now and then.


def test_yaml_keeps_dates_clock_times_and_keys_as_text_and_follows_anchors(theatre):
    document = """
        name: main
        tasks:
          - {id: a, output: &same {day: 2031-03-04, at: 17:15, on: 1, 404: gone}, switch: next}
          - {id: b, output: *same, switch: end}
        output: '$: outputs.b'
    """
    assert json.dumps(theatre.output(document)) == '{"day": "2031-03-04", "at": "17:15", "on": 1, "404": "gone"}'


def test_a_child_that_cannot_start_passes_every_rule(theatre):
    parent = acting({"type": "child", "name": "child", "result_schema": {}})
    child = process(task("t"), name="child", config_schema=required(region="string"))
    assert theatre.failure(child, parent).error_type == "engine.config"
    catalog = theatre.board.catalog
    theatre.on_board(lambda _: catalog.withdraw(catalog.current()[0]))
    assert theatre.failure().error_type == "engine.definition"


def test_a_reply_over_the_value_limit_can_be_caught(cli, service):
    service.replies["/"] = [(200, ["x" * 5000])]
    flow = cli.write("main.json", json.dumps(acting(fetch(service.url))))
    assert cli("run", flow, CALLBOARD_MAX_VALUE_BYTES="2000").output["code"] == "output.too_large"
