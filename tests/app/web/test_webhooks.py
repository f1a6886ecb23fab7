"""Outgoing webhooks, as their receiver sees them."""

import hmac

import aiohttp

from callboard.activities.secrets.store import SecretStore

DONE = "input: {x: 0}\noutput: '{{ 1 / x }}'\nmain: {set: [{y: 1}]}"


async def register(api, receiver, event, **more):
    return await api("POST /webhooks", {"event": event, "url": receiver.url, **more}, 201)


async def deliveries(api, webhook):
    return [run["state"] for run in await api(f"GET /runs?workflow={webhook['id']}")]


def upload(data):
    form = aiohttp.FormData({"tags": "a,b"})
    form.add_field("file", data, filename="note.txt")
    return form


async def test_a_delivery_is_signed_and_its_secret_is_never_shown(api, receiver):
    await api.wfspec("w", DONE)
    webhook = await register(api, receiver, "workflow_run_completed", secret="s3cret", auto_payload={"team": "ops"})

    await api("POST /workflows/w/run", {"id": "r", "input": {"x": 2}})

    await receiver.count_reaches(1)
    [(headers, body)], [told] = receiver.received, receiver.bodies
    assert headers["X-Hyphen-Signature"] == "sha256=" + hmac.digest(b"s3cret", body, "sha256").hex()
    assert (list(told), told["event"]) == (["event", "timestamp", "payload"], "workflow_run_completed")
    assert told["payload"].items() >= {"run_id": "r", "workflow_id": "w", "output": 0.5, "team": "ops"}.items()
    assert await api("GET /webhooks") == [await api(f"GET /webhooks/{webhook['id']}")] == [webhook]
    assert "s3cret" not in str(webhook)
    assert await api("GET /org-config") == []
    assert [found["name"] for found in await api("GET /workflows")] == ["w"]
    await api("POST /events/_webhooks/workflow_run_completed", {"run_id": "made up"}, 202)
    assert len(await deliveries(api, webhook)) == 1  # Neither that event nor its own end sets off another.


async def test_a_busy_receiver_gets_the_same_delivery_again_and_one_that_refuses_does_not(api, receiver, until):
    await api.wfspec("w", DONE)
    webhook = await register(api, receiver, "workflow_run_failed")
    receiver.script = [408, 429, 503, 400]

    for _ in range(4):
        await api("POST /workflows/w/run")

    async def have_ended():
        return sorted(await deliveries(api, webhook)) == ["completed"] * 3 + ["failed"]

    await until(have_ended)
    sent = [(headers["Idempotency-Key"], body) for headers, body in receiver.received]
    assert (len(sent), len(set(sent))) == (7, 4)
    assert receiver.bodies[0]["payload"]["error"]["error_type"] == "ZeroDivisionError"
    assert "X-Hyphen-Signature" not in receiver.received[0][0]


async def test_a_filter_is_data_and_a_changed_or_deleted_webhook_takes_effect_at_once(api, receiver):
    await api.wfspec("w", DONE)
    odd = "'] }} {{ 1 \\ é 😀"
    webhook = await register(api, receiver, "workflow_run_started", filter={"run_id": [odd, "b"], "workflow_id": "w"})
    path = f"/webhooks/{webhook['id']}"

    for run_id in (odd, "a"):
        await api.start("w", id=run_id)
    await api(f"PATCH {path}", {"active": False})
    await api.start("w", id="b")
    assert len(await deliveries(api, webhook)) == 1
    await api(f"PATCH {path}", {"active": True, "filter": None})
    await api.start("w", id="c")
    await receiver.count_reaches(1)
    assert len(await deliveries(api, webhook)) == 2
    await api(f"DELETE {path}")
    await api.start("w", id="d")

    assert len(await deliveries(api, webhook)) == 2
    assert await api("GET /triggers") == await api("GET /dead-letters") == []
    await api(f"GET {path}", status=404)


async def test_approvals_and_forms_are_reported_as_they_open_and_close(api, receiver):
    events = ["pbot_approval_requested", "pbot_approval_decided", "external_form_created", "external_form_submitted"]
    for event in events:
        await register(api, receiver, event)
    approval = {"type": "PbotApproval", "properties": {"comment": "ok?"}}
    await api.steps("w", approval, {"type": "PbotForm", "properties": {"expected_keys": ["po"]}})

    await api.start("w", id="r")
    await api("POST /approvals/r/0", {"approved": True})
    await api("POST /forms/r/1/submit", {"data": {"po": 7}})

    await receiver.count_reaches(4)
    told = {body["event"]: body["payload"] for body in receiver.bodies}
    assert [(told[event]["run_id"], told[event]["step_id"]) for event in events] == [("r", "0")] * 2 + [("r", "1")] * 2
    assert (told[events[1]]["approved"], told[events[3]]["data"]) == (True, {"po": 7})


async def test_what_happens_to_documents_after_the_registration_is_reported_once(api, receiver):
    await api("POST /documents", upload(b"from before"), 201)
    actions = ("uploaded", "version_created", "deleted", "expired")
    webhooks = [await register(api, receiver, f"document.{action}", filter={"tags": "b"}) for action in actions]

    kept = await api("POST /documents", upload(b"one"), 201)
    await api("POST /documents", upload(b"one"), 201)
    await api(f"POST /documents/{kept['id']}/versions", upload(b"two"), 201)
    await api(f"DELETE /documents/{kept['id']}")
    brief = await api("POST /documents", upload(b"brief"), 201)
    await api(f"PATCH /documents/{brief['id']}", {"ttl_days": 1e-9})

    await receiver.count_reaches(5)
    assert [len(await deliveries(api, webhook)) for webhook in webhooks] == [2, 1, 1, 1]
    assert {body["payload"]["document_id"] for body in receiver.bodies} == {kept["id"], brief["id"]}


async def test_a_registration_that_could_never_be_delivered_is_refused(api, receiver, monkeypatch):
    await api("POST /webhooks", {"event": "workflow_done", "url": receiver.url}, 400)
    await api("POST /webhooks", {"event": "agent_paused", "url": "ftp://127.0.0.1/"}, 400)
    monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", "only.example")
    await api("POST /webhooks", {"event": "agent_paused", "url": receiver.url}, 400)

    assert await api("GET /webhooks") == []


async def test_a_webhook_that_is_refused_for_its_filter_stores_no_secret(api, receiver, monkeypatch):
    await api.wfspec("w", DONE)
    webhook = await register(api, receiver, "workflow_run_completed", secret="old")
    stored, put = [], SecretStore.put
    monkeypatch.setattr(SecretStore, "put", lambda self, name, text: stored.append(name) or put(self, name, text))
    oversized = {"secret": "new", "filter": {"run_id": ["\U0001f4e6" * 4096] * 100}}

    await api("POST /webhooks", {"event": "agent_paused", "url": receiver.url, **oversized}, 400)
    assert "'filter' cannot be used" in str(await api(f"PATCH /webhooks/{webhook['id']}", oversized, 400))

    await api("POST /workflows/w/run", {"input": {"x": 2}})
    await receiver.count_reaches(1)
    [(headers, body)] = receiver.received
    assert headers["X-Hyphen-Signature"] == "sha256=" + hmac.digest(b"old", body, "sha256").hex()
    assert stored == []


async def test_no_delivery_is_lost_or_doubled_by_a_kill_or_by_a_second_process(served, receiver, until):
    api = await served()
    await api.wfspec("w", DONE)
    webhook = await register(api, receiver, "workflow_run_completed", secret="s3cret")
    receiver.script = [503] * 20
    for number in range(20):
        await api("POST /workflows/w/run", {"id": f"r{number}", "input": {"x": 1}})
    api.command.kill()

    api = await served("--workers", 2)
    for number in range(20, 40):
        await api("POST /workflows/w/run", {"id": f"r{number}", "input": {"x": 1}})

    async def have_ended():
        return await deliveries(api, webhook) == ["completed"] * 40

    await until(have_ended)
    assert {body["payload"]["run_id"] for body in receiver.bodies} == {f"r{number}" for number in range(40)}
    assert len({headers["Idempotency-Key"] for headers, _ in receiver.received}) == 40
    api.command.process.terminate()
    assert api.command.code == 0
