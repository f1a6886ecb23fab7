"""Decides who gets in: a program by its token, and a browser by its cookie, but only from our own pages."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from callboard.client.access.tokens import ROOT
from callboard.sources.files import checked_namespace
from callboard.spec.program.callers import CALLER, Caller
from callboard.web.credentials import Credentials
from callboard.web.keys import Responses
from callboard.web.replies import Rejected, error_reply
from callboard.web.roles import check_role, is_open
from callboard.web.sign_in import FROM_PROVIDER, HOME, SIGN_IN, SIGN_OUT, TO_PROVIDER, SignIn

_READING = frozenset({"GET", "HEAD"})
_BROWSER_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def authentication(credentials: Credentials, sign_in: SignIn, responses: Responses) -> Middleware:
    """The one middleware, since each costs every request a call. It also turns errors into responses."""

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        holder = None
        try:
            if scheme.lower() == "bearer":
                holder = ROOT if credentials.admits(token := token.strip()) else await sign_in.holder_of(token)
            response = await (_as(holder, request, handler) if holder else _without_token(request, handler, sign_in))
        except (web.HTTPRedirection, web.HTTPSuccessful, ConnectionError):
            raise
        except Exception as error:
            if request.writer.output_size:  # The response has begun, and all that is left is to break it off.
                raise
            response = error_reply(error, request)
        responses[request.match_info.route.resource, response.status] += 1
        # A proxy may add the token for a browser, so pages get these in any case.
        if not response.prepared and not (holder and response.headers.get("Content-Type") == "application/json"):
            for name, value in _BROWSER_HEADERS.items():
                response.headers.setdefault(name, value)
        return response

    return admit


async def _as(caller: Caller, request: web.Request, handler: Handler) -> web.StreamResponse:
    if chosen := request.headers.get("X-Org-Id"):
        caller = caller.working_in(checked_namespace(chosen))
    before = CALLER.set(caller)
    try:
        if len(request.match_info.apps) == 1:  # The dashboard checks by itself, so that its refusal is a page.
            check_role(request)
        return await handler(request)
    finally:
        CALLER.reset(before)


async def _without_token(request: web.Request, handler: Handler, sign_in: SignIn) -> web.StreamResponse:
    if is_open(request):
        return await handler(request)
    line = request.method, request.path
    if line == ("GET", "/") and "token" in request.query:
        return await sign_in.with_token(request, request.query["token"], HOME)
    if line == ("GET", SIGN_IN):
        return sign_in.page()
    if sign_in.provider is not None and line in (("GET", TO_PROVIDER), ("GET", FROM_PROVIDER)):
        return await sign_in.with_provider(request)
    if line == ("POST", SIGN_IN) and _is_from_our_page(request):
        form = await request.clone(client_max_size=65536).post()
        return await sign_in.with_token(request, str(form.get("token", "")), str(form.get("next", "")))
    if line == ("POST", SIGN_OUT) and _is_from_our_page(request):
        return await sign_in.sign_out(request)
    if (visitor := await sign_in.visitor(request)) is None:
        return sign_in.unauthorized(request, request.raw_path if request.method == "GET" else "")
    if not _is_from_our_page(request):
        raise Rejected(403, "a signed-in browser may act only from Callboard's own pages; programs send the token")
    return await _as(visitor, request, handler)


def _is_from_our_page(request: web.Request) -> bool:
    """SameSite on the cookie is not enough: to a browser, another port of this host is the same site."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    is_reading = request.method in _READING
    if site is not None:
        return site in ("same-origin", "none") or (is_reading and request.headers.get("Sec-Fetch-Dest") == "document")
    # Browsers send those headers only to loopback and over HTTPS.
    return is_reading if origin is None else origin.partition("://")[2] == request.host
