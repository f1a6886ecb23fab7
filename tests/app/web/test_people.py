"""Named tokens, assignees, and the record of who did what."""

import pytest
from support.waiting import eventually

ASKING = """
input: {assignee: null}
output: '{{ answer }}'
main:
  activity:
    type: builtin.ask
    input:
      title: Pay?
      assignee: '{{ assignee }}'
      fields: {type: object, required: [answered_by], properties: {answered_by: {type: string}, note: {type: string}}}
  output: {as: answer}
"""
DOOR = """
main:
  state_machine:
    initial_state: shut
    states: [{name: shut}, {name: gone, is_terminal: true}]
    transitions: [{from_state: shut, to_state: gone, trigger: {event_type: kick}}]
"""
WAITER = "main: {wait_for: {event: {event_type: go}}}"
FAILING = "main: {activity: {type: builtin.delay, input: {duration: '{{ 1 / 0 }}'}}}"


async def names_in(api, run_id):
    return [item["by"] for item in await api(f"GET /runs/{run_id}/history") if "by" in item]


async def test_a_token_from_the_command_line_works_on_two_nodes_until_it_is_revoked(cli, served):
    first = await served()
    url = cli("url", "--data", "data").out.strip()
    second = await served(CALLBOARD_NATS=url)

    def command(*arguments):
        return cli(*arguments, "--nats", url)

    token = command("token", "create", "kim", "--role", "viewer", "--expires", "90d").out.strip()
    for node in (first, second):
        assert await node.using(token)("GET /me") == {
            "name": "kim",
            "roles": ["viewer"],
            "groups": [],
            "namespace": None,
        }
    assert [(row["name"], "token" in row) for row in command("token", "list").output] == [("kim", False)]
    stored = [path.read_bytes() for path in (cli.folder / "data").rglob("*.blk")]
    assert any(b"kim" in content for content in stored)
    assert not any(token[-48:].encode() in content for content in stored)

    assert command("token", "revoke", "kim").code == 0

    async def is_refused_by_both():
        return [(await node.using(token).raw("GET /me")).status for node in (first, second)] == [401, 401]

    await eventually(is_refused_by_both)
    assert [entry["action"] for entry in command("audit").output] == ["token.revoke", "token.create"]


@pytest.mark.parametrize(
    ("plan", "status", "cause"),
    [
        ({"name": "admin"}, 400, "differ from 'admin'"),
        ({"name": "a b"}, 400, "a token's name"),
        ({"name": "kim"}, 409, "exists"),
        ({"role": "king"}, 400, "role"),
        ({"expires": "soon"}, 400, "expires"),
        ({"expires": -1}, 400, "expires"),
    ],
)
async def test_a_bad_plan_for_a_token_is_refused(api, plan, status, cause):
    await api.person("kim", "viewer")
    assert cause in (await api("POST /tokens", {"name": "lee", "role": "viewer"} | plan, status))["error"]


async def test_only_its_assignee_sees_and_answers_a_question_and_the_workflow_reads_the_name(api):
    await api.wfspec("pay", ASKING)
    for run_id, assignee in {"kims": "kim", "lees": "lee", "teams": "finance", "open": None}.items():
        await api.reaches(await api.start("pay", {"assignee": assignee}, id=run_id), "paused")
    kim, operator = await api.person("kim", "approver", groups=["finance"]), await api.person("op", "operator")
    asked = {question["run_id"]: question["id"] for question in (await api("GET /inbox"))["questions"]}

    inbox = await kim("GET /inbox")
    assert ([question["run_id"] for question in inbox["questions"]], inbox["total"]) == (["kims", "teams", "open"], 3)
    assert list(inbox["questions"][0]["fields"]["properties"]) == ["note"]
    assert await kim("GET /inbox/lees") == []
    for other in (kim, operator):
        await other(f"POST /inbox/lees/{asked['lees']}", {"answer": {}}, 403)
    await operator("POST /runs/lees/events/answer?topic=callboard.inbox", {}, 403)
    await operator("POST /bulk?id=lees", {"action": "send", "event_type": "answer", "topic": "callboard.inbox"}, 403)
    await kim(f"POST /inbox/kims/{asked['kims']}", {"answer": {}, "by": "lee"}, 403)

    await kim(f"POST /inbox/teams/{asked['teams']}", {"answer": {"answered_by": "lee"}})
    assert (await api("GET /runs/teams/result"))["output"] == {"answered_by": "kim"}
    assert await names_in(api, "teams") == ["admin", "kim"]


async def test_a_sender_cannot_approve_by_sending_an_event(api):
    await api.steps("buy", {"type": "PbotApproval", "properties": {"comment": "Buy?"}})
    await api.reaches(await api.start("buy", id="b"), "paused")
    sender = await api.person("shop", "sender")

    await sender("POST /runs/b/events/decision?topic=approval", {"approved": True}, 403)
    await sender("POST /runs/b/requests/decision?topic=approval", {"approved": True}, 403)

    await api.reaches("b", "paused")


async def test_history_names_whoever_started_fed_or_steered_a_run(api):
    await api.wfspec("door", DOOR)
    people = {name: await api.person(name, "operator") for name in "abcdef"}
    await people["a"].start("door", id="d")
    await api("PUT /workflows/door", "header: {schema_version: 2.0.0, workflow_name: door}\n# The next." + DOOR)

    await people["b"]("POST /runs/d/events/knock", {}, 202)
    await people["c"]("POST /runs/d/pause")
    await people["d"]("POST /runs/d/resume")
    await people["e"]("POST /workflows/door/upgrade", {})
    await people["f"]("POST /bulk?workflow=door", {"action": "cancel"}, 202)
    await api.reaches("d", "cancelled")

    assert await names_in(api, "d") == list("abcdef")


async def test_history_names_whoever_published_the_event_that_started_a_run_and_whoever_retried_it(api):
    await api.wfspec("fail", FAILING, "{triggers: [{topic: t, action: start, workflow_id: f}]}")
    await (await api.person("shop", "sender"))("POST /events/t/x", {}, 202)
    await api.reaches("f", "failed")

    await (await api.person("op", "operator"))("POST /runs/f/retry")

    assert await names_in(api, "f") == ["shop", "op"]


async def test_the_audit_log_lists_deploys_and_changes_to_secrets_tokens_and_schedules(api):
    kim = await api.person("kim", "admin")
    await kim.wfspec("wait", WAITER)
    await kim("POST /org-config", {"key": "api:bank", "value": "hunter2"}, 201)
    await kim("POST /schedules", {"id": "beat", "workflow": "wait", "spec": {"every_sec": 3600}}, 201)
    await kim("POST /schedules/default/beat/pause", {})
    await kim("DELETE /workflows/wait")

    entries = await api("GET /audit?by=kim")

    actions = ["deploy", "secret.upload", "schedule.create", "schedule.pause", "undeploy"]
    assert [entry["action"] for entry in reversed(entries)] == actions
    assert "hunter2" not in str(entries)
    assert [(entry["by"], entry["subject"]) for entry in await api("GET /audit?action=token")] == [("admin", "kim")]
