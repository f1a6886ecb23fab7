"""Decides who gets in: a program by its token, and a browser by its cookie, but only from our own pages."""

from hashlib import sha256
from html import escape

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from callboard.web.credentials import COOKIE_SEC, Credentials
from callboard.web.keys import Responses
from callboard.web.replies import ErrorReply, Rejected, error_reply, reply

OPEN_PATHS = frozenset({"/health", "/health/ready", "/hooks/{name}"})
HOME = "/ui/"

_SIGN_IN = "/sign-in"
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
_SIGN_IN_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>Sign in · Callboard</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 28rem; margin: 20vh auto; padding: 0 1rem">
<h1>Callboard</h1>{{remark}}
<p>Open the link that <code>callboard serve</code> printed, or paste what <code>callboard token</code> prints.</p>
<form method="post" action="{_SIGN_IN}" style="display: flex; gap: .5rem">
<input type="hidden" name="next" value="{{page}}">
<input type="password" name="token" aria-label="Token" placeholder="Token" required autofocus
 style="flex: 1; min-width: 0; font: inherit; padding: .4rem">
<button style="font: inherit; padding: .4rem 1rem">Sign in</button></form></body></html>"""
_NOT_ADMITTED = '<p role="alert"><strong>That token is wrong, or the link has expired.</strong></p>'


def gate(credentials: Credentials, responses: Responses) -> Middleware:
    """The one middleware, since each costs every request a call. It also turns errors into responses."""

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_program = scheme.lower() == "bearer" and credentials.admits(token.strip())
        try:
            response = await (handler(request) if is_program else _without_token(request, handler, credentials))
        except (web.HTTPRedirection, web.HTTPSuccessful, ConnectionError):
            raise
        except Exception as error:
            if request.writer.output_size:  # The response has begun, and all that is left is to break it off.
                raise
            response = error_reply(error, request)
        responses[request.match_info.route.resource, response.status] += 1
        # A proxy may add the token for a browser, so pages get these in any case.
        if not response.prepared and not (is_program and response.headers.get("Content-Type") == "application/json"):
            for name, value in _BROWSER_HEADERS.items():
                response.headers.setdefault(name, value)
        return response

    return admit


def caller_of(request: web.Request) -> str:
    """In words, for a run's history. All callers share one token, so only an address tells them apart."""
    address = request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip() or request.remote
    return f"somebody {'on the dashboard' if request.path.startswith(HOME) else 'using the API'} at {address}"


async def _without_token(request: web.Request, handler: Handler, credentials: Credentials) -> web.StreamResponse:
    if (resource := request.match_info.route.resource) is not None and resource.canonical in OPEN_PATHS:
        return await handler(request)
    if request.path == "/" and request.method == "GET" and "token" in request.query:
        return _sign_in(request, request.query["token"], credentials, HOME)
    if request.path == _SIGN_IN and request.method == "POST" and _is_from_our_page(request):
        form = await request.clone(client_max_size=65536).post()
        return _sign_in(request, str(form.get("token", "")), credentials, _page_to_return_to(str(form.get("next", ""))))
    if not credentials.admits_cookie(request.cookies.get(_cookie_name(request), ""), request.host):
        return _unauthorized(request, "", _page_to_return_to(request.raw_path if request.method == "GET" else ""))
    if not _is_from_our_page(request):
        raise Rejected(403, "a signed-in browser may act only from Callboard's own pages; programs send the token")
    return await handler(request)


def _is_from_our_page(request: web.Request) -> bool:
    """SameSite on the cookie is not enough: to a browser, another port of this host is the same site."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    is_reading = request.method in _READING
    if site is not None:
        return site in ("same-origin", "none") or (is_reading and request.headers.get("Sec-Fetch-Dest") == "document")
    # Browsers send those headers only to loopback and over HTTPS.
    return is_reading if origin is None else origin.partition("://")[2] == request.host


def _cookie_name(request: web.Request) -> str:
    """Cookies take no account of ports, so two nodes on one host would otherwise sign each other out."""
    return f"callboard-{sha256(request.host.encode(errors='backslashreplace')).hexdigest()[:8]}"


def _page_to_return_to(address: str) -> str:
    """Only one of the dashboard's, so that nobody else's link can lead a browser away from here."""
    return address if address.startswith(HOME) and address.isascii() and address.isprintable() else HOME


def _sign_in(request: web.Request, token: str, credentials: Credentials, page: str) -> web.Response:
    if not credentials.admits(token.strip()):
        return _unauthorized(request, _NOT_ADMITTED, page)
    response = web.Response(status=303, headers={"Location": page})
    response.set_cookie(
        _cookie_name(request),
        credentials.cookie_for(request.host),
        max_age=COOKIE_SEC,
        httponly=True,
        samesite="Lax",
        secure=request.headers.get("X-Forwarded-Proto") == "https",
    )
    return response


def _unauthorized(request: web.Request, remark: str, page: str) -> web.Response:
    if "text/html" in request.headers.get("Accept", ""):
        text = _SIGN_IN_PAGE.format(remark=remark, page=escape(page))
        response = web.Response(text=text, status=401, content_type="text/html")
    else:
        response = reply(ErrorReply("send `Authorization: Bearer TOKEN`, with what `callboard token` prints"), 401)
    response.headers["WWW-Authenticate"] = 'Bearer realm="callboard"'
    return response
