"""Actions, model turns and the OAuth tools, against a stand-in on loopback."""

import asyncio
import email
import email.policy
import json
import sqlite3
from base64 import urlsafe_b64decode
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from support.counterparts import completion

from callboard.activities.catalog import builtin_activities
from callboard.activities.secrets.store import SecretStore
from callboard.activities.steps import actions
from callboard.activities.steps.oauth_tools import GmailSend
from callboard.spec.errors import PermanentError, WorkflowError

TOKEN = {"parts": ["Token ", {"secret": "api:erp"}]}


@pytest.fixture
def secrets(runner, attempt):
    runner.run(attempt.dependencies[SecretStore].put("api:erp", "s3cret/value"))
    return attempt.dependencies[SecretStore]


@pytest.fixture
def site(runner, cleanup, monkeypatch):  # Every address that an action could fall back on leads here.
    site = SimpleNamespace(replies=[], seen=[])

    async def answer(request):
        site.seen.append(SimpleNamespace(path=request.raw_path, headers=request.headers, body=await request.text()))
        reply = site.replies.pop(0)
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    site.url = str(runner.run(cleanup.enter_async_context(RawTestServer(answer))).make_url("")).rstrip("/")
    for setting in ("CALLBOARD_GMAIL_URL", "CALLBOARD_SLACK_URL", "CALLBOARD_OPENAI_BASE_URL"):
        monkeypatch.setenv(setting, site.url)
    monkeypatch.setenv("CALLBOARD_OPENAI_MODEL", "small")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return site


def says(text):
    return {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}]}


async def test_properties_are_the_query_of_a_get_and_the_body_of_a_post(attempt, site):
    site.replies += [{}, {}, {}]
    properties = {"q": "a b&c", "n": [1, 2.0], "on": True, "gone": None}

    await attempt("steps.http", method="GET", url=f"{site.url}/x?v=1", properties=properties)
    await attempt("steps.http", method="POST", url=site.url, properties=properties)
    form = "application/x-www-form-urlencoded"
    await attempt("steps.http", method="PUT", url=site.url, properties={"q": "a&b"}, content_type=form)

    get, post, put = site.seen
    assert (get.path, get.body) == ("/x?v=1&q=a%20b%26c&n=1&n=2&on=true", "")
    assert (post.headers["Content-Type"], json.loads(post.body)) == ("application/json", properties)
    assert (put.headers["Content-Type"], put.body) == (form, "q=a%26b")


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [("7", "application/json", 7), ("[7]", "text/plain", [7]), ("7.10", "text/plain", "7.10"), ("", "text/html", None)],
)
async def test_a_reply_is_parsed_if_it_is_json_and_null_if_it_is_empty(attempt, site, text, kind, value):
    site.replies.append(web.Response(text=text, content_type=kind))

    assert await attempt("steps.http", method="GET", url=site.url) == value


async def test_secrets_go_only_where_the_author_put_them_and_never_come_back(attempt, site, secrets):
    site.replies.append(web.Response(status=403, text="x" * 290 + " s3cret/value is wrong"))
    url = {"parts": [f"{site.url}/", {"secret": "api:erp", "quoted": True}]}
    given = {"properties": {"own": [TOKEN], "data": TOKEN}, "secret_paths": [["properties", "own", 0]]}

    with pytest.raises(WorkflowError, match="erp was answered with 403") as failure:
        await attempt("steps.http", action="erp", method="POST", url=url, headers={"Authorization": TOKEN}, **given)

    assert "s3cret" not in str(failure.value)
    assert (site.seen[0].path, site.seen[0].headers["Authorization"]) == ("/s3cret%2Fvalue", "Token s3cret/value")
    assert json.loads(site.seen[0].body) == {"own": ["Token s3cret/value"], "data": TOKEN}


@pytest.mark.parametrize(
    ("name", "given", "is_unsafe"),
    [
        ("steps.http", {"method": "GET"}, False),
        ("steps.http", {"method": "POST"}, True),
        ("steps.db", {"query": "select 1"}, False),
        ("steps.db", {"query": "delete from t"}, True),
        ("steps.slack_post", {}, True),
        ("steps.table", {}, False),
    ],
)
def test_a_step_has_one_attempt_and_is_made_again_after_a_crash_only_if_that_is_safe(name, given, is_unsafe):
    terms = builtin_activities()[name].terms(given)

    assert (terms.policy.max_attempts, terms.unsafe_to_repeat) == (1, is_unsafe)


async def test_a_db_action_binds_numbered_parameters(attempt, secrets, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("create table t (n, s); insert into t values (1, 'x'), (2, 'y')")
    await secrets.put("db:main", f"sqlite:///{tmp_path / 'a.db'}")
    query = "select n, $2 as given from t where s = $1"

    rows = await attempt("steps.db", datasource={"parts": [{"secret": "db:main"}]}, query=query, params=["y", "'; --"])

    assert rows == [{"n": 2, "given": "'; --"}]


async def test_an_llm_action_gives_the_models_text(attempt, site, secrets):
    await secrets.put("llm:api_key", "model-key")
    site.replies.append(says("Short."))

    assert await attempt("steps.llm", prompt="Sum up") == "Short."

    messages = [{"role": "user", "content": "Sum up"}]
    assert json.loads(site.seen[0].body) == {
        "model": "small",
        "messages": messages,
    }
    assert site.seen[0].headers["Authorization"] == "Bearer model-key"


async def test_a_turn_shows_the_model_its_tools_and_all_earlier_turns(attempt, site):
    site.replies.append(says('Now {this}:\n```json\n{"thought": "t", "action": "look", "action_input": {"n": 1}}\n```'))
    turns = [{"thought": "first", "action": "look", "observation": [41], "success": True, "guidance": "Try again"}]

    turn = await attempt(
        "steps.agent_turn", objective="Count", tools=[{"name": "look", "description": "Sees"}], turns=turns
    )

    assert turn == {"thought": "t", "action": "look", "action_input": {"n": 1}, "problem": None}
    shown = "\n".join(message["content"] for message in json.loads(site.seen[0].body)["messages"])
    assert all(word in shown for word in ("Count", "look: Sees", "__store_memory__", "first", "[41]", "Try again"))
    assert "__run_workflow__" not in shown


@pytest.mark.parametrize("text", ["I think so.", None, '{"action": 3}', '{"action": "look", "action_input": [1]}'])
async def test_a_malformed_reply_is_a_problem_for_the_next_turn_and_no_failure(attempt, site, text):
    site.replies.append(says(text))

    turn = await attempt("steps.agent_turn", objective="Count")

    assert turn["action"] is None
    assert "must be" in turn["problem"]


async def test_gmail_gets_a_fresh_token_and_a_whole_message(attempt, site, secrets):
    account = {"client_id": "app", "client_secret": "hush-hush", "refresh_token": "again-1", "token_uri": site.url}
    await secrets.put("oauth:gmail:ops@example.org", json.dumps(account))
    site.replies += [{"access_token": "fresh-token"}, {"id": "m1", "threadId": "t1"}]
    mail = {"account": "ops@example.org", "to": "a@example.org, b@example.org", "body": "Grüße"}

    assert await attempt("steps.gmail_send", subject="Süß", bcc=["c@example.org"], **mail) == {
        "id": "m1",
        "thread_id": "t1",
    }

    refresh, send = site.seen
    assert refresh.body == "grant_type=refresh_token&refresh_token=again-1&client_id=app&client_secret=hush-hush"
    assert (send.path, send.headers["Authorization"]) == ("/gmail/v1/users/me/messages/send", "Bearer fresh-token")
    message = email.message_from_bytes(urlsafe_b64decode(json.loads(send.body)["raw"]), policy=email.policy.default)
    assert (message["To"], message["Subject"]) == ("a@example.org, b@example.org", "Süß")
    assert (message["Bcc"], message.get_content().strip()) == ("c@example.org", "Grüße")
    with pytest.raises(PermanentError, match="gmail_send"):
        await attempt("steps.gmail_send", subject="Hi\nBcc: c@example.org", **mail)


@pytest.mark.parametrize(
    "to", ["A <a@x.org>, B <b@x.org>", "a@x.org; B <b@x.org>,", 'Lin, A <a@x.org>, "b@y.org, B" <b@x.org>']
)
def test_gmail_mails_everyone_in_a_list_of_recipients(to):
    message = email.message_from_bytes(GmailSend(to=to).message("key"), policy=email.policy.default)
    assert [each.addr_spec for each in message["To"].addresses] == ["a@x.org", "b@x.org"]


async def test_neither_an_action_nor_an_agent_takes_an_answer_that_was_cut_off(attempt, site):
    site.replies += [completion("length", content='{"action": "__complete__"}') for _ in range(2)]

    with pytest.raises(PermanentError, match="cut off"):
        await attempt("steps.llm", prompt="Go on")
    turn = await attempt("steps.agent_turn", objective="Go on")

    assert (turn["action"], "cut off" in turn["problem"]) == (None, True)
    assert [json.loads(call.body).keys() for call in site.seen] == [{"model", "messages"}] * 2


async def test_slack_gets_text_that_stays_text_and_its_refusal_fails_the_step(attempt, site, secrets):
    await secrets.put("oauth:slack:default", "bot-token")
    site.replies += [{"ok": True, "channel": "C1", "ts": "1.2"}, {"ok": False, "error": "channel_not_found"}]

    assert await attempt("steps.slack_post", channel="#ops", text="<!here> & co") == {"channel": "C1", "ts": "1.2"}

    assert json.loads(site.seen[0].body) == {"channel": "#ops", "text": "&lt;!here&gt; &amp; co"}
    with pytest.raises(WorkflowError, match="channel_not_found"):
        await attempt("steps.slack_post", channel="#none", text="x")
    with pytest.raises(WorkflowError, match="oauth:slack:other"):
        await attempt("steps.slack_post", account="other", channel="#ops", text="x")


async def test_a_reply_may_take_longer_than_the_silence_that_fails_a_call(attempt, monkeypatch):
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    real_time, skipped = loop.time, []
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skipped))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def drip(request):
        await (response := web.StreamResponse()).prepare(request)
        for gap_sec in map(int, request.query.getall("gaps")):
            await response.write(b"x")
            await asyncio.sleep(0.05)
            skipped.append(gap_sec)
            if gap_sec > actions.SILENCE_SEC:
                await over.wait()
        return response

    async with RawTestServer(drip) as server:
        call = {"method": "GET", "url": str(server.make_url("/"))}
        assert await attempt("steps.http", **call, properties={"gaps": [12, 12, 12, 12]}) == "xxxx"
        with pytest.raises(WorkflowError, match="heard nothing from its server for 30 s"):
            await attempt("steps.http", **call, properties={"gaps": [12, 31]})
        over.set()
    assert builtin_activities()["steps.http"].terms(call).policy.timeout_sec is None
