"""On whose behalf a call is made. The HTTP server and the command line say so once, and each layer below reads it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from callboard.spec.errors import Refused

Role = Literal["viewer", "approver", "sender", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

_INCLUDED: dict[Role, tuple[Role, ...]] = {"operator": ROLES[:-1], "admin": ROLES}


class Forbidden(Refused):
    """The caller is known, and may not do that."""


class Caller(Struct, frozen=True):
    name: str
    roles: frozenset[Role]
    """With those that they include."""
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, roles: Iterable[Role], groups: Iterable[str] = ()) -> "Caller":
        return cls(name, frozenset(each for role in roles for each in _INCLUDED.get(role, (role,))), tuple(groups))

    def has(self, *roles: Role) -> bool:
        """Any of them."""
        return not self.roles.isdisjoint(roles)

    def may_answer(self, assignee: str | None) -> bool:
        """An admin can make a token of any name, so it would be no use to hold one back."""
        return self.has("admin") or (self.has("approver") and assignee in (None, self.name, *self.groups))


CALLER = ContextVar[Caller | None]("caller", default=None)
"""None for a program that reaches the store by itself, and so is trusted with all."""


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """History and the audit log give this name for the calls that are made inside."""
    if not (isinstance(name, str) and name and name.isprintable()):
        raise Refused(f"a name must be printable text and not empty, not {name!r}")
    before = CALLER.set(Caller.of(name, ["admin"]))
    try:
        yield
    finally:
        CALLER.reset(before)


@cache
def login_name() -> str:
    from getpass import getuser

    try:
        name = getuser()
    except (KeyError, OSError):  # A container's user may have none.
        name = ""
    return name if name and name.isprintable() else "an unnamed user"
