"""The authorization code flow of OpenID Connect, with PKCE. Authlib speaks the protocol and checks the ID token."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client
from joserfc.errors import JoseError

from callboard.spec.program.callers import Caller, Forbidden
from callboard.web.oidc_settings import OidcSettings
from callboard.web.replies import Rejected

_PATIENCE_SEC = 15

_log = logging.getLogger("callboard.web")


class _Client(AsyncOAuth2Mixin, AsyncOpenIDMixin, BaseApp):  # type: ignore[misc]
    client_cls = AsyncOAuth2Client


class Provider:
    """It is first asked when somebody signs in, so a node starts, and tokens work, while it is down."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": settings.scopes, "code_challenge_method": "S256", "timeout": _PATIENCE_SEC},
        )

    async def begin(self, callback: str) -> tuple[str, str, str, str]:
        """Where to send the browser; and the state, the nonce and the verifier that it has to come back with."""
        with self._asking():
            made = await self._client.create_authorization_url(callback)
        return made["url"], made["state"], made["nonce"], made["code_verifier"]

    async def finish(self, callback: str, code: str, nonce: str, verifier: str) -> Caller:
        """Raises Forbidden."""
        settings, client = self._settings, self._client
        with self._asking():
            token = await client.fetch_access_token(callback, code=code, code_verifier=verifier)
            identity = await client.parse_id_token(
                token,
                nonce,
                {
                    "iss": {"essential": True, "values": [settings.issuer]},
                    "aud": {"essential": True, "values": [settings.client_id]},
                },
            )
            if identity is None:
                raise Forbidden("the provider gave no ID token")
            claims = dict(identity)
            is_whole = claims.keys() >= {settings.name_claim, settings.groups_claim}
            if not is_whole and "userinfo_endpoint" in client.server_metadata:
                if (more := await client.userinfo(token=token)).get("sub") != claims["sub"]:
                    raise Forbidden("the provider's user info is about somebody else than its ID token")
                claims = dict(more) | claims
        return settings.caller_of(claims)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            _log.warning("a sign-in through %s was refused: %s", self._settings.issuer, error)
            raise Forbidden(f"the provider's answer was not accepted ({error.error})") from None
        except (httpx2.HTTPError, ValueError, RuntimeError) as error:  # The last is for metadata that lacks a part.
            _log.error("cannot sign in through %s: %s: %s", self._settings.issuer, type(error).__name__, error)
            raise Rejected(502, "the provider cannot be used at present; the node's log has the cause") from None
