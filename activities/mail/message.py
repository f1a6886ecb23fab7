"""Writes a letter as a MIME message, in which each of a task's texts stays one header's text.

Given a header's value, `email` decodes any `=?...?=` in it, and can so write a line break that the value did not have.
Such headers are therefore encoded here and set raw.
"""

import base64
import hashlib
import re
from email.header import Header
from email.message import EmailMessage, MIMEPart
from email.policy import SMTPUTF8
from email.utils import formatdate, quote, unquote
from urllib.parse import quote as percent_encoded

from msgspec import Struct

from callboard.activities.http.headers import TOKEN, scalar_text
from callboard.activities.mail.inputs import Attachment, Letter

_POLICY = SMTPUTF8.clone(refold_source="none", cte_type="7bit")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_NAMED = re.compile(r"(.*)<([^<>]*)>")
_ADDRESS = re.compile(r'[^\s"(),:;<>@\[\\\]]+@[^\s"(),:;<>@\[\\\]]+')
_ADDRESS_AND_MORE = re.compile(r"<[^\s<>@]+@[^\s<>]+>\s*[,;]")
_NEEDS_ENCODING = re.compile(r"[^ -~]|=\?|\S{900}")
_HAS_A_FIELD = re.compile(r"from|to|cc|bcc|subject|mime-version|content-type|content-transfer-encoding", re.IGNORECASE)
_LONGEST_NAME = 200


class Composed(Struct, frozen=True):
    sender: str
    recipients: list[str]
    message_id: str
    content: bytes
    needs_utf8: bool


class _Mailbox(Struct, frozen=True):
    address: str
    written: str


def compose(letter: Letter, key: str) -> Composed:
    """Every attempt with one `key` has the same Message-ID. Raises ValueError."""
    sender = _mailbox(letter.from_address, "from_address")
    to, cc, bcc = (
        [_mailbox(text, field) for text in getattr(letter, field)]
        for field in ("to_addresses", "cc_addresses", "bcc_addresses")
    )
    if not (recipients := list(dict.fromkeys(mailbox.address for mailbox in (*to, *cc, *bcc)))):
        raise ValueError("there is no recipient")
    unique = hashlib.sha256(key.encode()).hexdigest()[:32]
    headers = {
        "From": sender.written,
        "To": ",\n ".join(mailbox.written for mailbox in to),
        "Cc": ",\n ".join(mailbox.written for mailbox in cc),
        "Reply-To": _mailbox(letter.reply_to, "reply_to").written if letter.reply_to else "",
        "Subject": _encoded(_one_line(letter.subject, "subject"), "Subject"),
        "Date": formatdate(usegmt=True),
        "Message-ID": f"<{unique}@{sender.address.rpartition('@')[2]}>",
    }
    spellings = {name.lower(): name for name in headers}
    for name, value in letter.custom_headers.items():
        if not TOKEN.fullmatch(name) or _HAS_A_FIELD.fullmatch(name):
            raise ValueError(f"{name.partition(':')[0]!r} cannot be set in 'custom_headers'")
        if value is not None:
            text = _one_line(scalar_text(value, name, "custom_headers"), "custom_headers")
            headers[spellings.get(name.lower(), name)] = _encoded(text, name)
    message = _with_content(letter)
    for name, value in headers.items():
        if value:
            message.set_raw(name, value)
    needs_utf8 = not all(text.isascii() for text in (*recipients, *headers.values()))
    return Composed(sender.address, recipients, headers["Message-ID"].strip(), message.as_bytes(), needs_utf8)


def _with_content(letter: Letter) -> EmailMessage:
    message = EmailMessage(_POLICY)
    if letter.body_text is None and letter.body_html is not None:
        message.set_content(letter.body_html, subtype="html")
    else:
        message.set_content(letter.body_text or "")
        if letter.body_html is not None:
            message.add_alternative(letter.body_html, subtype="html")
    if letter.attachments:
        message.make_mixed()
    for attachment in letter.attachments:
        message.attach(_part_of(attachment))  # type: ignore[arg-type]
    return message


def _part_of(attachment: Attachment) -> MIMEPart:
    name = _one_line(attachment.filename, "attachments")
    content_type = _one_line(attachment.content_type or "application/octet-stream", "attachments")
    kinds = content_type.partition(";")[0].strip().split("/")
    if len(kinds) != 2 or not all(map(TOKEN.fullmatch, kinds)) or _NEEDS_ENCODING.search(content_type):
        raise ValueError(f"the attachment {name!r} needs a 'content_type' such as text/csv")
    if kinds[0].lower() in ("multipart", "message"):  # These may not be in Base64.
        content_type = "application/octet-stream"
    try:
        data = attachment.data
        content = data if isinstance(data, bytes) else base64.b64decode("".join(str.split(data)), validate=True)
    except (TypeError, ValueError):
        raise ValueError(f"the 'data' of the attachment {name!r} is not Base64") from None
    named = (
        f"filename*=utf-8''{percent_encoded(name, '')}" if _NEEDS_ENCODING.search(name) else f'filename="{quote(name)}"'
    )
    part = MIMEPart(_POLICY)
    part.set_raw("Content-Type", content_type)
    part.set_raw("Content-Transfer-Encoding", "base64")
    part.set_raw("Content-Disposition", f"attachment;\n {named}")
    part.set_payload(base64.encodebytes(content).decode())
    return part


def _mailbox(text: str, field: str) -> _Mailbox:
    """One `address` or `Name <address>`. A comma in the name adds no recipient."""
    text = _one_line(text, field).strip()
    named = _NAMED.fullmatch(text)
    name, address = (unquote(named[1].strip()), named[2].strip()) if named else ("", text)
    is_a_list = named and _ADDRESS_AND_MORE.search(named[1])
    if is_a_list or not _ADDRESS.fullmatch(address) or "=?" in address:
        raise ValueError(f"{text[:_LONGEST_NAME]!r} in {field!r} is not one address")
    local, _, domain = address.partition("@")
    address = f"{local}@{domain.encode('idna').decode()}"
    if not name:
        return _Mailbox(address, address)
    phrase = _encoded(name, field) if _NEEDS_ENCODING.search(name) else f'"{quote(name)}"'
    return _Mailbox(address, f"{phrase} <{address}>")


def _one_line(text: str, field: str) -> str:
    if _CONTROL.search(text):
        raise ValueError(f"{field!r} holds a line break or another control character")
    return text


def _encoded(text: str, header: str) -> str:
    return Header(text, "utf-8" if _NEEDS_ENCODING.search(text) else "us-ascii", header_name=header).encode()
