"""How each provider signs a delivery. All use HMAC-SHA256, and differ in what they sign and how they write it."""

import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping

from msgspec import Struct

from callboard.spec.errors import Refused
from callboard.spec.program.triggers import Hook

WINDOW_SEC = 300
"""Stripe's, Slack's and Standard Webhooks' libraries all allow this."""

_SECONDS = re.compile(r"[0-9]{1,12}")

Headers = Mapping[str, str]
"""With names in lower case."""


class BadSignature(Refused):
    """The delivery does not prove its sender."""


class Signature(Struct, frozen=True):
    """What a delivery claims. It can be read, and found too old, with neither the body nor the secret."""

    header: str
    offered: list[str]
    """There are several while a provider changes its secret. One has to fit."""
    spellings: Callable[[bytes], tuple[str, ...]]
    preamble: str = ""
    """What is signed ahead of the body."""
    key_of: Callable[[str], bytes] = lambda secret: _raw(secret)

    def signed(self, body: bytes) -> bytes:
        return _raw(self.preamble) + body

    def check(self, body: bytes, secret: str) -> None:
        """Raises ValueError if the secret is unusable."""
        if not (key := self.key_of(secret)):
            raise ValueError("it is empty")
        right = self.spellings(hmac.digest(key, self.signed(body), "sha256"))
        if not any(hmac.compare_digest(_raw(given), _raw(one)) for given in self.offered for one in right):
            raise BadSignature(f"the signature in the header {self.header} does not fit the body and the secret")


def signature_of(hook: Hook, headers: Headers, now_sec: float) -> Signature:
    """Raises BadSignature if a header is missing, or the time is outside the window."""

    def needed(name: str) -> str:
        if not (value := headers.get(name.lower())):
            raise BadSignature(f"the header {name} is missing")
        return value

    def recent(time: str) -> str:
        if not _SECONDS.fullmatch(time):
            raise BadSignature("the signature's time is not a whole number of seconds")
        if abs(now_sec - int(time)) > WINDOW_SEC:
            raise BadSignature(f"the signature's time is over {WINDOW_SEC} s from the node's clock")
        return time

    match hook.verify:
        case "stripe":
            name = "Stripe-Signature"
            pairs = [item.partition("=") for item in needed(name).split(",")]
            time = recent(next((value for key, _, value in pairs if key == "t"), ""))
            return Signature(name, [value for key, _, value in pairs if key == "v1"], _in_hex(""), f"{time}.")
        case "github":
            return Signature(name := "X-Hub-Signature-256", [needed(name)], _in_hex("sha256="))
        case "slack":
            preamble = f"v0:{recent(needed('X-Slack-Request-Timestamp'))}:"
            return Signature(name := "X-Slack-Signature", [needed(name)], _in_hex("v0="), preamble)
        case "standard":
            preamble = f"{needed('webhook-id')}.{recent(needed('webhook-timestamp'))}."
            return Signature(name := "webhook-signature", needed(name).split(), _standard, preamble, _standard_key)
        case "hmac":
            return Signature(hook.header, [needed(hook.header).removeprefix("sha256=")], _any_spelling)


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _in_hex(prefix: str) -> Callable[[bytes], tuple[str, ...]]:
    return lambda digest: (prefix + digest.hex(),)


def _any_spelling(digest: bytes) -> tuple[str, ...]:
    return digest.hex(), digest.hex().upper(), b64encode(digest).decode()


def _standard(digest: bytes) -> tuple[str, ...]:
    return (f"v1,{b64encode(digest).decode()}",)


def _standard_key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ValueError("it is not Base64, with or without whsec_ before it") from None
