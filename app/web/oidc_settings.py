"""How people sign in through an OpenID Connect provider, and what its groups let them do here."""

import os
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct
from yarl import URL

from callboard.client.access.tokens import ROOT
from callboard.client.addressing import from_environment
from callboard.sources.files import checked_namespace
from callboard.spec.errors import Refused
from callboard.spec.program.callers import ROLES, Caller, Forbidden, Role
from callboard.spec.wording import brief

_PREFIX = "CALLBOARD_OIDC_"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LONGEST_NAME = 254


class Grant(Struct, frozen=True):
    group: str
    role: Role
    namespace: str | None


class OidcSettings(Struct, frozen=True):
    issuer: str
    client_id: str
    client_secret: str | None
    grants: tuple[Grant, ...]
    scopes: str
    name_claim: str
    groups_claim: str

    @classmethod
    def from_environment(cls) -> Self | None:
        """None if there is no such sign-in. Raises Refused if it is set up wrongly, or only in part."""
        if not any(name.startswith(_PREFIX) and value for name, value in os.environ.items()):
            return None
        scopes = dict.fromkeys(["openid", *(from_environment("oidc_scopes") or "email profile").split()])
        return cls(
            _checked_issuer(_required("issuer")),
            _required("client_id"),
            from_environment("oidc_client_secret"),
            tuple(_grant(entry.strip()) for entry in _required("roles").split(",")),
            " ".join(scopes),
            from_environment("oidc_name_claim") or "email",
            from_environment("oidc_groups_claim") or "groups",
        )

    def caller_of(self, claims: Mapping[str, Any]) -> Caller:
        """Raises Forbidden. The first grant that fits decides the namespace, and those with the same one add up."""
        name, groups = claims.get(self.name_claim), claims.get(self.groups_claim)
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()) or name == ROOT.name:
            raise Forbidden(f"the provider gave no usable name in the claim {self.name_claim!r}")
        if self.name_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise Forbidden(f"the provider has not verified the address {name}")
        groups = groups if isinstance(groups, list) else [groups]
        if not (grants := [grant for grant in self.grants if grant.group in groups]):
            raise Forbidden(f"{name} is in no group that has a role here, by the claim {self.groups_claim!r}")
        own = [grant for grant in grants if grant.namespace == grants[0].namespace]
        # Only these groups are kept, since all of a person's might not fit in a cookie.
        return Caller.of(name, (each.role for each in own), dict.fromkeys(each.group for each in own), own[0].namespace)


def _required(name: str) -> str:
    if (value := from_environment(f"oidc_{name}")) is None:
        raise Refused(f"signing in by OpenID Connect needs {_PREFIX}{name.upper()}")
    return value


def _checked_issuer(issuer: str) -> str:
    try:
        url = URL(issuer)
    except ValueError:
        url = URL()
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and url.host in _LOOPBACK)):
        raise Refused(f"{_PREFIX}ISSUER must be an https address, or an http one on loopback; not {brief(issuer)}")
    return issuer


def _grant(entry: str) -> Grant:
    group, _, given = entry.rpartition("=")
    written, has_namespace, namespace = given.partition("@")
    try:
        if not group or (role := next((role for role in ROLES if role == written), None)) is None:
            raise Refused(f"write GROUP=ROLE or GROUP=ROLE@NAMESPACE, with one of {', '.join(ROLES)}")
        caller = Caller.of(group, [role], (), checked_namespace(namespace) if has_namespace else None)
    except Refused as refusal:
        raise Refused(f"{_PREFIX}ROLES has {brief(entry)}: {refusal}") from None
    return Grant(group, role, caller.namespace)
