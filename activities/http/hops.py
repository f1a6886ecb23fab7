"""Where each request of an `http.request` call goes, and what it carries. Nothing here does I/O.

aiohttp could follow redirects itself, but it would take custom headers and the first hop's proxy to any origin.
"""

from base64 import b64encode
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from callboard.activities.common import addresses
from callboard.activities.http.headers import header_lines
from callboard.activities.http.inputs import Body, Request

REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})

_escape = partial(quote, safe="%/:?@!$&'()*+,;=[]", errors="surrogateescape")


class Hop(Struct, frozen=True):
    method: str
    url: URL
    """Without a login, which travels as a header."""
    headers: CIMultiDict[str]
    body: Body | None

    def __str__(self) -> str:
        """For error messages, so without the query, which often holds a key."""
        return f"{self.method} {self.url.with_query(None)}"


def plain_hop(method: str, url: str, subject: str, headers: Mapping[str, Any]) -> Hop:
    """One without a body. Raises ValueError for bad input."""
    return _hop(method, checked_url(url, subject), CIMultiDict(header_lines(headers)), None)


def first_hop(request: Request) -> Hop:
    """Raises ValueError for bad input."""
    url = checked_url(request.url, "'url'")
    return _hop(request.method.upper(), url, CIMultiDict(header_lines(request.headers)), request.body())


def next_hop(hop: Hop, status: int, location: str) -> Hop:
    """The request that a redirect asks for. Raises ValueError if it leads nowhere."""
    url = checked_url(location, f"the redirect from {hop}", base=str(hop.url))
    headers = hop.headers.copy() if _origin(url) == _origin(hop.url) else CIMultiDict[str]()
    if (status == 303 and hop.method != "HEAD") or (status in (301, 302) and hop.method == "POST"):
        return _hop("GET", url, _only(headers, about_body=False), None)
    headers.update(_only(hop.headers, about_body=True))
    return _hop(hop.method, url, headers, hop.body)


def checked_url(text: str, subject: str, base: str = "") -> URL:
    """Raises ValueError, which never quotes the text, or the refusal of its address."""
    url = read_url(text, subject, base)
    addresses.check(url.raw_host or "", url.port)
    return url


def read_url(text: str, subject: str, base: str = "") -> URL:
    try:
        text = urljoin(base, text.strip())
        parsed, written = URL(text), urlsplit(text)
        # yarl alone would undo escapes that it finds needless, and so spoil a signed URL.
        url = URL.build(
            scheme=parsed.scheme,
            authority=parsed.raw_authority,
            path=_escape(written.path),
            query_string=_escape(written.query),
            encoded=True,
        )
        host = url.raw_host
    except ValueError:
        raise ValueError(f"{subject} has a host or port that cannot be read") from None
    if url.scheme not in ("http", "https") or not host:
        raise ValueError(f"{subject} must begin with http:// or https:// and a host")
    return url


def _hop(method: str, url: URL, headers: CIMultiDict[str], body: Body | None) -> Hop:
    if url.user or url.password:
        login = f"{url.user or ''}:{url.password or ''}"
        headers.setdefault("Authorization", f"Basic {b64encode(login.encode()).decode()}")
        url = url.with_user(None)
    if body is not None:
        headers.setdefault("Content-Type", body.content_type)
    return Hop(method, url, headers, body)


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


def _only(headers: CIMultiDict[str], *, about_body: bool) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (name.lower() in ("content-type", "content-encoding")) == about_body
    )
