"""How a browser signs in and out, and the cookie that it has meanwhile."""

from datetime import UTC, datetime
from hashlib import sha256
from html import escape

from aiohttp import web

from callboard.client.access.tokens import ROOT, Tokens, digest_of, name_in
from callboard.spec.program.callers import Caller
from callboard.web.credentials import COOKIE_SEC, Credentials, Visit
from callboard.web.replies import ErrorReply, reply

HOME = "/ui/"
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"

_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>Sign in · Callboard</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 28rem; margin: 20vh auto; padding: 0 1rem">
<h1>Callboard</h1>{{remark}}
<p>Paste your token. If you run this node, <code>callboard token</code> prints its own.</p>
<form method="post" action="{SIGN_IN}" style="display: flex; gap: .5rem">
<input type="hidden" name="next" value="{{page}}">
<input type="password" name="token" aria-label="Token" placeholder="Token" required autofocus
 style="flex: 1; min-width: 0; font: inherit; padding: .4rem">
<button style="font: inherit; padding: .4rem 1rem">Sign in</button></form></body></html>"""
_NOT_ADMITTED = "That token or link is wrong, has expired or has been revoked."


class SignIn:
    def __init__(self, credentials: Credentials, tokens: Tokens) -> None:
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

    async def sign_out(self, request: web.Request) -> web.Response:
        if (visit := self._visit(request)) is not None:
            await self._tokens.sign_out(visit.id, datetime.fromtimestamp(visit.until, UTC))
        response = web.Response(status=303, headers={"Location": SIGN_IN})
        response.del_cookie(_cookie_name(request))
        return response

    def page(self, page: str = "", remark: str = "", status: int = 200) -> web.Response:
        alert = f'<p role="alert"><strong>{escape(remark)}</strong></p>' if remark else ""
        text = _PAGE.format(remark=alert, page=escape(_page_to_return_to(page)))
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
    is_secure = request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(name, text, max_age=seconds, httponly=True, samesite="Lax", secure=is_secure)


def _cookie_name(request: web.Request) -> str:
    """Cookies take no account of ports, so two nodes on one host would otherwise sign each other out."""
    return f"callboard-{sha256(request.host.encode(errors='backslashreplace')).hexdigest()[:8]}"


def _page_to_return_to(address: str) -> str:
    """Only one of the dashboard's, so that nobody else's link can lead a browser away from here."""
    return address if address.startswith(HOME) and address.isascii() and address.isprintable() else HOME
