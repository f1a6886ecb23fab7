"""Named tokens, and the browsers that have signed out: `board.tokens`. The store holds only a hash of each token."""

import asyncio
import hmac
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from time import monotonic
from typing import Generic, TypeVar

from msgspec import Struct

from callboard.activities.common.audit import Audit
from callboard.activities.common.entries import Entries, Found, word_for
from callboard.bus.broker import Conflict
from callboard.bus.store.shared_namespaces import shared_namespaces
from callboard.bus.store.store import Store
from callboard.sources.files import checked_namespace
from callboard.spec.errors import Refused, Unavailable
from callboard.spec.program.callers import CALLER, ROLES, Caller, Role, login_name
from callboard.spec.program.refs import DEFAULT_NAMESPACE, OWN_NAMESPACE
from callboard.spec.values.durations import parse_duration
from callboard.spec.wording import brief

ROOT = Caller.of("admin", ["admin"])
"""Whoever has the node's own token."""
FRESH_SEC = 2.0
"""A node goes by what it has read for this long, so a revocation takes at most that to hold on all."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,99}")
_TOKEN = re.compile(rf"cb_({_NAME.pattern})_[0-9a-f]{{48}}")
_PATIENCE_SEC = 10
_MOST_REMEMBERED = 10_000
_LONGEST_SEC = 100 * 365 * 24 * 3600

_Record = TypeVar("_Record", bound=Struct)


class NoSuchToken(Refused):
    """No token has that name."""


class TokenExists(Refused):
    """A token has that name."""


class Token(Struct, frozen=True):
    name: str
    role: Role
    groups: tuple[str, ...]
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    namespace: str | None
    """The only one that it may use, if there is such a limit."""


class NewToken(Token, frozen=True):
    token: str
    """It cannot be had again."""


class _Stored(Struct, array_like=True):
    token: Token
    digest: str


class _SignedOut(Struct, array_like=True):
    until: datetime


class _Recent(Generic[_Record]):
    """Entries as they were a moment ago. Callers who ask at the same time share one read."""

    def __init__(self, store: Store, shape: type[_Record]) -> None:
        self.entries = Entries(store, shape)
        self._reads: dict[str, tuple[float, asyncio.Task[Found[_Record] | None]]] = {}

    async def get(self, key: str) -> _Record | None:
        known = self._reads.get(key)
        if known is None or (known[0] <= monotonic() and known[1].done()):
            if len(self._reads) >= _MOST_REMEMBERED:
                self._reads.clear()
            known = self._reads[key] = monotonic() + FRESH_SEC, asyncio.create_task(self.entries.get(key))
        if not known[1].done() and not (await asyncio.wait([known[1]], timeout=_PATIENCE_SEC))[0]:
            raise Unavailable("the store does not answer, so it cannot be told whether the caller may still come in")
        found = known[1].result()
        return found.record if found else None

    def forget(self, key: str) -> None:
        self._reads.pop(key, None)


def _key_for(name: str) -> str:
    return f"tokens.{word_for(name)}"


def digest_of(token: str) -> str:
    """A token is random, so a quick hash is as hard to undo as a slow one."""
    return sha256(token.encode(errors="surrogatepass")).hexdigest()


def name_in(token: str) -> str | None:
    """None unless it has the form of a named token."""
    return parts[1] if (parts := _TOKEN.fullmatch(token)) else None


class Tokens:
    def __init__(self, store: Store, audit: Audit) -> None:
        self._store = store
        self._audit = audit
        self._tokens = _Recent(store, _Stored)
        self._signed_out = _Recent(store, _SignedOut)

    async def create(
        self,
        name: str,
        role: Role,
        *,
        namespace: str | None = None,
        groups: Iterable[str] = (),
        expires: str | float | timedelta | None = None,
    ) -> NewToken:
        """`expires` counts from now, and is in seconds or like `90d`. A question may be assigned to one of `groups`."""
        if not _NAME.fullmatch(name) or name == ROOT.name:
            raise Refused(
                f"a token's name must be up to 100 letters, digits and ._@+-, begin with a letter or a digit, and "
                f"differ from {ROOT.name!r}; not {brief(name)}"
            )
        if role not in ROLES:
            raise Refused(f"{brief(role)} is no role; expected one of {', '.join(ROLES)}")
        groups = tuple(dict.fromkeys([groups] if isinstance(groups, str) else groups))
        if not all(group and group.isprintable() for group in groups):
            raise Refused("a group's name must be printable text and not empty")
        if namespace is not None:
            await self.check_is_apart(Caller.of(name, [role], groups, checked_namespace(namespace)))
        now, creator = datetime.now(UTC), CALLER.get()
        fields = name, role, groups, now, creator.name if creator else login_name(), _expiry(now, expires), namespace
        text = f"cb_{name}_{secrets.token_hex(24)}"
        try:
            await self._tokens.entries.put(_key_for(name), _Stored(Token(*fields), digest_of(text)), after=0)
        except Conflict:
            raise TokenExists(f"the token {name!r} exists; revoke it first, or choose another name") from None
        await self._audit.note("token.create", name, role if namespace is None else f"{role} in {namespace}")
        return NewToken(*fields, text)

    async def check_is_apart(self, caller: Caller) -> None:
        """Refuses one who is to be kept to a namespace that could not hold them."""
        if caller.namespace == OWN_NAMESPACE:
            raise Refused(f"the namespace {OWN_NAMESPACE!r} is the engine's own, and hears of the runs of all others")
        shared = await shared_namespaces(self._store)
        if caller.namespace in shared or (shared and caller.namespace == DEFAULT_NAMESPACE):
            raise Refused(
                f"the namespaces {', '.join(sorted({DEFAULT_NAMESPACE, *shared}))} come from version 0.1 and "
                "have their secrets, state, tables and documents in common, so nobody can be kept to one of them; "
                "deploy the team's workflows in a new namespace"
            )

    async def all(self) -> list[Token]:
        """By name, with those that have expired."""
        tokens = [found.record.token async for found in self._tokens.entries.below("tokens")]
        return sorted(tokens, key=lambda token: token.name)

    async def revoke(self, name: str) -> Token:
        """It also signs out the browsers that signed in with it."""
        if (found := await self._tokens.entries.get(key := _key_for(name))) is None:
            raise NoSuchToken(f"there is no token {brief(name)}")
        await self._tokens.entries.discard(key)
        self._tokens.forget(key)
        await self._audit.note("token.revoke", name)
        return found.record.token

    async def holder(self, name: str, digest: str) -> Caller | None:
        """None if no token has that name and hash, or it has expired."""
        key = _key_for(name)
        for _ in range(2):  # It may have been made since the last read.
            if (stored := await self._tokens.get(key)) is not None and hmac.compare_digest(stored.digest, digest):
                token = stored.token
                is_valid = token.expires_at is None or token.expires_at > datetime.now(UTC)
                return Caller.of(name, [token.role], token.groups, token.namespace) if is_valid else None
            self._tokens.forget(key)
        return None

    async def sign_out(self, session: str, until: datetime) -> None:
        """A copy of its cookie is refused from now on. The note can go when the cookie has expired."""
        entries, now = self._signed_out.entries, datetime.now(UTC)
        await entries.put(key := f"signed-out.{session}", _SignedOut(until))
        self._signed_out.forget(key)
        async for found in entries.below("signed-out"):
            if found.record.until < now:
                await entries.remove(found.key, found.sequence)

    async def has_signed_out(self, session: str) -> bool:
        return await self._signed_out.get(f"signed-out.{session}") is not None


def _expiry(now: datetime, expires: str | float | timedelta | None) -> datetime | None:
    if expires is None:
        return None
    try:
        seconds = float(parse_duration(expires))
    except ValueError as error:
        raise Refused(f"expires: {error}") from None
    if not 0 < seconds <= _LONGEST_SEC:
        raise Refused("expires must be more than 0, and at most 100 years")
    return now + timedelta(seconds=seconds)
