"""The secrets that actions name as `orgconfig:KEY`. A value goes in, and never comes out."""

from aiohttp import web
from msgspec import Struct

from callboard.activities.builtin.webhooks import SECRET_PREFIX
from callboard.activities.secrets.store import GLOBAL
from callboard.spec.errors import Refused
from callboard.web.api.declaring import Routes, Text
from callboard.web.keys import SECRETS
from callboard.web.replies import Rejected
from callboard.web.roles import needs

route = Routes("secrets")


class Setting(Struct):
    key: Text
    value: str


def _masked(key: str) -> Setting:
    return Setting(key, "********")


def _checked(key: str) -> str:
    if key.startswith(SECRET_PREFIX):
        raise Refused(f"keys that start with {SECRET_PREFIX!r} hold the secrets of webhooks; change one at /webhooks")
    return key


@route("POST /org-config", 201)
@needs("admin")
async def set_secret(request: web.Request, body: Setting) -> Setting:
    """Store a secret, in place of any with that key."""
    await request.app[SECRETS].put(_checked(body.key), body.value)
    return _masked(body.key)


@route("GET /org-config")
@needs("admin")
async def list_secrets(request: web.Request) -> list[Setting]:
    """The keys, with their values masked."""
    secrets = request.app[SECRETS]
    keys = [*await secrets.names(), *(GLOBAL + name for name in await secrets.names(shared=True))]
    return [_masked(key) for key in keys if not key.startswith(SECRET_PREFIX)]


@route("DELETE /org-config/{key}")
@needs("admin")
async def delete_secret(request: web.Request, key: str) -> Setting:
    """Delete a secret."""
    if not await request.app[SECRETS].delete(_checked(key)):
        raise Rejected(404, f"there is no secret {key!r}")
    return _masked(key)
