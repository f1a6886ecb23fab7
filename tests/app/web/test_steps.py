"""What steps workflows use: approvals, forms, actions, secrets, tables, documents and agents."""

import asyncio
import json
from hashlib import sha256

import aiohttp
import pytest
from aiohttp import web

from callboard import activity

APPROVAL = {"type": "PbotApproval", "properties": {"comment": "Pay {{input.n}}?", "request_payload": {"n": "@input.n"}}}
HOLDS = {
    "name": "holds",
    "fields": [{"name": "ref", "type": "text", "required": True}, {"name": "due", "type": "numeric"}],
}


@activity
async def say() -> str:
    return "condition_not_met"


def form_of(*files, field="file", **fields):
    form = aiohttp.FormData(fields, quote_fields=False)
    for name, data in files:
        form.add_field(field, data, filename=name, content_type="application/octet-stream")
    return form


async def test_an_approval_pauses_a_run_and_is_decided_once(api):
    await api.steps("pay", APPROVAL | {"outputKey": "decision"})
    run_id = await api.start("pay", {"n": 5})

    paused = await api.reaches(run_id, "paused")
    assert (paused["workflow_id"], paused["current_step"], paused["context"]["input"]) == ("pay", 0, {"n": 5})
    pending = [{"run_id": run_id, "step_id": "0", "comment": "Pay 5?", "request_payload": {"n": 5}}]
    assert await api("GET /approvals") == await api(f"GET /approvals/{run_id}") == pending
    await api(f"POST /approvals/{run_id}/0", {"approved": "yes"}, 400)
    await api(f"POST /approvals/{run_id}/1", {"approved": True}, 409)
    await api("POST /approvals/unknown/0", {"approved": True}, 404)

    both = [api.raw(f"POST /approvals/{run_id}/0", {"approved": False, "comments": "no"}) for _ in range(2)]

    assert sorted(response.status for response in await asyncio.gather(*both)) == [200, 409]
    done = await api.reaches(run_id, "completed")
    assert done["output"] == {"decision": {"approved": False, "comment": "no"}}
    decision = {"__approved": False, "__comment": "no", "__answered_by": "admin"}
    assert done["context"] == {"input": {"n": 5}} | decision | done["output"]
    assert await api("GET /approvals") == []


async def test_a_completed_runs_context_has_the_last_decision_outside_its_loops(api):
    each = {"type": "loop", "properties": {"mode": "foreach", "items_path": [1], "actions_to_execute": [APPROVAL]}}
    await api.steps("thrice", APPROVAL, APPROVAL, each)
    run_id = await api.start("thrice", {"n": 5})
    for step_id, approved in (("0", False), ("1", True), ("2.0.0", False)):
        await api.reaches(run_id, "paused")
        await api(f"POST /approvals/{run_id}/{step_id}", {"approved": approved, "comment": step_id})

    context = (await api.reaches(run_id, "completed"))["context"]
    assert context == {"input": {"n": 5}, "__approved": True, "__comment": "1", "__answered_by": "admin"}


async def test_in_a_loop_each_item_is_approved_by_its_dotted_step_id(api):
    body = {"mode": "foreach", "items_path": "@input.items", "max_concurrency": 30, "actions_to_execute": [APPROVAL]}
    await api.steps("each", {"type": "loop", "properties": body})
    run_id = await api.start("each", {"items": list(range(30))})

    assert await api(f"POST /approvals/{run_id}/0.25.0", {"approved": True}) == {"run_id": run_id, "status": "paused"}

    assert [found["step_id"] for found in await api("GET /approvals")] == [f"0.{n}.0" for n in range(30) if n != 25]
    assert [found["step_id"] for found in await api("GET /approvals?offset=3&limit=1")] == ["0.3.0"]


@pytest.mark.parametrize(
    ("keys", "body", "output"),
    [
        (["po"], {"data": {"po": 1}}, {"po": 1}),
        (["po"], {"po": 1, "data": {"more": 2}}, {"po": 1, "data": {"more": 2}}),
        (["data"], {"data": {"a": 1}}, {"data": {"a": 1}}),
        (["data"], {"data": {"data": 1}}, {"data": 1}),
    ],
)
async def test_a_form_takes_its_fields_wrapped_or_bare_and_names_those_that_are_absent(api, keys, body, output):
    await api.steps("ask", {"type": "PbotForm", "properties": {"expected_keys": keys}})
    run_id = await api.start("ask")
    assert await api("GET /forms/pending") == [
        {"run_id": run_id, "step_id": "0", "expected_keys": keys, "expires_at": None}
    ]
    assert keys[0] in (await api(f"POST /forms/{run_id}/0/submit", {"other": 1}, 400))["error"]

    assert (await api(f"POST /forms/{run_id}/0/submit", body))["status"] == "completed"

    assert (await api(f"GET /runs/{run_id}/status"))["output"] == output


async def test_a_false_gate_shows_as_its_own_status(api):
    await api.steps("gated", APPROVAL, condition={"equal": ["@input.go", True]})

    await api.reaches(await api.start("gated", {"go": False}), "condition_not_met")
    assert (await api("POST /workflows/gated/run", {"input": {"go": False}}))["status"] == "condition_not_met"


async def test_an_output_that_looks_like_that_of_a_false_gate_is_only_an_output(api):
    await api.wfspec("plain", "output: {status: condition_not_met}\nmain: {set: []}")
    step = {"type": "say", "properties": {}, "outputKey": "status"}
    await api.board.deploy(say)
    await api.steps("open", step, condition={"equal": ["@input.go", True]})

    for workflow in ("plain", "open"):
        result = await api(f"POST /workflows/{workflow}/run", {"input": {"go": True}})

        assert (result["status"], result["output"]) == ("completed", {"status": "condition_not_met"})
        assert (await api(f"GET /runs/{result['run_id']}/status"))["status"] == "completed"


@pytest.mark.parametrize(
    ("task", "status"), [("wait_for: {event: {event_type: go}}", "running"), ("raise: {message: stop}", "failed")]
)
async def test_a_task_whose_name_begins_with_a_number_is_no_step(api, task, status):
    await api.wfspec("trial", f"main: {{task_name: 30 day trial, {task}}}")

    assert (await api.reaches(await api.start("trial"), status))["current_step"] == "30 day trial"


async def test_the_current_step_within_a_loop_is_the_loop_even_after_the_workflow_is_withdrawn(api):
    loop = {"mode": "foreach", "items_path": "@input.items", "actions_to_execute": [APPROVAL]}
    await api.board.deploy(say)
    await api.steps("each", {"type": "say", "properties": {}}, {"type": "loop", "properties": loop})
    run_id = await api.start("each", {"items": [1], "n": 1})
    assert (await api.reaches(run_id, "paused"))["current_step"] == 1

    await api("DELETE /workflows/each")

    assert (await api(f"GET /runs/{run_id}/status"))["current_step"] == 1


async def test_an_action_uses_a_secret_that_is_never_shown(api, receiver):
    assert await api("POST /org-config", {"key": "api:erp", "value": "s3cret"}, 201) == {
        "key": "api:erp",
        "value": "********",
    }
    file = {"action_name": "ping", "kind": "http", "url": "http://127.0.0.1:1", "http_method": "GET"}
    assert await api("POST /actions", file, 201) == file | {"id": "ping"}
    await api("POST /actions", file, 409)
    await api("POST /workflows", file, 400)
    file |= {"url": receiver.url, "headers": {"X-Key": "orgconfig:api:erp"}}
    assert [await api("PUT /actions/ping", file)] == await api("GET /actions") == [await api("GET /actions/ping")]
    await api.steps("call", {"type": "ping", "properties": {}})

    assert (await api("POST /workflows/call/run"))["status"] == "completed"

    assert receiver.received[0][0]["X-Key"] == "s3cret"
    assert await api("GET /org-config") == [{"key": "api:erp", "value": "********"}]
    await api("DELETE /org-config/api:erp")
    await api("DELETE /actions/ping")
    assert await api("GET /org-config") == await api("GET /actions") == []
    assert [tool["name"] for tool in await api("GET /builtin-actions")] == ["gmail_send", "slack_post"]


async def test_a_tables_rows_are_written_read_changed_and_audited(api):
    assert await api("POST /custom-tables", HOLDS, 201) == HOLDS == await api("GET /custom-tables/holds")
    await api("POST /custom-tables", HOLDS, 409)
    first = await api("POST /custom-tables/holds/rows", {"ref": "a", "due": 1}, 201)
    await api("POST /custom-tables/holds/insert", {"ref": "b"}, 201)
    await api("POST /custom-tables/holds/bulk-insert", {"rows": [{"ref": "c"}, {"ref": "c"}]}, 201)
    await api("POST /custom-tables/holds/bulk-insert", {"rows": [{"ref": "d"}, {"due": 1}]}, 400)

    assert await api(f"PATCH /custom-tables/holds/rows/{first['_id']}", {"due": 2}) == first | {"due": 2}
    assert await api("PUT /custom-tables/holds/update", {"where": {"ref": "c"}, "fields": {"due": 3}}) == {"updated": 2}

    assert [(row["ref"], row["due"]) for row in await api("GET /custom-tables/holds/rows")] == [
        ("a", 2),
        ("b", None),
        ("c", 3),
        ("c", 3),
    ]
    assert len(await api("GET /custom-tables/holds/rows", params={"where": '{"ref": "c"}'})) == 2
    assert len(await api("GET /custom-tables/holds/audit")) == 7
    await api("PATCH /custom-tables/holds/rows/99", {"due": 2}, 404)
    await api("DELETE /custom-tables/holds")
    await api("GET /custom-tables/holds/rows", status=404)


async def test_a_document_is_uploaded_versioned_downloaded_and_deleted(api):
    data = b"\xef\xbb\xbfref\r\na\r\n"
    details = {"name": 'März "list"', "tags": '["a", "b"]', "metadata": '{"by": "kim"}', "ttl_days": "2"}

    document = (await api("POST /documents", form_of(("list.csv", data), **details), 201))["document"]

    assert (document["name"], document["content_type"], document["tags"]) == ('März "list"', "text/csv", ["a", "b"])
    assert (document["checksum_sha256"], document["metadata"]) == (sha256(data).hexdigest(), {"by": "kim"})
    again = await api("POST /documents", form_of(("copy.csv", data)), 201)
    assert (again["deduplicated"], again["document"]["id"]) == (True, document["id"])
    path = f"/documents/{document['id']}"
    assert (await api(f"POST {path}/versions", form_of(("list.csv", b"ref\nb\n")), 201))["current_version"] == 2
    download = await api.raw(f"GET {path}/download?version=1")
    assert (await download.read(), download.content_disposition.filename) == (data, 'März "list"')
    await api(f"PATCH {path}", {"tags": ["c"]})
    assert [found["id"] for found in await api("GET /documents?tag=c")] == [document["id"]]
    assert (await api("GET /documents/storage-usage"))["versions"] == 2
    await api(f"DELETE {path}")
    await api(f"GET {path}", status=404)
    assert (await api(f"GET {path}/audit"))[-1]["action"] == "deleted"


async def test_documents_come_in_bulk_and_from_a_url(api, receiver):
    files = form_of(("a.txt", b"a"), ("b.json", b"[1]"), field="files", tags="x, y")
    receiver.script = [web.Response(body=b"%PDF\xff", content_type="application/pdf"), 404]

    both = await api("POST /documents/bulk-upload", files, 201)
    fetched = await api("POST /documents/from-url", {"url": f"{receiver.url}/files/report"}, 201)

    assert [(found["name"], found["tags"]) for found in both] == [("a.txt", ["x", "y"]), ("b.json", ["x", "y"])]
    assert (fetched["document"]["name"], fetched["document"]["size_bytes"]) == ("report", 5)
    assert "404" in (await api("POST /documents/from-url", {"url": receiver.url}, 400))["error"]
    await api("POST /documents/from-url", {"url": "not a URL"}, 400)
    await api("POST /documents", {"file": "x"}, 400)
    await api("POST /documents", b"--b\r\nbroken", 400, headers={"Content-Type": "multipart/form-data; boundary=b"})


def turn(action, **action_input):
    content = json.dumps({"thought": f"now {action}", "action": action, "action_input": action_input})
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": content}}
    return {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


@pytest.fixture
def model(receiver, monkeypatch):
    monkeypatch.setenv("CALLBOARD_OPENAI_BASE_URL", receiver.url)
    monkeypatch.setenv("CALLBOARD_OPENAI_API_KEY", "unused")
    return receiver


async def test_an_agent_pauses_for_a_person_and_goes_on_to_its_answer(api, model):
    await api.wfspec("lookup", "output: 7\nmain: {set: [{x: 1}]}")
    model.script = [
        turn("lookup"),
        turn("__pause_for_human__", question="Sure?"),
        turn("__complete__", answer="7", confidence=0.5),
    ]
    brief = {"objective": "Find {{it}}", "model": "m", "tools": [{"type": "workflow", "name": "lookup"}]}

    paused = await api("POST /agents/execute", brief)
    run_id = paused["agent_run_id"]
    assert (paused["status"], paused["question"], paused["objective"]) == ("paused", "Sure?", "Find {{it}}")
    assert [agent["agent_run_id"] for agent in await api("GET /agents?status=paused")] == [run_id]
    assert await api("GET /agents?status=running") == []
    await api(f"POST /agents/{run_id}/resume", {"input": "quite sure"})
    await api.reaches(run_id, "completed")

    done = await api(f"GET /agents/{run_id}/status?include_trace=true")
    assert (done["final_answer"], done["confidence"], done["iterations"], len(done["triggered_runs"])) == (
        "7",
        0.5,
        3,
        1,
    )
    assert done["trace"] == await api(f"GET /agents/{run_id}/trace")
    assert b"quite sure" in model.received[-1][1]
    await api(f"POST /agents/{run_id}/resume", {"input": "again"}, 409)
    assert [found["name"] for found in await api("GET /workflows")] == ["lookup"]


async def test_the_trace_of_an_agent_in_a_workflow_is_still_there_when_the_run_has_ended(api, model):
    model.script = [turn("__log_progress__", message="half"), turn("__complete__", answer="7")]
    await api.steps("count", {"type": "loop", "properties": {"mode": "react", "objective": "Count", "model": "m"}})
    run_id = await api.start("count")

    context = (await api.reaches(run_id, "completed"))["context"]

    assert (context["__agent"]["objective"], context["agent_result"]["answer"]) == ("Count", "7")
    assert [entry["action"] for entry in context["__agent"]["trace"]] == ["__log_progress__", "__complete__"]
    assert await api(f"GET /agents/{run_id}/trace") == context["__agent"]["trace"]
    assert (await api(f"GET /agents/{run_id}/status"))["final_answer"] == "7"


async def test_an_agent_builds_on_an_earlier_one_and_can_be_cancelled(api, model):
    model.script = [turn("__complete__", answer="the first answer"), turn("__pause_for_human__", question="?")]
    first = await api("POST /agents/execute", {"objective": "One", "model": "m"})
    brief = {"objective": "Two", "model": "m", "previous_run_id": first["agent_run_id"]}

    run_id = (await api("POST /agents/execute?async=true", brief, 202))["agent_run_id"]
    await api.reaches(run_id, "paused")

    assert b"the first answer" in model.received[-1][1]
    assert (await api(f"DELETE /agents/{run_id}"))["status"] == "cancelled"
    assert (await api(f"GET /agents/{run_id}/status"))["objective"] == "Two"
    await api("POST /agents/execute", {"objective": "x", "on_stuck": {"action": "shrug"}}, 400)
    await api("GET /agents/unknown/status", status=404)
