"""Named tokens, and the audit log."""

from msgspec import Struct

from callboard.activities.common.audit import AuditEntry
from callboard.client.access.tokens import NewToken, Token
from callboard.client.board import Board
from callboard.spec.program.callers import ROLES, Role
from callboard.web.api.declaring import Count, Routes, Text
from callboard.web.roles import caller, needs

route = Routes("people")


class TokenPlan(Struct, forbid_unknown_fields=True):
    name: Text
    role: Role
    namespace: Text | None = None
    groups: list[Text] = []
    expires: str | float | None = None


class AuditQuery(Struct):
    by: str | None = None
    action: str | None = None
    limit: Count = 100
    offset: Count = 0


class Person(Struct):
    name: str
    roles: list[Role]
    groups: list[str]
    namespace: str | None


@route("GET /me")
@needs(*ROLES)
async def get_caller() -> Person:
    """Who the caller is taken for."""
    who = caller()
    return Person(who.name, [role for role in ROLES if who.has(role)], list(who.groups), who.namespace)


@route("GET /tokens")
@needs("admin")
async def list_tokens(board: Board) -> list[Token]:
    """By name. The tokens themselves are never shown."""
    return await board.tokens.all()


@route("POST /tokens", 201)
@needs("admin")
async def create_token(board: Board, body: TokenPlan) -> NewToken:
    """Make one; 409 if the name is taken. Only this reply has the token."""
    return await board.tokens.create(
        body.name, body.role, namespace=body.namespace, groups=body.groups, expires=body.expires
    )


@route("DELETE /tokens/{name}")
@needs("admin")
async def revoke_token(board: Board, name: str) -> Token:
    """Every node refuses it within seconds."""
    return await board.tokens.revoke(name)


@route("GET /audit")
@needs("admin")
async def list_audit_entries(board: Board, query: AuditQuery) -> list[AuditEntry]:
    """Deploys, and changes to secrets, tokens and schedules, newest first."""
    return await board.audit.entries(by=query.by, action=query.action, limit=query.limit, offset=query.offset)
