"""`http.request`, and which of its calls may be repeated."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from callboard.activities.common.declaring import REPEATABLE, declare
from callboard.activities.http.inputs import NAME, Request
from callboard.spec.program.activities import ATTEMPTS_IF_THROTTLED, ActivityContext, RetryPolicy, Terms

_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY", "PROPFIND", "REPORT", "SEARCH")
_ONCE = Terms(RetryPolicy(max_attempts=1, attempts_if_throttled=ATTEMPTS_IF_THROTTLED), unsafe_to_repeat=True)


def _terms(given: Mapping[str, Any]) -> Terms:
    method, headers = given.get("method"), given.get("headers")
    if not isinstance(method, str) or method.upper() in _IDEMPOTENT:
        return REPEATABLE
    has_key = isinstance(headers, Mapping) and any(
        str(name).lower() == "idempotency-key" and value not in (None, "") for name, value in headers.items()
    )
    return REPEATABLE if has_key else _ONCE


async def send(
    request: Request, context: ActivityContext, on_heard: Callable[[], None] | None = None
) -> dict[str, Any]:
    from callboard.activities.http.client import open_client

    if request.secret_headers or request.encrypted_auth_token is not None:
        request = structs.replace(request, headers=await request.all_headers(context, request.encrypted_auth_token))
    client = await context.shared(open_client)
    return await client.send(request, on_heard=on_heard)


ACTIVITIES = (declare(NAME, Request, _terms, send),)
