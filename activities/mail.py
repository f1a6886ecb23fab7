"""`email.send`: its input, and which server and login a message goes out with."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct

from callboard.activities.declaring import AT_MOST_ONCE, checking_input, declare, needing_extra
from callboard.activities.secret_access import conceal, reveal
from callboard.spec.activities import ActivityContext

NAME = "email.send"

_HOST_SETTING = "CALLBOARD_SMTP_HOST"
_PORT_SETTING = "CALLBOARD_SMTP_PORT"
_USERNAME_SETTING = "CALLBOARD_SMTP_USERNAME"
_PASSWORD_SETTING = "CALLBOARD_SMTP_PASSWORD"
_HIGHEST_PORT = 65535


class Attachment(Struct, frozen=True, forbid_unknown_fields=True):
    filename: str
    data: Any
    content_type: str | None = None


class Letter(Struct, frozen=True, kw_only=True):
    from_address: str
    to_addresses: list[str]
    subject: str
    body_text: str | None = None
    body_html: str | None = None
    cc_addresses: list[str] = []
    bcc_addresses: list[str] = []
    reply_to: str | None = None
    custom_headers: dict[str, Any] = {}
    attachments: list[Attachment] = []


class Mail(Letter, frozen=True, kw_only=True):
    """Sends one message by SMTP. Gives `success`, `message_id`, `recipients_accepted` and `recipients_rejected`."""

    smtp_host: str | None = None
    smtp_port: Annotated[int, Meta(ge=1, le=_HIGHEST_PORT)] | None = None
    username: str | None = None
    password_secret_key: str | None = None
    use_tls: bool = True
    use_ssl: bool = False
    skip_cert_verify: bool = False
    timeout: Annotated[float, Meta(gt=0)] = 30


class Account(Struct, frozen=True, kw_only=True):
    """All that decides whether two messages may share a connection."""

    host: str
    port: int
    login: tuple[str, str] | None
    starts_tls: bool
    uses_ssl: bool
    verifies: bool


async def _account_of(mail: Mail, context: ActivityContext) -> Account:
    own_host, own_port = os.environ.get(_HOST_SETTING, "").lower(), _own_port()
    if not (host := (mail.smtp_host or own_host).lower()):
        raise ValueError(f"give 'smtp_host', or set {_HOST_SETTING} on the node")
    port = mail.smtp_port or own_port or (465 if mail.use_ssl else 587)
    username = mail.username
    password = None if mail.password_secret_key is None else await reveal(context, mail.password_secret_key)
    if host == own_host and own_port in (None, port):  # The node's login is for its own server alone.
        username = username or os.environ.get(_USERNAME_SETTING)
        if password is None and (password := os.environ.get(_PASSWORD_SETTING)):
            conceal(context, password)
    return Account(
        host=host,
        port=port,
        login=(username, password) if username and password else None,
        starts_tls=mail.use_tls and not mail.use_ssl,
        uses_ssl=mail.use_ssl,
        verifies=not mail.skip_cert_verify,
    )


def _own_port() -> int | None:
    if not (text := os.environ.get(_PORT_SETTING)):
        return None
    if not (text.isdecimal() and 0 < int(text) <= _HIGHEST_PORT):
        raise ValueError(f"the node's {_PORT_SETTING} must be a port's number, not {text!r}")
    return int(text)


async def _send(mail: Mail, context: ActivityContext) -> dict[str, Any]:
    await needing_extra("email", "callboard.activities.mail_client")
    from callboard.activities.mail_client import open_mailer
    from callboard.activities.mail_message import compose

    with checking_input(NAME):
        # Encoding an attachment takes long enough to hold up other runs.
        composed = (
            await context.in_thread(lambda: compose(mail, context.key))
            if mail.attachments
            else compose(mail, context.key)
        )
        account = await _account_of(mail, context)
    mailer = await context.shared(open_mailer)
    rejected = await mailer.send(account, composed, mail.timeout)
    accepted = [address for address in composed.recipients if address not in rejected]
    return {
        "success": bool(accepted),
        "message_id": composed.message_id,
        "recipients_accepted": accepted,
        "recipients_rejected": rejected,
    }


ACTIVITIES = (declare(NAME, Mail, lambda _: AT_MOST_ONCE, _send),)
