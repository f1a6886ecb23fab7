"""`email.send`'s input, and the account that a message goes out with."""

from typing import Annotated, Any

from msgspec import Meta, Struct

HIGHEST_PORT = 65535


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
    smtp_port: Annotated[int, Meta(ge=1, le=HIGHEST_PORT)] | None = None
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
