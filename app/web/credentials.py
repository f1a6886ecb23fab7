"""The node's token, and the passes made from it. A pass expires, so a link or a cookie never gives the token away."""

import hmac
import re
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path
from typing import Self, TypeVar

from msgspec import DecodeError, Struct, msgpack

from callboard.activities.secrets.key_files import write_once
from callboard.client.addressing import from_environment
from callboard.sources.files import PathLike, read_text
from callboard.spec.errors import Refused
from callboard.spec.program.callers import Caller

LINK_SEC = 24 * 3600
COOKIE_SEC = 7 * 24 * 3600

_TOKEN_FILE = "http.token"
_TOKEN = re.compile(r"[!-~]+")
_PASS = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")


def token_of(data: PathLike) -> str:
    """CALLBOARD_HTTP_TOKEN, or else the one in the data folder, which is made on first use."""
    origin, token = "CALLBOARD_HTTP_TOKEN", from_environment("http_token")
    if token is None:
        path = Path(data, _TOKEN_FILE)
        if not path.exists():
            _make_token(path)
        origin, token = str(path), read_text(path)
    if not _TOKEN.fullmatch(token := token.strip()):
        raise Refused(f"{origin} must hold one word of printable ASCII characters, to serve as the HTTP token")
    return token


def _make_token(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_once(path, secrets.token_hex(24))
    except OSError as error:
        raise Refused(f"cannot keep the HTTP token in {path}: {error.strerror}; set CALLBOARD_HTTP_TOKEN") from None


class Claim(Struct, frozen=True, array_like=True):
    """What a browser keeps for the nodes. It can read it, but not change it."""

    until: int


class Visit(Claim, frozen=True):
    """A browser has signed in. It holds either who did, or the named token to ask the store about."""

    id: str
    caller: Caller | None
    token_name: str = ""
    token_digest: str = ""

    @classmethod
    def begin(cls, seconds: int, caller: Caller) -> Self:
        return cls(int(time.time()) + seconds, secrets.token_hex(12), caller)

    @classmethod
    def by_token(cls, name: str, digest: str) -> Self:
        return cls(int(time.time()) + COOKIE_SEC, secrets.token_hex(12), None, name, digest)


class PendingSignIn(Claim, frozen=True):
    """A browser has been sent to the provider, and only that browser may bring the answer back."""

    state: str
    nonce: str
    verifier: str
    page: str


_Claim = TypeVar("_Claim", bound=Claim)


class Credentials:
    def __init__(self, token: str) -> None:
        self._token = token

    def link_to(self, url: str) -> str:
        return f"{url}/?token={self._pass('link', int(time.time()) + LINK_SEC)}"

    def signed(self, claim: Claim, host: str) -> str:
        text = urlsafe_b64encode(msgpack.encode(claim)).decode().rstrip("=")
        return f"{text}.{self._pass(f'{type(claim).__name__} {text} {host}', claim.until)}"

    def admits(self, text: str) -> bool:
        """Whether it is the token, or the pass of a link."""
        return (text.isascii() and hmac.compare_digest(text, self._token)) or self._is_pass(text, "link")

    def opened(self, cookie: str, kind: type[_Claim], host: str) -> _Claim | None:
        """None unless it was signed as that kind of claim for that host, and has not expired."""
        text, _, proof = cookie.partition(".")
        if not self._is_pass(proof, f"{kind.__name__} {text} {host}"):
            return None
        try:
            return msgpack.decode(urlsafe_b64decode(text + "=="), type=kind)
        except DecodeError:  # Another release made it.
            return None

    def _pass(self, purpose: str, until: int) -> str:
        claim = f"{until} {purpose}".encode(errors="backslashreplace")
        return f"{until}.{hmac.digest(self._token.encode(), claim, 'sha256').hex()}"

    def _is_pass(self, text: str, purpose: str) -> bool:
        if not (parts := _PASS.fullmatch(text)) or (until := int(parts[1])) < time.time():
            return False
        return hmac.compare_digest(text, self._pass(purpose, until))
