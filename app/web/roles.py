"""Each route says which roles may use it. One that says nothing is refused to all."""

from collections.abc import Callable
from typing import Literal, TypeVar

from aiohttp import web

from callboard.spec.program.callers import CALLER, ROLES, Caller, Forbidden, Role

Need = Role | Literal["nobody"]
"""`nobody` opens a route to callers with no token."""

UNDECLARED = (
    "declares no role. Put `@needs(ROLE)`, from callboard.web.roles, below its route decorator, and add its line to "
    "TABLE in tests/app/web/test_roles.py"
)

_Function = TypeVar("_Function", bound=Callable[..., object])


def needs(*roles: Need) -> Callable[[_Function], _Function]:
    """Any one of them will do. An operator has the three roles below it, and an admin has all."""

    def declare(function: _Function) -> _Function:
        vars(function)["roles"] = roles
        return function

    return declare


def roles_of(handler: object) -> tuple[Need, ...]:
    return getattr(handler, "roles", ())


def is_open(request: web.Request) -> bool:
    return "nobody" in roles_of(request.match_info.handler)


def caller() -> Caller:
    """Of the request that is being handled."""
    found = CALLER.get()
    assert found is not None
    return found


def check_role(request: web.Request) -> None:
    found, who = request.match_info, caller()
    roles = roles_of(found.handler)
    if not who.roles.isdisjoint(roles) or "nobody" in roles:
        return
    if found.http_exception is not None:
        return
    if not roles:
        raise Forbidden(f"{request.method} {request.path} {UNDECLARED}")
    raise Forbidden(f"this needs the role {' or '.join(roles)}, and {who.name} has only {role_in_words(who)}")


def role_in_words(who: Caller) -> str:
    """Without those that another includes."""
    widest = [role for role in ("admin", "operator") if role in who.roles]
    return " and ".join(widest[:1] or [role for role in ROLES if role in who.roles])
