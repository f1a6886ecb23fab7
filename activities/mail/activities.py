"""`email.send`, and which server and login a message goes out with."""

import os
from typing import Any

from callboard.activities.common.declaring import AT_MOST_ONCE, checking_input, declare, needing_extra
from callboard.activities.mail.inputs import HIGHEST_PORT, Account, Mail
from callboard.activities.secrets.access import conceal, reveal
from callboard.spec.program.activities import ActivityContext

NAME = "email.send"

_HOST_SETTING = "CALLBOARD_SMTP_HOST"
_PORT_SETTING = "CALLBOARD_SMTP_PORT"
_USERNAME_SETTING = "CALLBOARD_SMTP_USERNAME"
_PASSWORD_SETTING = "CALLBOARD_SMTP_PASSWORD"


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
    if not (text.isdecimal() and 0 < int(text) <= HIGHEST_PORT):
        raise ValueError(f"the node's {_PORT_SETTING} must be a port's number, not {text!r}")
    return int(text)


async def _send(mail: Mail, context: ActivityContext) -> dict[str, Any]:
    await needing_extra("email", "callboard.activities.mail.client")
    from callboard.activities.mail.client import open_mailer
    from callboard.activities.mail.message import compose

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
