"""Every route and every dashboard action, tried by every kind of caller."""

import asyncio
import re
from urllib.parse import quote, urlencode

import pytest
from aiohttp import FormData, web

from callboard.spec.program.callers import ROLES
from callboard.web import api as routes
from callboard.web import dashboard
from callboard.web.api.declaring import Routes

TABLE = {
    "anybody": "GET /health, GET /health/ready, POST /hooks/{name}",
    "viewer approver sender operator admin": """
        GET /me, GET /openapi.json, GET /ui/, GET /ui/badges, GET /ui/static/{version}/{name}
    """,
    "viewer approver operator admin": """
        GET /inbox, GET /inbox/{run_id}, GET /approvals, GET /approvals/{run_id}, GET /forms/pending,
        GET /ui/inbox, GET /ui/question
    """,
    "viewer sender operator admin": """
        GET /runs/{run_id}/status, GET /runs/{run_id}/result, GET /runs/{run_id}/queries/{name}
    """,
    "viewer operator admin": """
        GET /runs, GET /runs/{run_id}, GET /runs/{run_id}/history, GET /bulk, GET /bulk/{bulk_id},
        GET /workflows, GET /workflows/{workflow}, GET /actions, GET /actions/{action}, GET /builtin-actions,
        GET /agents, GET /agents/{run_id}/status, GET /agents/{run_id}/trace, GET /triggers, GET /dead-letters,
        GET /schedules, GET /schedules/{namespace}/{name}, GET /metrics, GET /queues,
        GET /custom-tables, GET /custom-tables/{name}, GET /custom-tables/{name}/rows, GET /custom-tables/{name}/audit,
        GET /documents, GET /documents/storage-usage, GET /documents/{document_id},
        GET /documents/{document_id}/download, GET /documents/{document_id}/audit,
        GET /ui/runs, GET /ui/run, GET /ui/bulk, GET /ui/bulk/report, GET /ui/workflows, GET /ui/workflow,
        GET /ui/schedules, GET /ui/dead-letters, GET /ui/queues
    """,
    "approver operator admin": """
        POST /inbox/{run_id}/{question_id}, POST /approvals/{run_id}/{step_id}, POST /forms/{run_id}/{step_id}/submit,
        POST /ui/answer
    """,
    "sender operator admin": """
        POST /workflows/{workflow}/execute, POST /workflows/{workflow}/run, POST /events/{topic},
        POST /events/{topic}/{event_type}, POST /requests/{topic}/{event_type},
        POST /runs/{run_id}/events/{event_type}, POST /runs/{run_id}/requests/{event_type},
        POST /mcp, GET /ui/start, POST /ui/start, POST /ui/run/send
    """,
    "operator admin": """
        POST /runs/{run_id}/cancel, POST /runs/{run_id}/terminate, POST /runs/{run_id}/retry, POST /runs/{run_id}/pause,
        POST /runs/{run_id}/resume, POST /bulk, POST /bulk/{bulk_id}/stop, POST /workflows/{workflow}/upgrade,
        POST /agents/{run_id}/resume, DELETE /agents/{run_id},
        POST /triggers/{workflow}/pause, POST /triggers/{workflow}/resume,
        POST /dead-letters/resend, POST /dead-letters/purge,
        POST /schedules, PUT /schedules/{namespace}/{name}, DELETE /schedules/{namespace}/{name},
        POST /schedules/{namespace}/{name}/pause, POST /schedules/{namespace}/{name}/resume,
        POST /schedules/{namespace}/{name}/trigger,
        POST /custom-tables/{name}/rows, POST /custom-tables/{name}/insert, POST /custom-tables/{name}/bulk-insert,
        PATCH /custom-tables/{name}/rows/{row_id}, PUT /custom-tables/{name}/update,
        POST /documents, POST /documents/bulk-upload, POST /documents/from-url, PATCH /documents/{document_id},
        DELETE /documents/{document_id}, POST /documents/{document_id}/versions,
        GET /ui/bulk/new, POST /ui/bulk/new, POST /ui/bulk/stop,
        POST /ui/run/cancel, POST /ui/run/terminate, POST /ui/run/retry, POST /ui/run/pause, POST /ui/run/resume,
        POST /ui/schedules/pause, POST /ui/schedules/resume, POST /ui/schedules/trigger, POST /ui/schedules/delete,
        POST /ui/workflow/triggers/pause, POST /ui/workflow/triggers/resume,
        GET /ui/dead-letter, POST /ui/dead-letters/resend, POST /ui/dead-letters/purge
    """,
    "admin": """
        POST /workflows, PUT /workflows/{workflow}, DELETE /workflows/{workflow},
        POST /actions, PUT /actions/{action}, DELETE /actions/{action}, POST /agents/execute,
        POST /custom-tables, DELETE /custom-tables/{name},
        GET /org-config, POST /org-config, DELETE /org-config/{key},
        GET /webhooks, POST /webhooks, GET /webhooks/{webhook_id}, PATCH /webhooks/{webhook_id},
        DELETE /webhooks/{webhook_id}, GET /tokens, POST /tokens, DELETE /tokens/{name}, GET /audit,
        POST /ui/workflow/undeploy
    """,
}
ALLOWED = {line.strip(): who.split() for who, lines in TABLE.items() for line in lines.split(",")}
STRANGERS = ("none", "expired", "revoked")


def dashboard_lines():
    for route in dashboard.application().router.routes():
        if route.method != "HEAD":
            verbs = re.search(r"<verb>([\w|]+)", str(route.resource.get_info().get("pattern")))
            for verb in verbs[1].split("|") if verbs else [""]:
                yield f"{route.method} /ui{route.resource.canonical}".replace("{verb}", verb)


async def test_the_table_has_every_route_and_every_dashboard_action(api):
    paths = (await api("GET /openapi.json"))["paths"]
    described = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert described | set(dashboard_lines()) == set(ALLOWED)


async def caller_who_is(api, who, namespace=None):
    """With the header of a program, and those of a browser that has signed in."""
    if who == "none":
        return {"Authorization": None}, {"Authorization": None}
    made = await api.board.tokens.create("kim", "admin" if who in STRANGERS else who, namespace=namespace)
    form = {"token": made.token}
    signed_in = await api.raw(
        "POST /sign-in", data=form, headers={"Authorization": None, "Origin": api.url}, allow_redirects=False
    )
    assert signed_in.status == 303
    if who in STRANGERS:
        await api.board.tokens.revoke("kim")
    if who == "expired":
        made = await api.board.tokens.create("kim", "admin", expires=1e-6)
    api.session.cookie_jar.clear()
    cookie = signed_in.headers["Set-Cookie"].partition(";")[0]
    return {"Authorization": f"Bearer {made.token}"}, {"Authorization": None, "Origin": api.url, "Cookie": cookie}


@pytest.mark.parametrize("who", [*ROLES, *STRANGERS])
async def test_each_caller_gets_what_the_table_says(api, who):
    program, browser = await caller_who_is(api, who)

    async def verdict(line):
        headers = browser if " /ui/" in line else program
        response = await api.raw(re.sub(r"\{\w+\}", "x", line), headers=headers, allow_redirects=False)
        assert response.status < 500, f"{line}: {await response.text()}"
        return response.status if response.status in (401, 403) else "let in"

    def expected(allowed):
        return "let in" if who in allowed or allowed == ["anybody"] else 401 if who in STRANGERS else 403

    verdicts = dict(zip(ALLOWED, await asyncio.gather(*map(verdict, ALLOWED)), strict=True))
    assert verdicts == {line: expected(allowed) for line, allowed in ALLOWED.items()}


WHOLE_STORE = ("GET /metrics", "GET /queues", "GET /ui/queues")
BODIES = {
    "POST /inbox/{run_id}/{question_id}": {"answer": {"approved": True}},
    "POST /approvals/{run_id}/{step_id}": {"approved": True},
    "POST /agents/{run_id}/resume": {"input": "go on"},
    "POST /bulk": {"action": "cancel", "dry_run": True},
    "POST /dead-letters/resend": {"ids": None},
    "POST /dead-letters/purge": {"ids": None},
    "POST /schedules": {"id": "theirs/new", "workflow": "/theirs/fed", "spec": {"every_sec": 60}},
    "PUT /schedules/{namespace}/{name}": {"workflow": "/theirs/fed", "spec": {"every_sec": 60}},
    "POST /custom-tables/{name}/bulk-insert": {"rows": [{"item": "x"}]},
    "PUT /custom-tables/{name}/update": {"where": {"item": "private"}, "fields": {"item": "x"}},
}


async def fill(api):
    """Gives the namespace `theirs` one of everything."""
    theirs, asking = api.using(api.token, "theirs"), {"type": "PbotApproval", "properties": {"comment": "private"}}
    await theirs.steps("private", asking)
    await theirs.wfspec("fed", "main: {wait_for: {timeout_sec: 0}}", "{triggers: [{topic: private, action: start}]}")
    await theirs.reaches(await theirs.start("private", id="private"), "paused")
    await theirs("POST /actions", {"action_name": "private", "kind": "llm", "template": "private"}, 201)
    await theirs("POST /custom-tables", {"name": "private", "fields": [{"name": "item", "type": "text"}]}, 201)
    await theirs("POST /custom-tables/private/rows", {"item": "private"}, 201)
    await theirs("POST /schedules", {"id": "private", "workflow": "private", "spec": {"every_sec": 3600}}, 201)
    await theirs("POST /events/unheard/private", {}, 202)
    await theirs("POST /bulk?id=none", {"action": "cancel", "id": "private"}, 202)
    await api.board.bulk.job("theirs:private").wait()
    (form := FormData()).add_field("file", "{}", filename="private.json")
    await theirs("POST /documents", form, 201)


async def contents(api):
    lists = "runs runs/private/history workflows actions schedules triggers dead-letters documents bulk inbox"
    theirs = api.using(api.token, "theirs")
    return {path: await theirs(f"GET /{path}") for path in [*lists.split(), "custom-tables/private/rows"]}


async def test_an_operator_of_another_namespace_is_answered_as_if_nothing_were_there_and_changes_nothing(api):
    program, browser = await caller_who_is(api, "operator", "ours")
    await fill(api)
    before = await contents(api)
    assert all(before.values())
    [question], [letter], [document] = before["inbox"]["questions"], before["dead-letters"], before["documents"]
    digest = next(found.digest for found in api.board.definitions.known if found.name == "private")
    real = {"question_id": question["id"], "document_id": document["id"], "letter": letter["id"], "digest": digest}
    unused = {"question_id": "q-1", "document_id": "doc_" + "7" * 12, "letter": "9-99999-9", "digest": "7" * 32}

    async def answer(line, name, ids):
        """Its status and its text, less what the request itself has said."""
        parts = {"namespace": "theirs", "workflow": f"/theirs/{name}", "bulk_id": f"theirs:{name}", **ids}
        parts |= {"step_id": "0", "row_id": "1"}
        target = re.sub(r"\{(\w+)\}", lambda part: quote(parts.get(part[1], name), safe=""), line)
        options = {"headers": program, "json": BODIES.get(line, {})}
        if line == "POST /bulk":
            target += f"?id={name}"
        elif " /ui/" in line:
            kinds = {"dead-letter": ids["letter"], "schedules": f"theirs/{name}", "bulk/": parts["bulk_id"]}
            named = next((value for kind, value in kinds.items() if kind in line), name)
            query = {"id": named, "action": "cancel"} if "bulk/new" in line else {"id": named}
            if "/runs" not in line and "bulk/new" not in line:
                query |= {"digest": ids["digest"], "like": name, "question": ids["question_id"], "back": "inbox"}
            target, options = f"{target}?{urlencode(query)}", {"headers": browser}
            if line.startswith("POST"):
                options["data"] = {"id": f"own-{name}", "at_most": "9", "type": "go"}
        response = await api.raw(target, allow_redirects=False, **options)
        text = await response.text()
        for said in (name, *ids.values()):
            text = text.replace(said, "")
        return response.status, re.sub(r"[0-9a-f]{12,}|\d\d:\d\d[\d:.%A]*|[\d.]{12,}", "", text), await response.text()

    async def compare(line):
        (status, text, whole), absent = await answer(line, "private", real), await answer(line, "zebra", unused)
        assert (status, text) == absent[:2], line
        assert "private" not in absent[2], line
        if "operator" not in ALLOWED[line] or line in WHOLE_STORE:
            assert status == 403, f"{line}: {whole}"

    # These come last, since what they make in its own namespace would appear in the lists between two answers.
    last = [line for line in ALLOWED if line.startswith(("POST /events/", "POST /ui/bulk/new"))]
    for lines in (ALLOWED.keys() - last, last):
        await asyncio.gather(*(compare(line) for line in lines if ALLOWED[line] != ["anybody"]))
    assert await contents(api) == before


@pytest.fixture
def careless_route(monkeypatch):
    route = Routes("tests")

    @route("GET /careless")
    async def careless() -> web.Response:
        return web.Response()

    monkeypatch.setattr(routes, "ROUTES", routes.ROUTES + route)


async def test_a_route_that_declares_no_role_is_refused_even_to_an_admin(careless_route, api):
    assert "declares no role" in (await api("GET /careless", status=403))["error"]
