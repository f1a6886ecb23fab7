"""Where a NATS server is and how to be let in. Importing this does not import the NATS client."""

import os
import re

from msgspec import Struct

from callboard.spec.errors import Refused

OLDEST_SERVER = (2, 10, 23)
OLDEST_SERVER_TEXT = ".".join(map(str, OLDEST_SERVER))
SMALLEST_MAX_PAYLOAD = 16 * 1024
HOW_TO_GET_A_SERVER = "`callboard server install` fetches one, or see https://github.com/nats-io/nats-server/releases"

_WORD = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ServerTooOld(Refused):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}; {advice}")
        self.cause = cause
        self.advice = advice


class ServerAddress(Struct, frozen=True):
    url: str
    """One URL, or those of a cluster's servers with commas between them. It may hold a token, or user and password."""
    creds: str | os.PathLike[str] | None = None
    tls_ca: str | os.PathLike[str] | None = None
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None
    js_domain: str | None = None
    prefix: str = "callboard"

    def __post_init__(self) -> None:
        for setting, word in (("prefix", self.prefix), ("JetStream domain", self.js_domain)):
            if word is not None and not _WORD.fullmatch(word):
                raise Refused(f"the {setting} must be 1 to 64 letters, digits, '_' or '-', not {word!r}")
        if self.tls_key and not self.tls_cert:
            raise Refused("a TLS key needs its certificate: give --tls-cert as well")

    def __repr__(self) -> str:
        return f"ServerAddress({self.redacted_url!r}, prefix={self.prefix!r})"

    @property
    def urls(self) -> list[str]:
        return [url.strip() for url in self.url.split(",")]

    @property
    def api_prefix(self) -> str:
        return f"$JS.{self.js_domain}.API" if self.js_domain else "$JS.API"

    @property
    def redacted_url(self) -> str:
        return redact(self.url)


def redact(url: str) -> str:
    """The URL, or list of them, without tokens and passwords. When in doubt it hides too much."""
    return re.sub(r"(^|,\s*)(\w+://|(?!\w+://))(?:(?!,\s*\w+://).)*@", r"\1\2***@", url, flags=re.DOTALL)


def check_server_version(version: tuple[int, ...], server: str) -> None:
    if version < OLDEST_SERVER:
        raise ServerTooOld(
            f"{server} is nats-server {'.'.join(map(str, version))}, which can lose acknowledged writes",
            f"Callboard needs {OLDEST_SERVER_TEXT} or later: {HOW_TO_GET_A_SERVER}",
        )
