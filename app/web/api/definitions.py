"""Publishing workflows and actions. The body is the file, in any language, and a name serves as an id."""

import asyncio
from typing import Any, Literal

from aiohttp import web
from msgspec import Struct, structs

from callboard.activities.steps import oauth_tools
from callboard.client.board import Board
from callboard.client.results import Publication
from callboard.client.upgrades import UpgradeReport
from callboard.sources.files import Sources
from callboard.spec.errors import InvalidDocument, Refused, WorkflowError
from callboard.spec.limits import DOCUMENT_SIZE
from callboard.spec.program.refs import parse_ref
from callboard.spec.source.json_source import read_json
from callboard.spec.source.yaml_source import read_source
from callboard.web.api.declaring import Object, Routes, Seconds, in_time, read_body
from callboard.web.keys import PUBLISHING
from callboard.web.replies import Rejected
from callboard.web.roles import needs

route = Routes("definitions")

AGENT_WORKFLOW = "callboard.agent"
"""What `POST /agents/execute` starts. It is not listed."""

_Kind = Literal["workflow", "action"]
_FILE: Object = {
    "application/json": {"schema": {"type": "object"}},
    "application/yaml": {"schema": {"type": "object"}},
}


class Workflow(Struct):
    id: str
    name: str
    version: str | None
    language: str
    definition: Any
    text: str | None


class Upgrade(Struct, forbid_unknown_fields=True):
    to: str | None = None
    id: str = "*"
    map_state: dict[str, str] = {}
    dry_run: bool = False
    patience: Seconds = 10


@route("POST /workflows", 201, takes=_FILE, sets_own_deadline=True)
@needs("admin")
async def create_workflow(board: Board, request: web.Request) -> Workflow:
    """Publish a workflow; 409 if its name is taken."""
    return _workflow(await _publish(board, request, "workflow", None))


@route("GET /workflows")
@needs("viewer")
async def list_workflows(board: Board) -> list[Workflow]:
    """The newest version of each, by name."""
    return [_workflow(found) for found in await _current(board, "workflow") if found.name != AGENT_WORKFLOW]


@route("GET /workflows/{workflow}")
@needs("viewer")
async def get_workflow(board: Board, workflow: str) -> Workflow:
    """Its newest version, or the one that a reference such as `2/name` selects."""
    return _workflow(await find_workflow(board, workflow))


@route("PUT /workflows/{workflow}", takes=_FILE, sets_own_deadline=True)
@needs("admin")
async def replace_workflow(board: Board, request: web.Request, workflow: str) -> Workflow:
    """Publish its next version. Runs in progress stay on theirs."""
    return _workflow(await _publish(board, request, "workflow", await in_time(find_workflow(board, workflow))))


@route("DELETE /workflows/{workflow}")
@needs("admin")
async def delete_workflow(board: Board, workflow: str) -> Workflow:
    """Withdraw all its versions, with their triggers and schedule. Runs in progress go on."""
    found = await find_workflow(board, workflow)
    await board.withdraw(found)
    return _workflow(found)


@route("POST /workflows/{workflow}/upgrade", sets_own_deadline=True)
@needs("operator")
async def upgrade_runs(board: Board, workflow: str, body: Upgrade) -> UpgradeReport:
    """Move its waiting runs to the newest version, or to `to`."""
    await in_time(find_workflow(board, workflow))
    return await board.upgrade(workflow, **structs.asdict(body))


@route("POST /actions", 201, takes=_FILE, sets_own_deadline=True)
@needs("admin")
async def create_action(board: Board, request: web.Request) -> Object:
    """Register an action; 409 if its name is taken."""
    return _action(await _publish(board, request, "action", None))


@route("GET /actions")
@needs("viewer")
async def list_actions(board: Board) -> list[Object]:
    """By name."""
    return [_action(found) for found in await _current(board, "action")]


@route("GET /actions/{action}")
@needs("viewer")
async def get_action(board: Board, action: str) -> Object:
    """Its file."""
    return _action(await _find_action(board, action))


@route("PUT /actions/{action}", takes=_FILE, sets_own_deadline=True)
@needs("admin")
async def replace_action(board: Board, request: web.Request, action: str) -> Object:
    """Publish its next version."""
    return _action(await _publish(board, request, "action", await in_time(_find_action(board, action))))


@route("DELETE /actions/{action}")
@needs("admin")
async def delete_action(board: Board, action: str) -> Object:
    """Withdraw it. A step that calls it afterwards fails."""
    found = await _find_action(board, action)
    await board.withdraw(found)
    return _action(found)


@route("GET /builtin-actions")
@needs("viewer")
async def list_builtin_actions() -> list[Object]:
    """The OAuth tools, which need no registration."""
    return [
        {"name": name, "action_name": name, "kind": "oauth", "parameters": declared.schema and declared.schema()}
        for declared in oauth_tools.ACTIVITIES
        for name in [declared.name.removeprefix("steps.")]
    ]


async def find_workflow(board: Board, name: str) -> Publication:
    try:
        ref = parse_ref(name)
        publication = await board.definitions.find(structs.replace(ref, namespace=ref.namespace or board.namespace))
    except (WorkflowError, Refused) as error:
        raise Rejected(404, str(error)) from None
    if publication.kind != "workflow":
        raise Rejected(404, f"there is no workflow {name!r}")
    return publication


async def _find_action(board: Board, name: str) -> Publication:
    if (found := next((found for found in await _current(board, "action") if found.name == name), None)) is None:
        raise Rejected(404, f"there is no action {name!r}")
    return found


async def _current(board: Board, kind: _Kind) -> list[Publication]:
    return await board.definitions.current(kind, board.namespace)


async def _publish(board: Board, request: web.Request, kind: _Kind, replaced: Publication | None) -> Publication:
    try:
        text = (await read_body(request, DOCUMENT_SIZE)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused("the body is not UTF-8") from None
    sources = Sources(board.namespace if replaced is None else replaced.namespace)
    draft = sources.add_text(text, "body")
    if draft.kind != kind:
        raise Refused(f"this route takes the file of one {kind}, and the body is that of one {draft.kind}")
    if replaced is not None and draft.name != replaced.name:
        raise Refused(f"the body is named {draft.name!r}, not {replaced.name!r}; to rename, post it as a new {kind}")
    if replaced is not None and (replaced.is_code or replaced.package != draft.package):
        raise Rejected(409, f"{replaced.name!r} comes from a Python file or a package; deploy that again instead")

    async def publish() -> Publication:
        async with request.app[PUBLISHING]:
            if replaced is None and any(found.name == draft.name for found in await _current(board, kind)):
                raise Rejected(409, f"the {kind} {draft.name!r} exists; PUT publishes its next version")
            return (await board.publish(sources))[0]

    published: Publication = await in_time(asyncio.shield(publish()))
    return published


def _workflow(found: Publication) -> Workflow:
    if found.is_code:
        return Workflow(found.name, found.name, found.version, "python", None, None)
    language, file = found.document.language, _value_of(found)
    definition = file["definition"] if language == "steps" else file
    return Workflow(found.name, found.name, found.version, language, definition, found.text)


def _action(found: Publication) -> Object:
    return {**_value_of(found), "id": found.name}


def _value_of(found: Publication) -> Any:
    try:  # Not all JSON is YAML that means the same.
        return read_json(found.text, found.file).data
    except InvalidDocument:
        return read_source(found.text, found.file, json_only=True).data
