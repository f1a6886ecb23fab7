import asyncio
import email
import email.policy

import pytest
from support.counterparts import Postmaster, free_port

SMUGGLED = "=?utf-8?q?hi=0D=0ABcc:_spy@x.test?="


@pytest.fixture
def post(started):
    return started(Postmaster("pw-77e1c0d2").serving())


@pytest.fixture
def send(caller, post):
    letter = {"from_address": "shop@x.test", "to_addresses": ["ana@x.test"], "subject": "Order"}
    return caller("email.send", smtp_host="127.0.0.1", smtp_port=post.port, use_tls=False, **letter)


def last_message(post):
    return email.message_from_bytes(post.envelopes[-1].content, policy=email.policy.default)


def test_a_message_arrives_with_its_bodies_and_attachments_and_hides_blind_copies(send, post):
    result = send(
        to_addresses=["Pérez, Ana <ana@x.test>"],
        cc_addresses=["ben@bücher.test"],
        bcc_addresses=["hidden@x.test", "ana@x.test"],
        reply_to="help@x.test",
        subject="Grüße " * 30,
        body_text="naïve\n.\nend",
        body_html="<b>hi</b>",
        custom_headers={"X-Order": 17},
        attachments=[{"filename": "ü.csv", "data": "YSxi\nCg==", "content_type": "text/csv"}],
    )
    message = last_message(post)
    (attachment,) = message.iter_attachments()

    assert result == {
        "success": True,
        "message_id": message["Message-ID"],
        "recipients_accepted": ["ana@x.test", "ben@xn--bcher-kva.test", "hidden@x.test"],
        "recipients_rejected": {},
    }
    assert post.envelopes[0].rcpt_tos == result["recipients_accepted"]
    assert b"hidden" not in post.envelopes[0].content
    assert post.envelopes[0].content.isascii()
    assert (message["Subject"], message["X-Order"], message["Reply-To"]) == ("Grüße " * 30, "17", "help@x.test")
    assert [address.display_name for address in message["To"].addresses] == ["Pérez, Ana"]
    assert message.get_body(["plain"]).get_content().splitlines() == ["naïve", ".", "end"]
    assert message.get_body(["html"]).get_content().strip() == "<b>hi</b>"
    assert (attachment.get_filename(), attachment.get_content()) == ("ü.csv", "a,b\n")


@pytest.mark.parametrize("text", [SMUGGLED, 'spy@x.test, "a\\"; b', "x" * 2000])
def test_hostile_text_stays_one_headers_text(send, post, text):
    send(
        subject=text,
        to_addresses=[f"{text} <ana@x.test>"],
        custom_headers={"X-Note": text},
        attachments=[{"filename": text[:100], "data": ""}],
    )
    message = last_message(post)

    assert (message["Subject"], message["X-Note"]) == (text, text)
    assert next(message.iter_attachments()).get_filename() == text[:100]
    assert post.envelopes[0].rcpt_tos == [address.addr_spec for address in message["To"].addresses] == ["ana@x.test"]
    assert b"\nBcc" not in post.envelopes[0].content


@pytest.mark.parametrize(
    "fields",
    [
        {"subject": "a\r\nBcc: spy@x.test"},
        {"subject": "a\u2028b"},
        {"from_address": "shop@x.test\n"},
        {"to_addresses": ["Ana <ana@x.test>, Bo <bo@x.test>"]},
        {"to_addresses": ["ana@x.test>\r\nRCPT TO:<spy@x.test"]},
        {"to_addresses": ["ana@x.test, spy@x.test"]},
        {"to_addresses": []},
        {"reply_to": "a@x.test\nX: y"},
        {"custom_headers": {"X-Note": "a\nb"}},
        {"custom_headers": {"X: a\nY": "b"}},
        {"custom_headers": {"bcc": "spy@x.test"}},
        {"attachments": [{"filename": "a\nb", "data": ""}]},
        {"attachments": [{"filename": "a", "data": "not Base64!"}]},
        {"attachments": [{"filename": "a", "data": "", "content_type": "csv"}]},
        {"smtp_host": None},
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(send, post, fields):
    assert send.failure(**fields).kind == ("ValueError", "permanent")
    assert post.connections == []


def test_success_needs_one_accepted_recipient(send):
    some, none = send(to_addresses=["nobody@x.test", "zoë@x.test"]), send(to_addresses=["nobody@x.test"])

    assert (some["success"], some["recipients_accepted"]) == (True, ["zoë@x.test"])
    assert (none["success"], none["recipients_accepted"]) == (False, [])
    assert some["recipients_rejected"] == none["recipients_rejected"] == {"nobody@x.test": "550 no such user"}


def test_the_nodes_login_goes_only_to_the_nodes_server(send, post, started, monkeypatch):
    other = started(Postmaster().serving())
    for name, value in {"HOST": "127.0.0.1", "PORT": post.port, "USERNAME": "node", "PASSWORD": post.password}.items():
        monkeypatch.setenv(f"CALLBOARD_SMTP_{name}", str(value))

    send(smtp_port=other.port, username="task")
    send(smtp_host="localhost", username="task")
    send(smtp_host=None, smtp_port=None)

    assert (other.logins, post.logins) == ([], [("node", post.password)])
    assert (len(other.envelopes), len(post.envelopes)) == (1, 2)


def test_a_login_needs_both_parts_and_a_refused_one_fails_the_task(send, post, secret):
    secret("SMTP", "wrong-password")

    assert send(password_secret_key="SMTP")["success"]
    assert post.logins == []
    assert send.failure(username="me", password_secret_key="SMTP").kind == ("SMTPAuthenticationError", "permanent")
    assert send.failure(smtp_port=free_port()).kind == ("ConnectionError", "retried")


def test_a_server_without_starttls_gets_nothing_by_default(send, post):
    assert "STARTTLS" in str(send.failure(use_tls=None))
    assert post.envelopes == []


@pytest.mark.parametrize(("serving", "fields"), [("starttls", {}), ("tls", {"use_ssl": True})])
@pytest.mark.parametrize("is_trusted", [True, False])
def test_certificates_are_verified(send, started, tls, tmp_path, monkeypatch, serving, fields, is_trusted):
    fields = fields | {"smtp_port": started(Postmaster().serving(**{serving: tls})).port, "use_tls": None}
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    else:
        assert "certificate" in str(send.failure(**fields))

    assert send(**fields, skip_cert_verify=not is_trusted)["success"]


def test_connections_are_few_and_reused_and_a_dead_one_costs_no_attempt(runner, send, post):
    async def burst():
        await asyncio.gather(*(send.attempt() for _ in range(30)))

    runner.run(burst())
    assert len(post.connections) <= 8
    post.hang_up()

    assert send()["success"]
    assert len(post.envelopes) == 31
