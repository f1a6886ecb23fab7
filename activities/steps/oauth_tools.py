"""`steps.gmail_send` and `steps.slack_post`. An account's credentials are the secret `oauth:<service>:<account>`."""

import os
import re
from base64 import urlsafe_b64encode
from typing import Any

import msgspec
from msgspec import Struct

from callboard.activities.common.declaring import bad_input, checking_input, declare
from callboard.activities.http.inputs import Request
from callboard.activities.mail.inputs import Letter
from callboard.activities.secrets.access import conceal, reveal
from callboard.activities.steps.actions import ONE_CALL, body_of_reply
from callboard.spec.errors import PermanentError
from callboard.spec.program.activities import ActivityContext, Terms

_TERMS = Terms(ONE_CALL, unsafe_to_repeat=True)
_ANY_SENDER = "me@localhost"
"""Gmail puts the account's own address in place of one that it does not own."""
_QUOTED = re.compile(r'"[^"]*"')
_UP_TO_A_SEPARATOR = re.compile(r'(?:"[^"]*"|[^,;])+')
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class _Credentials(Struct, frozen=True):
    access_token: str | None = None
    refresh_token: str | None = None
    client_id: str = ""
    client_secret: str = ""
    token_uri: str = "https://oauth2.googleapis.com/token"


async def _token(service: str, account: str, context: ActivityContext) -> str:
    name = f"oauth:{service}:{account}"
    if not (secret := (await reveal(context, name)).strip()).startswith("{"):
        return secret
    try:
        known = msgspec.json.decode(secret, type=_Credentials)
    except msgspec.DecodeError as error:
        raise bad_input(f"the secret {name!r}", str(error)) from None
    token = known.access_token
    if known.refresh_token and service == "gmail":  # Google's access tokens last an hour.
        form = {"grant_type": "refresh_token", "refresh_token": known.refresh_token}
        form |= {"client_id": known.client_id, "client_secret": known.client_secret}
        request = Request(method="POST", url=known.token_uri, data=form)
        token = (await _object_of(f"the request for {account}'s access token", request, context)).get("access_token")
    if not isinstance(token, str):
        raise bad_input(f"the secret {name!r}", "it gives no 'access_token'")
    return conceal(context, token)


async def _object_of(name: str, request: Request, context: ActivityContext) -> dict[str, Any]:
    if not isinstance(reply := await body_of_reply(name, request, context), dict):
        raise PermanentError(f"{name} was not answered with a JSON object", "ValueError")
    return reply


async def _post(name: str, url: str, token: str, body: dict[str, Any], context: ActivityContext) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json; charset=utf-8"}
    return await _object_of(name, Request(method="POST", url=url, headers=headers, json_data=body), context)


def _origin(setting: str, default: str) -> str:
    return (os.environ.get(setting) or default).rstrip("/")


def _text(value: Any) -> str:
    from callboard.spec.steps.references import as_text

    return as_text(value)


class GmailSend(Struct, frozen=True, kw_only=True):
    """Sends plain text from a Gmail account. Gives `id` and `thread_id`."""

    account: str = "default"
    to: str | list[str]
    subject: Any = ""
    body: Any = ""
    cc: str | list[str] = []
    bcc: str | list[str] = []

    def message(self, key: str) -> bytes:
        """Raises ValueError."""
        from callboard.activities.mail.message import compose

        letter = Letter(
            from_address=self.account if "@" in self.account else _ANY_SENDER,
            to_addresses=_addresses(self.to),
            cc_addresses=_addresses(self.cc),
            subject=_text(self.subject),
            body_text=_text(self.body),
        )
        content = compose(letter, key).content
        if not (hidden := _addresses(self.bcc)):
            return content
        # There is no envelope: Gmail reads this header, and takes it out.
        hidden = compose(Letter(from_address=_ANY_SENDER, to_addresses=hidden, subject=""), key).recipients
        return b"Bcc: " + ",\r\n ".join(hidden).encode() + b"\r\n" + content


def _addresses(given: str | list[str]) -> list[str]:
    if isinstance(given, list):
        return given
    addresses, name = [], ""
    for piece in _UP_TO_A_SEPARATOR.findall(given):
        if "@" in _QUOTED.sub("", piece):
            addresses.append(name + piece)
            name = ""
        elif piece.strip():  # As in `Lin, Ada <ada@example.org>`.
            name += f"{piece},"
    return [*addresses, name.removesuffix(",")] if name else addresses


async def _send_mail(mail: GmailSend, context: ActivityContext) -> dict[str, Any]:
    with checking_input("gmail_send"):
        body = {"raw": urlsafe_b64encode(mail.message(context.key)).decode()}
    url = _origin("CALLBOARD_GMAIL_URL", "https://gmail.googleapis.com") + "/gmail/v1/users/me/messages/send"
    sent = await _post("gmail_send", url, await _token("gmail", mail.account, context), body, context)
    return {"id": sent.get("id"), "thread_id": sent.get("threadId")}


class SlackPost(Struct, frozen=True, kw_only=True):
    """Posts to a Slack channel. Gives `channel` and `ts`."""

    account: str = "default"
    channel: str
    text: Any
    thread_ts: str | None = None


async def _post_to_slack(post: SlackPost, context: ActivityContext) -> dict[str, Any]:
    # Escaped, or data could notify a whole channel or disguise a link.
    body = {"channel": post.channel, "text": _text(post.text).translate(_SLACK_ESCAPES)}
    body |= {"thread_ts": post.thread_ts} if post.thread_ts else {}
    url = _origin("CALLBOARD_SLACK_URL", "https://slack.com") + "/api/chat.postMessage"
    posted = await _post("slack_post", url, await _token("slack", post.account, context), body, context)
    if posted.get("ok") is not True:  # Slack refuses with status 200.
        raise PermanentError(f"slack_post was refused: {posted.get('error')}", "SlackError")
    return {"channel": posted.get("channel"), "ts": posted.get("ts")}


ACTIVITIES = (
    declare("steps.gmail_send", GmailSend, lambda _: _TERMS, _send_mail),
    declare("steps.slack_post", SlackPost, lambda _: _TERMS, _post_to_slack),
)
