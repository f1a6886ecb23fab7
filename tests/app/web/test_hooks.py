"""Incoming webhooks, signed by the providers' own libraries where there is one."""

import asyncio
import hmac
import json
import time
from base64 import b64encode
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import standardwebhooks
import stripe
from slack_sdk.signature import SignatureVerifier
from support.waiting import eventually
from yarl import URL

from callboard.spec.limits import HOOK_SIZE

SECRET = "whsec_" + b64encode(b"twenty-four bytes of key").decode()
TIMED = ("stripe", "slack", "standard")
SCHEMES = (*TIMED, "github", "hmac")


def signed(scheme, delivery_id, *, secret=SECRET, age_sec=0, body=None):
    """The headers and the body of a delivery of the type `paid`. Its spaces would not survive being parsed."""
    now = int(time.time()) - age_sec
    fields = {"id": delivery_id, "event_id": delivery_id, "type": "paid", "event": {"type": "paid"}, "sum": "5 €"}
    body = body or json.dumps(fields, indent=3, ensure_ascii=False)
    digest = hmac.digest(secret.encode(), body.encode(), "sha256")
    match scheme:
        case "stripe":
            headers = {"Stripe-Signature": stripe.WebhookSignature.generate_signature_header(body, secret, now)}
        case "slack":
            signature = SignatureVerifier(secret).generate_signature(timestamp=str(now), body=body)
            headers = {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(now)}
        case "standard":
            signature = standardwebhooks.Webhook(secret).sign(delivery_id, datetime.fromtimestamp(now, UTC), body)
            headers = {"webhook-signature": signature, "webhook-id": delivery_id, "webhook-timestamp": str(now)}
        case "github":
            headers = {"X-Hub-Signature-256": f"sha256={digest.hex()}", "X-GitHub-Delivery": delivery_id}
            headers["X-GitHub-Event"] = "paid"
        case "hmac":
            headers = {"X-Signature": b64encode(digest).decode(), "Idempotency-Key": delivery_id}
    return headers, body.encode()


async def listen(api, scheme, name="book", secret=SECRET, more="event_type: paid"):
    await api.board.secrets.put(name, secret)
    trigger = f"webhook: {{name: pay, verify: {scheme}, secret_key: {name}}}, input: {{e: '{{{{ event }}}}'}}, {more}"
    await api.wfspec(name, "input: {e: null}\noutput: '{{ e }}'\nmain: {set: []}", f"{{triggers: [{{{trigger}}}]}}")


async def post(api, headers, body):
    return await api.raw("POST /hooks/pay", body, headers={"Authorization": None} | headers)


async def events_taken(api, count, workflow="book"):
    async def look():
        return len(runs := await api.board.list(workflow=workflow)) >= count and runs

    return [await api.board.run(run.id).result() for run in await eventually(look)]


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_signed_delivery_starts_one_run_however_often_it_comes(api, scheme):
    await listen(api, scheme)

    for delivery_id, age_sec in (("d1", 280), ("d1", 0), ("d2", 0)):
        assert (await post(api, *signed(scheme, delivery_id, age_sec=age_sec))).status == 200

    taken = await events_taken(api, 2)
    assert sorted(event["event_id"] for event in taken) == ["d1", "d2"]
    assert {(e["topic"], e["event_type"], e["data"]["sum"]) for e in taken} == {("hooks.pay", "paid", "5 €")}


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_wrong_old_or_missing_signature_stores_nothing(api, scheme):
    await listen(api, scheme)
    headers, body = signed(scheme, "bad")
    name = next(iter(headers))
    faulty = [signed(scheme, "bad", secret="whsec_b3RoZXI="), (headers, body + b" "), ({}, body)]
    faulty += [(headers | {name: text}, body) for text in (None, "", "é", "t=,v1=", "t=1e9,v1", headers[name][:-2])]
    faulty += [signed(scheme, "bad", age_sec=age_sec) for age_sec in (320, -320) if scheme in TIMED]

    assert {(await post(api, *delivery)).status for delivery in faulty} == {401}

    await post(api, *signed(scheme, "good"))
    assert [event["event_id"] for event in await events_taken(api, 1)] == ["good"]
    assert await api("GET /dead-letters") == []


@pytest.mark.parametrize(("scheme", "separator"), [("stripe", ","), ("standard", " ")])
async def test_one_right_signature_among_several_is_enough(api, scheme, separator):
    await listen(api, scheme)
    (old, _), (headers, body) = signed(scheme, "d", secret="whsec_b3RoZXI="), signed(scheme, "d")
    name = next(iter(headers))
    headers[name] = separator.join([old[name].rpartition(separator)[2], headers[name]])

    assert (await post(api, headers, body)).status == 200


async def test_a_body_over_the_limit_is_refused_before_it_is_sent(api):
    await listen(api, "github")
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(api.url).port)

    writer.write(f"POST /hooks/pay HTTP/1.1\r\nHost: x\r\nContent-Length: {HOOK_SIZE.value + 1}\r\n\r\n".encode())

    assert b" 413 " in await reader.readline()
    writer.close()


async def test_slack_gets_its_challenge_back_and_its_forms_are_read(api):
    await listen(api, "slack", more="")
    response = await post(api, *signed("slack", "", body='{"type": "url_verification", "challenge": "c7"}'))
    assert await response.text() == "c7"

    for fields in ({"command": "/pay", "text": "5 €"}, {"payload": '{"type": "block_actions", "text": "5 €"}'}):
        headers, body = signed("slack", "", body=urlencode(fields))
        for _ in range(2):
            await post(api, headers | {"Content-Type": "application/x-www-form-urlencoded"}, body)

    taken = sorted((event["event_type"], event["data"]["text"]) for event in await events_taken(api, 2))
    assert taken == [("/pay", "5 €"), ("block_actions", "5 €")]


async def test_workflows_that_share_a_name_get_only_what_their_own_secret_signed(api):
    await listen(api, "github")
    await listen(api, "github", "other", "another secret")

    await post(api, *signed("github", "d1"))
    await post(api, *signed("github", "d2", secret="another secret"))

    assert [event["event_id"] for event in await events_taken(api, 1, "other")] == ["d2"]
    assert [event["event_id"] for event in await events_taken(api, 1)] == ["d1"]


async def test_what_cannot_be_taken_says_why(api, caplog):
    assert (await post(api, *signed("github", "d"))).status == 404
    await listen(api, "github", more="event_type: push")

    assert (await post(api, *signed("github", "d", body="not JSON"))).status == 400
    assert "signed deliveries" in (await api("POST /events/hooks.pay/push", {}, 400))["error"]
    assert (await post(api, *signed("github", "d"))).status == 200
    assert "no trigger takes 'paid'" in (await eventually(lambda: api("GET /dead-letters")))[0]["reason"]
    assert (await api("GET /triggers"))[0]["subject"] == "/hooks/pay"
    await api.board.secrets.delete("book")
    assert [(await post(api, *signed("github", "d"))).status for _ in range(2)] == [503, 503]
    assert caplog.text.count("there is no secret 'book'") == 1


@pytest.mark.parametrize(
    ("triggers", "problem"),
    [
        ("{webhook: {name: a/b, verify: github, secret_key: K}}", "letters, digits"),
        ("{webhook: {name: a, secret_key: K}}", "verify"),
        ("{webhook: {name: a, verify: github, secret_key: K, header: X}}", "only to 'verify: hmac'"),
        ("{topic: hooks.a}", "belong to webhooks"),
        (
            "{webhook: {name: a, verify: github, secret_key: K}}, {webhook: {name: a, verify: github, secret_key: L}}",
            "other settings",
        ),
    ],
)
async def test_a_faulty_webhook_is_refused(api, triggers, problem):
    header = f"header: {{schema_version: 2.0.0, workflow_name: w, metadata: {{triggers: [{triggers}]}}}}"

    assert problem in (await api("POST /workflows", f"{header}\nmain: {{set: []}}", 400))["error"]
