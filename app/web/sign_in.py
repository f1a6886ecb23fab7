"""How a browser signs in and out, and the cookie that it has meanwhile."""

import time
from datetime import UTC, datetime
from hashlib import sha256
from html import escape
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from aiohttp import web

from callboard.client.access.tokens import ROOT, Tokens, digest_of, name_in
from callboard.spec.errors import Refused
from callboard.spec.program.callers import Caller, Forbidden
from callboard.spec.wording import brief
from callboard.web.credentials import COOKIE_SEC, Credentials, PendingSignIn, Visit
from callboard.web.replies import ErrorReply, reply, status_of

if TYPE_CHECKING:
    from callboard.web.oidc import Provider

HOME = "/ui/"
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
TO_PROVIDER, FROM_PROVIDER = "/sign-in/oidc", "/sign-in/oidc/callback"

_PENDING_SEC = 600
_PROVIDERS_WORD_SEC = 8 * 3600
"""Nothing tells a node that somebody has left a group, so the provider is asked again each working day."""
_LONGEST_PAGE = 2000
"""Of an address that is kept in a cookie."""

_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>Sign in · Callboard</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 28rem; margin: 20vh auto; padding: 0 1rem">
<h1>Callboard</h1>{{remark}}{{provider}}
<p>Paste your token. If you run this node, <code>callboard token</code> prints its own.</p>
<form method="post" action="{SIGN_IN}" style="display: flex; gap: .5rem">
<input type="hidden" name="next" value="{{page}}">
<input type="password" name="token" aria-label="Token" placeholder="Token" required autofocus
 style="flex: 1; min-width: 0; font: inherit; padding: .4rem">
<button style="font: inherit; padding: .4rem 1rem">Sign in</button></form></body></html>"""
_NOT_ADMITTED = "That token or link is wrong, has expired or has been revoked."


class SignIn:
    def __init__(self, credentials: Credentials, tokens: Tokens, provider: "Provider | None") -> None:
        self.provider = provider
        self._credentials = credentials
        self._tokens = tokens

    async def holder_of(self, token: str) -> Caller | None:
        if self._credentials.admits(token):
            return ROOT
        return None if (name := name_in(token)) is None else await self._tokens.holder(name, digest_of(token))

    async def visitor(self, request: web.Request) -> Caller | None:
        """By the request's cookie."""
        if (visit := self._visit(request)) is None or await self._tokens.has_signed_out(visit.id):
            return None
        return visit.caller or await self._tokens.holder(visit.token_name, visit.token_digest)

    async def with_token(self, request: web.Request, token: str, page: str) -> web.Response:
        if (holder := await self.holder_of(token := token.strip())) is None:
            return self.unauthorized(request, page, _NOT_ADMITTED)
        # A named token is looked up at each request, so that revoking it ends the visit.
        visit = Visit.begin(COOKIE_SEC, ROOT) if holder is ROOT else Visit.by_token(holder.name, digest_of(token))
        return self._admit(request, visit, page)

    async def with_provider(self, request: web.Request) -> web.Response:
        """Both legs: to the provider, and back from it."""
        try:
            return await (self._to_provider(request) if request.path == TO_PROVIDER else self._from_provider(request))
        except Refused as refusal:
            return self.page("", f"You are not signed in: {refusal}.", status_of(refusal))

    async def _to_provider(self, request: web.Request) -> web.Response:
        assert self.provider is not None
        url, state, nonce, verifier = await self.provider.begin(_callback_of(request))
        page = page if len(page := _page_to_return_to(request.query.get("next", ""))) <= _LONGEST_PAGE else HOME
        pending = PendingSignIn(int(time.time()) + _PENDING_SEC, state, nonce, verifier, page)
        response, text = (
            web.Response(status=303, headers={"Location": url}),
            self._credentials.signed(pending, request.host),
        )
        _set_cookie(request, response, _pending_cookie_name(request), text, _PENDING_SEC)
        return response

    async def _from_provider(self, request: web.Request) -> web.Response:
        assert self.provider is not None
        cookie, query = request.cookies.get(_pending_cookie_name(request), ""), request.query
        pending = self._credentials.opened(cookie, PendingSignIn, request.host)
        if pending is None or pending.state != query.get("state"):
            raise Forbidden("this sign-in was not begun in this browser, or has taken too long")
        if not (code := query.get("code")):
            raise Forbidden(f"the provider said {brief(query.get('error', 'nothing'))}")
        caller = await self.provider.finish(_callback_of(request), code, pending.nonce, pending.verifier)
        if caller.is_confined:
            await self._tokens.check_is_apart(caller)
        response = self._admit(request, Visit.begin(_PROVIDERS_WORD_SEC, caller), pending.page)
        response.del_cookie(_pending_cookie_name(request))
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        if (visit := self._visit(request)) is not None:
            await self._tokens.sign_out(visit.id, datetime.fromtimestamp(visit.until, UTC))
        response = web.Response(status=303, headers={"Location": SIGN_IN})
        response.del_cookie(_cookie_name(request))
        return response

    def page(self, page: str = "", remark: str = "", status: int = 200) -> web.Response:
        alert = f'<p role="alert"><strong>{escape(remark)}</strong></p>' if remark else ""
        page = _page_to_return_to(page)
        # A link, since the pages' policy lets no form lead to another site.
        link = f'<p><a href="{TO_PROVIDER}?{urlencode({"next": page})}">Sign in with your organisation</a></p>'
        text = _PAGE.format(remark=alert, provider=link if self.provider else "", page=escape(page))
        return web.Response(text=text, status=status, content_type="text/html")

    def unauthorized(self, request: web.Request, page: str, remark: str = "") -> web.Response:
        if "text/html" in request.headers.get("Accept", ""):
            response = self.page(page, remark, 401)
        else:
            advice = "send `Authorization: Bearer TOKEN`, with a token that has neither expired nor been revoked"
            response = reply(ErrorReply(f"{advice}; `callboard token` prints the node's own"), 401)
        response.headers["WWW-Authenticate"] = 'Bearer realm="callboard"'
        return response

    def _visit(self, request: web.Request) -> Visit | None:
        return self._credentials.opened(request.cookies.get(_cookie_name(request), ""), Visit, request.host)

    def _admit(self, request: web.Request, visit: Visit, page: str) -> web.Response:
        response = web.Response(status=303, headers={"Location": _page_to_return_to(page)})
        _set_cookie(request, response, _cookie_name(request), self._credentials.signed(visit, request.host), COOKIE_SEC)
        return response


def _set_cookie(request: web.Request, response: web.Response, name: str, text: str, seconds: int) -> None:
    response.set_cookie(name, text, max_age=seconds, httponly=True, samesite="Lax", secure=_is_secure(request))


def _is_secure(request: web.Request) -> bool:
    return request.headers.get("X-Forwarded-Proto") == "https"


def _callback_of(request: web.Request) -> str:
    """A forged Host gains nothing, since a provider sends browsers only to the addresses that it has been given."""
    return f"{'https' if _is_secure(request) else 'http'}://{request.host}{FROM_PROVIDER}"


def _pending_cookie_name(request: web.Request) -> str:
    return f"{_cookie_name(request)}-pending"


def _cookie_name(request: web.Request) -> str:
    """Cookies take no account of ports, so two nodes on one host would otherwise sign each other out."""
    return f"callboard-{sha256(request.host.encode(errors='backslashreplace')).hexdigest()[:8]}"


def _page_to_return_to(address: str) -> str:
    """Only one of the dashboard's, so that nobody else's link can lead a browser away from here."""
    return address if address.startswith(HOME) and address.isascii() and address.isprintable() else HOME
