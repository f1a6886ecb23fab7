"""Every route and every dashboard action, tried by every kind of caller."""

import asyncio
import re

import pytest
from aiohttp import web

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
        GET /ui/schedules, GET /ui/dead-letters
    """,
    "approver operator admin": """
        POST /inbox/{run_id}/{question_id}, POST /approvals/{run_id}/{step_id}, POST /forms/{run_id}/{step_id}/submit,
        POST /ui/answer
    """,
    "sender operator admin": """
        POST /workflows/{workflow}/execute, POST /workflows/{workflow}/run, POST /events/{topic},
        POST /events/{topic}/{event_type}, POST /requests/{topic}/{event_type},
        POST /runs/{run_id}/events/{event_type}, POST /runs/{run_id}/requests/{event_type},
        GET /ui/start, POST /ui/start, POST /ui/run/send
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
        GET /ui/dead-letter, POST /ui/dead-letters/resend, POST /ui/dead-letters/purge
    """,
    "admin": """
        POST /workflows, PUT /workflows/{workflow}, DELETE /workflows/{workflow},
        POST /actions, PUT /actions/{action}, DELETE /actions/{action}, POST /agents/execute,
        POST /custom-tables, DELETE /custom-tables/{name},
        GET /org-config, POST /org-config, DELETE /org-config/{key},
        GET /webhooks, POST /webhooks, GET /webhooks/{webhook_id}, PATCH /webhooks/{webhook_id},
        DELETE /webhooks/{webhook_id}, GET /tokens, POST /tokens, DELETE /tokens/{name}, GET /audit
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


async def caller_who_is(api, who):
    """With the header of a program, and those of a browser that has signed in."""
    if who == "none":
        return {"Authorization": None}, {"Authorization": None}
    made = await api.board.tokens.create("kim", "admin" if who in STRANGERS else who)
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


@pytest.fixture
def careless_route(monkeypatch):
    route = Routes("tests")

    @route("GET /careless")
    async def careless() -> web.Response:
        return web.Response()

    monkeypatch.setattr(routes, "ROUTES", routes.ROUTES + route)


async def test_a_route_that_declares_no_role_is_refused_even_to_an_admin(careless_route, api):
    assert "declares no role" in (await api("GET /careless", status=403))["error"]
