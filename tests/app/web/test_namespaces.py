"""Two teams on one store."""

import hmac
import json

import aiohttp
import pytest
from support.waiting import eventually

COUNTER = """
main:
  state_machine:
    initial_state: waiting
    states: [{name: waiting}, {name: done, is_terminal: true}]
    transitions: [{from_state: waiting, to_state: done, trigger: {event_type: go}}]
"""
ENTITY = """{triggers: [{topic: default, action: start_or_deliver, workflow_id: '{{ event["data"]["id"] }}'}]}"""
STATE = """
input: {value: null}
output: '{{ [old, common, secrets] }}'
main:
  tasks:
    - activity: {type: builtin.state.get_state, input: {namespace: n, key: k}}
      output: {as: old}
    - activity: {type: builtin.state.get_state, input: {namespace: n, key: k, in_global_ns: true}}
      output: {as: common}
    - activity: {type: builtin.secret.list}
      output: {as: secrets}
    - activity: {type: builtin.state.set_state, input: {namespace: n, key: k, value: '{{ value }}'}}
    - activity: {type: builtin.state.set_state, input: {namespace: n, key: k, value: '{{ value }}', in_global_ns: true}}
"""
INNER = """
output: '{{ it }}'
main:
  activity: {type: builtin.state.get_state, input: {namespace: n, key: k}, options: {enable_cache: true}}
  output: {as: it}
"""
OUTER = """
input: {text: ''}
output: '{{ it }}'
main: {activity: {type: builtin.execute_workflow, input: {wfspec: {content: '{{ text }}'}}}, output: {as: it}}
"""
LATER = """
from pathlib import Path
import callboard

@callboard.activity
async def note(path: str) -> None:
    Path(path).write_text(await callboard.activity.fetch_secret("KEY"))

@callboard.workflow
async def later(ctx, path: str) -> None:
    ctx.queue(note, path)
"""
TABLE = {"name": "stock", "fields": [{"name": "item", "type": "text"}]}


@pytest.fixture
def shop(api):
    return api.using(api.token, "shop")


@pytest.fixture
def depot(api):
    return api.using(api.token, "depot")


async def ids(api, line="GET /runs"):
    return sorted(run["id"] for run in await api(line))


async def test_an_event_goes_only_through_the_triggers_of_its_senders_namespace(api, shop, depot):
    for team in (shop, depot):
        await team.wfspec("count", COUNTER, "{triggers: [{topic: t, action: start}]}")
    till = await api.person("till", "operator", namespace="shop")

    await till("POST /events/t/x", {}, 202)
    await till("POST /events/unheard/x", {}, 202)
    await depot("POST /events/unheard/y", {}, 202)

    assert [run["namespace"] for run in await api("GET /runs")] == ["shop"]
    assert [letter["event"]["event_type"] for letter in await till("GET /dead-letters")] == ["x"]
    assert await till("POST /dead-letters/purge", {"ids": None}) == {"purged": 1}
    assert [letter["event"]["event_type"] for letter in await api("GET /dead-letters")] == ["y"]


@pytest.mark.parametrize("action", ["start_or_deliver", "deliver", "start"])
async def test_a_trigger_that_meets_another_namespaces_run_leaves_it_alone(api, shop, depot, action):
    await depot.wfspec("count", COUNTER)
    await depot.start("count", id="same")
    await shop.wfspec("count", COUNTER, ENTITY.replace("start_or_deliver", action))
    before = await api("GET /runs/same/history")

    await shop("POST /events/default/go", {"id": "same"}, 202)
    await api("POST /events/default/go", {"id": "same"}, 202)
    for asker in (shop, api):
        assert (await asker.raw("POST /requests/default/go", {"id": "same"})).status in (404, 409)

    assert ["another namespace" in letter["reason"] for letter in await shop("GET /dead-letters")] == [True, True]
    assert await depot("GET /dead-letters") == []
    assert await api("GET /runs/same/history") == before


async def test_an_event_that_is_held_for_an_id_does_not_go_to_another_namespaces_run(api, shop, depot):
    await depot.wfspec("count", COUNTER)
    await shop.wfspec("count", COUNTER, ENTITY.replace("start_or_deliver", "deliver, hold_sec: 600"))
    await shop("POST /events/default/go", {"id": "same"}, 202)
    await api.board.listing.catch_up()

    await depot.start("count", id="same")

    assert (await api("GET /runs/same"))["machine_state"] == "waiting"
    assert [item for item in await depot("GET /runs/same/history") if "event" in item] == []
    assert len(await shop("GET /dead-letters")) == 1


async def test_a_token_chooses_only_ids_of_its_own_and_its_bulk_actions_stay_in_its_namespace(api, shop, depot):
    for team in (shop, depot):
        await team.wfspec("count", COUNTER)
    await depot.start("count", id="theirs")
    till = await api.person("till", "operator", namespace="shop")

    for run_id in ("theirs", "unused"):
        await till("POST /workflows/count/execute", {"id": run_id}, 403)
    await till.start("count", id="shop:1")
    report = await till("POST /bulk?id=*", {"action": "cancel", "id": "all"}, 202)
    await till.reaches("shop:1", "cancelled")

    assert (report["id"], report["sample"]) == ("shop:all", ["shop:1"])
    assert await ids(till, "GET /bulk") == await ids(api, "GET /bulk") == ["shop:all"]
    assert await ids(api, "GET /runs?state=running") == ["theirs"]


async def test_a_token_has_its_own_schedules_and_they_start_only_its_own_workflows(api, shop, depot):
    for team in (shop, depot):
        await team.wfspec("count", COUNTER)
    till, plan = await api.person("till", "operator", namespace="shop"), {"spec": {"every_sec": 3600}}

    await till("POST /schedules", plan | {"id": "beat", "workflow": "/depot/count"}, 403)
    await till("POST /schedules", plan | {"id": "depot/beat", "workflow": "/shop/count"}, 403)
    await till("POST /schedules", plan | {"id": "beat", "workflow": "count"}, 201)
    await till("POST /schedules/shop/beat/trigger")

    assert [found["schedule_id"] for found in await till("GET /schedules")] == ["shop/beat"]
    assert [run["namespace"] for run in await till("GET /runs")] == ["shop"]


async def test_runs_use_their_namespaces_state_and_secrets_and_share_the_global_ones(api, shop, depot):
    async def run(team, value):
        return (await team("POST /workflows/state/run", {"input": {"value": value}}))["output"]

    for team in (api, shop, depot):
        await team.wfspec("state", STATE)
    await shop("POST /org-config", {"key": "api:bank", "value": "hunter2"}, 201)

    assert await run(shop, 1) == [None, None, ["api:bank"]]
    assert await run(depot, 2) == [None, 1, []]
    assert await run(api, 3) == [None, 2, []]
    assert await run(shop, 4) == [1, 3, ["api:bank"]]


async def test_steps_use_their_namespaces_tables_and_documents(shop, depot):
    read = {"left": "@input.note", "right": [], "matchOn": ["item"]}
    write = {"table": "stock", "operation": "write", "keys": ["item"], "values": ["rope"]}
    for team in (shop, depot):
        await team("POST /custom-tables", TABLE, 201)
        await team.steps("note", {"type": "matcher", "properties": read}, {"type": "custom-table", "properties": write})
    form = aiohttp.FormData()
    form.add_field("file", json.dumps([{"item": "rope"}]), filename="note.json")
    given = {"input": {"note": "doc:" + (await shop("POST /documents", form, 201))["id"]}}

    assert (await shop("POST /workflows/note/run", given))["status"] == "completed"
    assert (await depot("POST /workflows/note/run", given))["status"] == "failed"

    assert [row["item"] for row in await shop("GET /custom-tables/stock/rows")] == ["rope"]
    assert await depot("GET /custom-tables/stock/rows") == []


async def test_a_namespaces_document_is_reported_to_a_webhook(api, shop, receiver):
    await shop("POST /webhooks", {"event": "document.uploaded", "url": receiver.url, "secret": "s"}, 201)
    form = aiohttp.FormData()
    form.add_field("file", "{}", filename="note.json")

    await shop("POST /documents", form, 201)

    await receiver.count_reaches(1)
    assert receiver.bodies[0]["payload"]["namespace"] == "shop"


async def test_a_queued_call_uses_the_secrets_of_the_run_that_queued_it(api, cli):
    api.board.namespace = "shop"
    await api.board.secrets.put("KEY", "of the shop")
    await api.board.deploy(cli.folder / cli.write("later.py", LATER))
    api.board.namespace = "default"

    await api.board.execute("/shop/later", str(note := cli.folder / "note"))

    await eventually(lambda: note.exists() and note.read_text() == "of the shop")


async def test_an_embedded_workflow_and_a_cached_result_use_the_runs_namespace(api, shop, depot):
    for team in (shop, depot):
        await team.wfspec("state", STATE)
        await team("POST /workflows/state/run", {"input": {"value": team.namespace}})
        await team.wfspec("look", OUTER)
    given = {"input": {"text": "header: {schema_version: 2.0.0, workflow_name: inner}" + INNER}}

    assert [(await team("POST /workflows/look/run", given))["output"] for team in (shop, depot)] == ["shop", "depot"]


async def test_a_signed_webhook_is_checked_with_the_secret_of_its_triggers_namespace(api, shop, depot):
    for team in (shop, depot):
        await team("POST /org-config", {"key": "HOOK", "value": team.namespace}, 201)
        await team.wfspec("count", COUNTER, "{triggers: [{webhook: {name: push, verify: github, secret_key: HOOK}}]}")
    signature = "sha256=" + hmac.new(b"shop", b"{}", "sha256").hexdigest()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "1", "X-GitHub-Event": "push"}

    assert (await api.raw("POST /hooks/push", b"{}", headers=headers)).ok

    assert [run["namespace"] for run in await api("GET /runs")] == ["shop"]


@pytest.mark.parametrize(
    ("role", "namespace", "cause"),
    [("admin", "shop", "run code"), ("viewer", "callboard.system", "engine's own"), ("viewer", "a/b", "only letters")],
)
async def test_no_token_is_made_for_a_namespace_that_could_not_hold_it(api, role, namespace, cause):
    assert cause in (await api("POST /tokens", {"name": "kim", "role": role, "namespace": namespace}, 400))["error"]


async def test_a_token_cannot_select_another_namespace(api):
    till = await api.person("till", "viewer", namespace="shop")
    assert (await till.using(till.token, "shop")("GET /me"))["namespace"] == "shop"
    await till.using(till.token, "depot")("GET /me", status=403)
