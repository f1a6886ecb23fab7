"""Publishing, starting, watching and steering runs of each language."""

import asyncio
import json
import re
import textwrap
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

import callboard
from callboard.bus.broker import NoAnswer
from callboard.bus.memory import MemoryBroker
from callboard.cli.commands.runs import _wait_lines
from callboard.web.api import ROUTES, metrics

DOUBLE = "input: {x: 0}\noutput: '{{ x * 2 }}'\nmain: {set: [{y: 1}]}"
WAITER = """
    output: '{{ heard }}'
    main: {wait_for: {event: {event_type: wake}}, output: {as: heard}}
"""
COUNTER = """
    context: {total: 0}
    main:
      state_machine:
        initial_state: counting
        event_source_topic: counters
        states: [{name: counting}]
        transitions:
          - trigger:
              event_type: add
              action:
                tasks:
                  - set: [{total: '{{ total + event["data"]["amount"] }}'}]
                  - emit_event: {reply_to: '{{ event }}', data: '{{ total }}'}
"""
BY_KEY = """{triggers: [{topic: counters, workflow_id: '{{ event["data"]["id"] }}', action: start_or_deliver}]}"""


@callboard.workflow
async def shout(ctx: callboard.Context, text: str) -> str:
    return text.upper()


async def test_a_workflow_is_created_listed_replaced_and_withdrawn(api):
    first = await api.steps("empty", {"type": "PbotApproval", "properties": {"comment": "one"}})
    assert (first["id"], first["name"], first["language"], first["version"]) == ("empty", "empty", "steps", "1")
    assert first["definition"] == {"actions": [{"type": "PbotApproval", "properties": {"comment": "one"}}]}
    waiting = await api.start("empty")
    file = {"name": "empty", "definition": {"actions": [{"type": "PbotApproval", "properties": {"comment": "two"}}]}}

    await api("POST /workflows", file, 409)
    await api("PUT /workflows/other", file, 404)
    assert "not 'empty'" in (await api("PUT /workflows/empty", file | {"name": "other"}, 400))["error"]
    assert (await api("PUT /workflows/empty", file))["version"] == "2"
    assert [found["version"] for found in await api("GET /workflows")] == ["2"]
    assert (await api("GET /workflows/1%2Fempty")) == first

    await api("DELETE /workflows/empty")
    assert await api("GET /workflows") == []
    await api("POST /workflows/empty/execute", {}, 404)
    assert (await api(f"POST /approvals/{waiting}/0", {"approved": True}))["status"] == "completed"
    assert (await api("POST /workflows", file, 201))["version"] == "3"


async def test_a_json_file_comes_back_as_it_was_saved(api):
    definition = {"actions": [{"type": "PbotApproval", "properties": {"comment": "😀", "request_payload": 1e22}}]}
    saved = "\ufeff" + json.dumps({"name": "w", "definition": definition}, indent="\t").replace("\n", "\r\n")

    assert (await api("POST /workflows", saved.encode(), 201))["definition"] == definition


async def test_withdrawing_a_workflow_ends_its_own_schedule(api):
    await api.steps("nightly", {"type": "PbotApproval", "properties": {"comment": "?"}}, schedule={"every": "1d"})
    assert [found["wfspec_name"] for found in await api("GET /schedules")] == ["nightly"]

    await api("DELETE /workflows/nightly")

    assert await api("GET /schedules") == []


async def test_a_faulty_document_is_refused_with_the_place_of_each_problem(api):
    refusal = await api("POST /workflows", "header: {schema_version: 2.0.0, workflow_name: w}\nmain: {sett: []}", 400)

    assert "sett" in refusal["error"]
    assert refusal["problems"][0]["line"] == 2


async def test_one_call_runs_a_workflow_to_its_end(api):
    await api.wfspec("double", DOUBLE)
    await api.board.deploy(shout)

    done = await api("POST /workflows/double/run", {"input": {"x": 21}, "id": "d"})

    assert done == {"run_id": "d", "status": "completed", "output": 42, "error": None}
    assert (await api("POST /workflows/shout/run", {"input": "hi"}))["output"] == "HI"
    assert (await api("GET /workflows/shout"))["language"] == "python"
    assert (await api("GET /runs/d/status"))["context"] == {"input": {"x": 21}}


@pytest.mark.parametrize("verb", ["execute", "run"])
async def test_a_start_that_cannot_be_made_says_why(api, verb):
    await api.wfspec("waiter", WAITER)
    await api.start("waiter", id="used")

    for workflow, body, status, cause in [
        ("waiter", {"id": "used"}, 409, "exists"),
        ("waitre", {}, 404, "did you mean 'waiter'"),
        ("waitre", {"id": "new"}, 404, "did you mean 'waiter'"),
        ("waiter", {"x": 1}, 400, "unknown field `x`"),
        ("waiter", {"input": [1]}, 400, "must be a mapping"),
        ("waiter", {"id": ""}, 400, "not empty"),
        ("waiter", "{", 400, "not JSON"),
    ]:
        assert cause in (await api(f"POST /workflows/{workflow}/{verb}", body, status))["error"]


async def test_a_wait_that_times_out_gives_the_run_to_come_back_to(api):
    await api.wfspec("waiter", WAITER)
    run_id = 'a/b {c} 100% é?#"'
    path = f"/runs/{quote(run_id, safe='')}"

    waiting = await api("POST /workflows/waiter/run", {"id": run_id, "timeout": 0}, 202)
    assert (waiting["run_id"], waiting["status"]) == (run_id, "running")
    await api(f"GET {path}/result?timeout=0", status=202)
    assert "wake" in (await api(f"GET {path}"))["waiting"][0]["waits_for"]
    await api(f"POST {path}/events/wake", {"n": 1}, 202, headers={"X-Sender": "me", "Cookie": "a=b"})

    event = (await api(f"GET {path}/result"))["output"]
    assert event["data"] == {"n": 1}
    assert event["metadata"]["http"]["headers"]["x-sender"] == "me"
    assert not {"authorization", "cookie"} & event["metadata"]["http"]["headers"].keys()


async def test_a_failed_run_shows_its_error_and_can_be_retried(api):
    failures = [ValueError("not yet")]

    @callboard.activity
    async def flaky() -> int:
        if failures:
            raise callboard.PermanentError(str(failures.pop()), "TooEarly")
        return 7

    await api.board.deploy(flaky)
    await api.wfspec("w", "output: '{{ x }}'\nmain: {activity: {type: flaky}, output: {as: x}}")

    failed = await api("POST /workflows/w/run", {"id": "r"})
    assert (failed["status"], failed["error"]["error_type"]) == ("failed", "TooEarly")
    await api("POST /runs/r/events/any", status=409)
    await api("POST /runs/r/retry")

    assert (await api("GET /runs/r/result"))["output"] == 7
    assert [item["kind"] for item in await api("GET /runs/r/history")].count("retried") == 1
    assert "only a failed or parked" in (await api("POST /runs/r/retry", status=400))["error"]


async def test_runs_are_stopped_filtered_and_paged(api):
    await api.wfspec("waiter", WAITER)
    for run_id in "abc":
        await api.start("waiter", id=run_id)

    assert await api("POST /runs/a/cancel") == {"run_id": "a", "status": "cancelled"}
    assert (await api("POST /runs/b/terminate", {"reason": "stuck"}))["status"] == "terminated"

    assert (await api("GET /runs/b/status"))["error"]["error_message"] == "stuck"
    assert [run["id"] for run in await api("GET /runs?state=running")] == ["c"]
    first = await api.raw("GET /runs?workflow=waiter&limit=2")
    rest = await api.raw(f"GET {first.links['next']['url'].path_qs}")
    assert [run["id"] for run in await first.json() + await rest.json()] == ["c", "b", "a"]
    assert (first.headers["X-Total-Count"], "Link" in rest.headers) == ("3", False)
    await api("GET /runs?state=asleep", status=400)
    for line in ("GET /runs/z/status", "GET /runs/z/result", "GET /runs/z/history", "POST /runs/z/cancel"):
        await api(line, status=404)


async def test_values_that_json_lacks_are_written_as_the_command_line_writes_them(api):
    await api.wfspec(
        "odd", """output: '{{ {1: (1, 2), None: {3}, "r": range(2), "f": float("nan")} }}'\nmain: {set: [{x: 1}]}"""
    )

    assert (await api("POST /workflows/odd/run"))["output"] == {"1": [1, 2], "null": [3], "r": [0, 1], "f": None}


async def test_a_request_gives_the_reply_and_a_repeat_of_its_key_gives_the_first_reply(api):
    await api.wfspec("counter", COUNTER, BY_KEY)
    once = {"headers": {"Idempotency-Key": "k"}}

    assert await api("POST /requests/counters/add", {"id": "c", "amount": 2}) == 2
    assert await api("POST /runs/c/requests/add?topic=counters", {"amount": 3}, **once) == 5
    assert await api("POST /runs/c/requests/add?topic=counters", {"amount": 3}, **once) == 5
    await api("POST /runs/c/requests/subtract?topic=counters", {}, 409)
    await api("POST /runs/c/requests/add?topic=unheard&timeout=0.01", {}, 504)
    await api("POST /requests/nobody/add", {}, 404)


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/events/orders/created", {"n": 1}, {"Idempotency-Key": "e-1"}),
        ("/events/orders", {"n": 1}, {"ce-specversion": "1.0", "ce-id": "e-1", "ce-source": "s", "ce-type": "created"}),
        (
            "/events/orders",
            {"specversion": "1.0", "id": "e-1", "source": "s", "type": "created", "data": {"n": 1}},
            {"Content-Type": "application/cloudevents+json"},
        ),
    ],
)
async def test_an_event_fires_a_trigger_once_however_often_it_is_posted(api, path, body, headers):
    await api.wfspec(
        "w",
        "input: {n: 0}\noutput: '{{ n }}'\nmain: {set: [{x: 1}]}",
        "{triggers: [{topic: orders, event_type: created}]}",
    )

    for _ in range(2):
        assert await api(f"POST {path}", body, 202, headers=headers) == {"event_id": "e-1"}

    [run] = await api("GET /runs")
    assert (await api(f"GET /runs/{run['id']}/result"))["output"] == 1
    assert [trigger["workflow"] for trigger in await api("GET /triggers")] == ["w"]


@pytest.mark.parametrize(
    "headers", [{}, {"Idempotency-Key": "k"}, {"ce-specversion": "1.0", "ce-id": "7", "ce-source": "s", "ce-type": "t"}]
)
async def test_a_run_sees_an_event_under_the_id_that_its_sender_was_given(api, headers):
    await api.wfspec("waiter", WAITER)
    await api.start("waiter", id="r")

    accepted = await api("POST /runs/r/events/wake", {}, 202, headers=headers)

    assert (await api("GET /runs/r/result"))["output"]["event_id"] == accepted["event_id"]
    assert accepted["event_id"] == headers.get("ce-id", accepted["event_id"])


async def test_a_run_joins_its_callers_trace_whether_it_is_started_directly_or_by_a_trigger(api):
    body = """output: '{{ [__sys_info__["trace_id"], __sys_info__["enable_otel_trace"]] }}'\nmain: {set: [{x: 1}]}"""
    await api.wfspec("w", body, "{triggers: [{topic: t}]}")
    sampled = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}

    runs = [await api("POST /workflows/w/run", headers=sampled) for _ in range(2)]

    assert [run["output"] for run in runs] == [["ab" * 16, True]] * 2
    assert await api("POST /requests/t/go", headers=sampled) == ["ab" * 16, True]
    assert (await api("POST /workflows/w/run", headers={"traceparent": "junk"}))["output"][1] is False


async def test_dead_letters_are_listed_resent_and_purged(api):
    await api.wfspec("counter", COUNTER, BY_KEY)
    for _ in range(2):
        await api("POST /events/counters/add", {"amount": 1}, 202)
    first, second = await api("GET /dead-letters")
    assert await api("GET /dead-letters?offset=1&limit=1") == [second]

    resent = await api("POST /dead-letters/resend", {"ids": [first["id"]], "data": {"id": "c", "amount": 1}})

    assert resent == {first["id"]: None}
    assert (await api("GET /runs/c"))["workflow"] == "counter"
    await api("POST /dead-letters/purge", {}, 400)
    assert await api("POST /dead-letters/purge", {"ids": None}) == {"purged": 1}


async def test_waiting_runs_are_upgraded(api):
    text = (await api.wfspec("counter", COUNTER, BY_KEY))["text"]
    await api("POST /requests/counters/add", {"id": "c", "amount": 2})
    await api("PUT /workflows/counter", text.replace("total + event", "total - event"))

    assert (await api("POST /workflows/counter/upgrade"))["upgraded"] == ["c"]

    assert await api("POST /requests/counters/add", {"id": "c", "amount": 5}) == -3


async def test_a_schedule_is_made_paused_fired_and_deleted(api):
    await api.wfspec("double", DOUBLE)
    plan = {"workflow": "double", "spec": {"cron": "0 3 * * *"}, "input": {"x": 2}}

    await api("POST /schedules", plan | {"id": "ops/nightly"}, 201)
    await api("POST /schedules", plan | {"id": "ops/nightly"}, 409)
    assert (await api("POST /schedules/ops/nightly/pause", {"note": "audit"}))["paused"] is True
    await api("PUT /schedules/ops/nightly", plan | {"input": {"x": 4}})
    fired = await api("POST /schedules/ops/nightly/trigger")

    assert (await api(f"GET /runs/{quote(fired['run_id'], safe='')}/result"))["output"] == 8
    assert (await api("POST /schedules/ops/nightly/resume"))["paused"] is False
    await api("DELETE /schedules/ops/nightly")
    await api("GET /schedules/ops/nightly", status=404)


async def test_metrics_count_runs_and_keep_their_labels_bounded(api, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_WORKFLOWS", 1)
    for name in ("first", "second", "third"):
        await api.wfspec(name, DOUBLE)
        await api(f"POST /workflows/{name}/run")
    await api.steps("asking", {"type": "PbotApproval", "properties": {"comment": "?"}})
    await api.start("asking")
    await api("GET /approvals")
    await api("GET /no/such/route", status=404)

    families = text_string_to_metric_families(await (await api.raw("GET /metrics")).text())

    found = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert found["callboard_runs_started_total",] == 4
    assert found["callboard_runs_stopped_total", "completed", "first"] == 1
    assert found["callboard_runs_stopped_total", "completed", "other"] == 2
    assert found["callboard_runs", "running", "other"] == found["callboard_runs_asking", "approval"] == 1
    assert found["callboard_http_responses_total", "/workflows/{workflow}/run", "200"] == 3
    assert found["callboard_http_responses_total", "unknown", "404"] == found["callboard_store_up",] == 1


async def test_a_caller_who_waits_while_the_node_stops_is_given_the_runs_id(served, until):
    api = await served()
    await api.wfspec("waiter", WAITER)
    waiting = asyncio.create_task(api("POST /workflows/waiter/run", status=202))
    [run] = await until(lambda: api("GET /runs"))

    api.command.process.terminate()

    assert (await waiting)["run_id"] == run["id"]
    assert api.command.code == 0


async def test_without_its_store_the_node_is_alive_but_not_ready_and_calls_end(api, monkeypatch):
    await api.wfspec("double", DOUBLE)
    for patience in ("declaring.PATIENCE_SEC", "health._STORE_PATIENCE_SEC", "metrics._STORE_PATIENCE_SEC"):
        monkeypatch.setattr(f"callboard.web.api.{patience}", 0.05)

    async def no_answer(*_):
        raise NoAnswer

    for call in ("append", "read_last", "read_next", "last_sequence"):
        monkeypatch.setattr(MemoryBroker, call, no_answer)

    await api("GET /health")
    await api("GET /health/ready", status=503)
    await api("POST /workflows/double/execute", status=503)
    await api("POST /workflows/double/run", {"timeout": 0}, 503)
    assert "callboard_store_up 0.0" in await (await api.raw("GET /metrics")).text()


@pytest.mark.parametrize("odd", ["%FF", "%ED%A0%80", "%00", "%0D%0A", "%2F", "*", "%C2%B2", "9" * 5000])
async def test_odd_text_in_a_path_or_a_query_is_no_server_error(api, odd):
    await api("POST /custom-tables", {"name": "t", "fields": [{"name": "x", "type": "json"}]}, 201)
    failures = []
    for route in ROUTES:
        path = re.sub(r"{.*?}", odd[: 5000 // max(len(route.parts), 1)], route.path.replace("s/{name}/", "s/t/"))
        query = "".join(f"&{name}={odd[:400]}" for name in ("topic", "workflow", "tag", "namespace", "id_contains"))
        url = URL(f"{api.url}{path}?{query}", encoded=True)
        async with api.session.request(route.method, url, headers={"Authorization": f"Bearer {api.token}"}) as response:
            failures += [(route.path, await response.text())] if response.status >= 500 else []

    assert failures == []


async def test_a_routes_process_is_published_started_and_given_its_external_result(api):
    text = """
        name: sign-off
        input_schema: {type: object, properties: {copies: {type: integer}}, required: [copies]}
        tasks:
          - {id: ask, action: {type: external}, switch: end}
        output: "$: input.copies"
    """
    assert (await api("POST /workflows", textwrap.dedent(text), 201))["language"] == "routes"
    assert "copies" in (await api("POST /workflows/sign-off/execute", {"input": {}}, 400))["error"]
    run_id = await api.start("sign-off", {"copies": 2})
    assert (await api(f"GET /runs/{run_id}/status"))["status"] == "running"

    await api(f"POST /runs/{run_id}/events/ask?topic=external", {}, 202)

    assert (await api.reaches(run_id, "completed"))["output"] == 2


async def test_a_call_that_keeps_failing_shows_in_its_status_its_page_and_the_metrics(api, until):
    options = "{retry_policy: {max_attempts: 0, initial_interval_sec: 600}}"
    call = f"{{type: nats.request, input: {{subject: nobody}}, options: {options}}}"
    await api.wfspec("stubborn", f"main: {{activity: {call}}}")
    await api.start("stubborn", id="s")

    async def retried():
        return [wait for wait in (await api("GET /runs/s"))["waiting"] if wait["attempt"]]

    [wait] = await until(retried)
    await api("GET /runs")
    page = await (await api.raw("GET /ui/run?id=s")).text()
    families = text_string_to_metric_families(await (await api.raw("GET /metrics")).text())

    assert (wait["attempt"], wait["next_try"]) == (2, wait["until"])
    assert wait["last_error"].startswith("NoRespondersError")
    assert re.search("Attempt 2 is due .* failed with <code>NoRespondersError", page)
    lines = _wait_lines((await api.board.run("s").status()).waiting[0])
    assert re.search(r"retry attempt 2 at .*\n  after NoRespondersError", lines)
    found = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert found["callboard_attempts_failed_total", "nats.request"] == 1
    assert 0 < found["callboard_oldest_wait_seconds", "stubborn"] < 600


async def test_a_run_is_paused_and_resumed(api):
    await api.wfspec("waiter", WAITER)
    await api("POST /workflows/waiter/execute", {"id": "r"}, status=202)

    assert (await api("POST /runs/r/pause"))["status"] == "paused"
    assert (await api("GET /runs/r/result?timeout=0", status=202))["status"] == "paused"
    assert (await api("POST /runs/r/resume"))["status"] == "running"


async def test_runs_are_found_by_label_and_the_next_page_goes_on_from_the_last_row(api):
    await api.wfspec("w", "main: {wait_for: {event: {}}}")
    for number in range(5):
        await api.start("w", id=f"R{number}", labels={"site": "a=b", "odd": number % 2})

    first = await api.raw("GET /runs?label=site=a=b&label=odd=0&id_contains=r&started_after=1h&limit=2")
    assert [(run["id"], run["labels"]["odd"]) for run in await first.json()] == [("R4", "0"), ("R2", "0")]
    await api.start("w", id="R6", labels={"site": "a=b", "odd": 0})
    second = await api.raw(f"GET {first.links['next']['url'].raw_path_qs}")
    assert [run["id"] for run in await second.json()] == ["R0"]
    assert "Link" not in second.headers


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("stat=failed", "unknown parameter 'stat'; did you mean 'state'?"),
        ("state=failed&state=running", "'state' is given twice"),
        ("label=a=1&label=a=2", "'a' is given twice"),
        ("label=a", "NAME=TEXT"),
        ("started_after=2031", "neither a time"),
        ("in_state_over=-1", "in_state_over"),
        ("after=x", "not a place in a list"),
    ],
)
async def test_a_filter_that_is_unknown_or_unclear_is_refused(api, query, words):
    assert words in (await api(f"GET /runs?{query}", status=400))["error"]


async def test_a_bulk_action_takes_its_filter_from_the_query(api):
    await api.wfspec("w", "output: '{{ got[\"data\"] }}'\nmain: {wait_for: {event: {}}, output: {as: got}}")
    for number in range(4):
        await api.start("w", id=f"r{number}", labels={"odd": number % 2})
    send = {"action": "send", "event_type": "go", "data": [1]}

    assert (await api("POST /bulk?label=odd=1", send | {"dry_run": True}))["sample"] == ["r1", "r3"]
    for query, body, words in (
        ("", send, "needs a filter"),
        ("lable=odd=1", send, "did you mean 'label'"),
        ("label=odd=1&dry_run=true", send, "unknown parameter"),
        ("label=odd=1", send | {"at_most": 1}, "2 runs pass"),
        ("label=odd=1", send | {"force": True}, "takes no force"),
    ):
        assert words in (await api(f"POST /bulk?{query}", body, 400))["error"]
    assert await api("GET /bulk") == []
    started = await api("POST /bulk?label=odd=1", send, 202)
    await api.board.bulk.job(started["id"]).wait()

    report = await api(f"GET /bulk/{started['id']}")
    assert (report["state"], report["done"]) == ("finished", 2)
    assert await api("GET /bulk") == [await api(f"POST /bulk/{started['id']}/stop")] == [report]
    assert [await api.board.run(run.id).result() for run in await api.board.list(state="completed")] == [[1], [1]]
    await api("GET /bulk/other", status=404)
