"""A server that says when to come back is not called sooner, and a call that it turned away is made again."""

import pytest
from support.dialect_documents import http_action, step, workflow

from callboard.activities.http.statuses import status_detail

PYTHON = """
    from callboard import Retry, activity, workflow

    @workflow
    async def main(ctx):
        request = activity.named("http.request").options(retry=Retry(max_attempts=2))
        await ctx.call(request, method="POST", url="URL", raise_for_status=True)
"""


def wfspec(kind, given, **policy):
    activity = {"type": kind, "input": given, "options": {"retry_policy": policy}}
    return {"header": {"schema_version": "2.0.0", "workflow_name": "main"}, "main": {"activity": activity}}


def request(url, method="POST", **policy):
    return wfspec("http.request", {"method": method, "url": url, "raise_for_status": True}, **policy)


CALLERS = {
    "a POST": lambda url: [request(url)],
    "Python": lambda url: [PYTHON.replace("URL", url)],
    "an action": lambda url: [http_action("pay", url), workflow(step("pay"))],
    "Slack": lambda _: [workflow(step("slack_post", channel="c", text="Hi"))],
    "Gmail": lambda _: [workflow(step("gmail_send", to="a@x.org"))],
    "a model": lambda _: [{"action_name": "write", "kind": "llm", "template": "Hi"}, workflow(step("write"))],
    "a completion": lambda _: [wfspec("openai.chat.completions", {"apikey_secret_key": "key", "messages": []})],
}
PATHS = ("/", "/api/chat.postMessage", "/gmail/v1/users/me/messages/send", "/v1/chat/completions")
FINE = 200, {"ok": True, "choices": [{"finish_reason": "stop", "message": {"content": "Hello"}}]}


def seconds_taken(theatre, documents):
    began = theatre.stage.now
    theatre.output(*documents)
    return round((theatre.stage.now - began).total_seconds())


@pytest.mark.parametrize("caller", CALLERS)
def test_a_call_that_got_429_is_made_again_when_its_server_says(theatre, service, monkeypatch, caller):
    for setting in ("CALLBOARD_SLACK_URL", "CALLBOARD_GMAIL_URL"):
        monkeypatch.setenv(setting, service.url)
    for name in ("oauth:slack:default", "oauth:gmail:default", "key"):
        theatre.on_board(lambda board, name=name: board.secrets.put(name, "a-long-token"))
    service.replies = {path: [(429, "", {"Retry-After": "900"}), FINE] for path in PATHS}

    assert 900 <= seconds_taken(theatre, CALLERS[caller](service.url)) < 960
    assert len(service.calls) == 2


def test_the_pause_has_a_cap(theatre, service):
    service.replies["/"] = [(503, "", {"Retry-After": "9" * 400}), 200]
    assert 3600 <= seconds_taken(theatre, [request(service.url, "GET")]) < 3660


@pytest.mark.parametrize(
    ("replies", "policy", "calls"), [([429], {}, 3), ([429, 503], {}, 2), ([429], {"max_attempts": 1}, 1)]
)
def test_a_post_is_repeated_only_after_429_and_within_the_stated_attempts(theatre, service, replies, policy, calls):
    service.replies["/"] = replies
    assert theatre.failure(request(service.url, **policy)).error_type == "HTTPStatusError"
    assert len(service.calls) == calls


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("1.5", 1.5),
        ("Wed, 01 Jan 2020 00:02:00 GMT", 120),
        ("Tue, 31 Dec 2019 00:00:00 GMT", 0),
        ("-1", None),
        ("soon", None),
    ],
)
def test_a_date_counts_from_the_servers_own_and_nonsense_is_ignored(written, seconds):
    headers = {"retry-after": written, "date": "Wed, 01 Jan 2020 00:00:00 GMT"}
    assert status_detail(429, headers).get("retry_after_sec") == seconds
