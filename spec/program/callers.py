"""On whose behalf a call is made. The HTTP server and the command line say so once, and each layer below reads it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Literal, get_args

from msgspec import Struct, structs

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
    namespace: str | None = None
    """If there is one, the calls see and touch nothing of any other."""
    is_confined: bool = False
    """Whether that was imposed on the caller, and not chosen."""

    @classmethod
    def of(cls, name: str, roles: Iterable[Role], groups: Iterable[str] = (), namespace: str | None = None) -> "Caller":
        included = frozenset(each for role in roles for each in _INCLUDED.get(role, (role,)))
        if namespace is not None and "admin" in included:
            raise Refused(
                "an admin can run code on the nodes, and so cannot be kept to a namespace; choose the role operator"
            )
        return cls(name, included, tuple(groups), namespace, namespace is not None)

    def working_in(self, namespace: str) -> "Caller":
        if self.is_confined and namespace != self.namespace:
            raise Forbidden(f"{self.name} may use only the namespace {self.namespace!r}")
        return structs.replace(self, namespace=namespace)

    def has(self, *roles: Role) -> bool:
        """Any of them."""
        return not self.roles.isdisjoint(roles)

    def may_answer(self, assignee: str | None) -> bool:
        """An admin can make a token of any name, so it would be no use to hold one back."""
        return self.has("admin") or (self.has("approver") and assignee in (None, self.name, *self.groups))


CALLER = ContextVar[Caller | None]("caller", default=None)
"""None for a program that reaches the store by itself, and so is trusted with all."""


def callers_namespace() -> str | None:
    return None if (caller := CALLER.get()) is None else caller.namespace


def is_in_reach(namespace: str | None) -> bool:
    return (own := callers_namespace()) is None or own == namespace


@contextmanager
def _called_by(caller: Caller | None) -> Iterator[None]:
    before = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(before)


def past_the_namespace() -> AbstractContextManager[None]:
    """For calls about the engine's own runs, which have no namespace. Check first that the caller may make them."""
    caller = CALLER.get()
    return _called_by(caller and structs.replace(caller, namespace=None))


def about_the_whole_store(what: str) -> AbstractContextManager[None]:
    if (caller := CALLER.get()) is not None and caller.is_confined:
        raise Forbidden(f"{what} cover all namespaces, and {caller.name} may use only {caller.namespace!r}")
    return past_the_namespace()


def acting_as(name: str) -> AbstractContextManager[None]:
    """History and the audit log give this name for the calls that are made inside."""
    if not (isinstance(name, str) and name and name.isprintable()):
        raise Refused(f"a name must be printable text and not empty, not {name!r}")
    return _called_by(structs.replace(Caller.of(name, ["admin"]), namespace=callers_namespace()))


@cache
def login_name() -> str:
    from getpass import getuser

    try:
        name = getuser()
    except (KeyError, OSError):  # A container's user may have none.
        name = ""
    return name if name and name.isprintable() else "an unnamed user"
