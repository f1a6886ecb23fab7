"""Starting a run."""

from contextlib import suppress
from typing import Any

from aiohttp import web
from msgspec import Struct

from callboard.client.board import Board
from callboard.client.index.filters import parse_labels
from callboard.client.results import Publication
from callboard.spec.errors import CallboardError
from callboard.web.api.declaring import checked
from callboard.web.dashboard.edits import is_unchanged, text_to_edit, with_types_of
from callboard.web.dashboard.pages import board_of, form_of, json_in, query_of, render, see
from callboard.web.dashboard.workflows import catalog_of, chosen_in, users_own
from callboard.web.replies import Rejected
from callboard.web.roles import caller, needs

routes = web.RouteTableDef()


class _Query(Struct):
    digest: str | None = None
    like: str | None = None
    """A run whose input to begin with."""


class _Draft(Struct):
    """The input that the form begins with. A default that is left as it is shown is not sent, so it keeps its type."""

    values: Any
    defaulted: frozenset[str] = frozenset()
    is_a_default: bool = False
    """As a whole."""

    def input_for(self, edited: Any) -> Any:
        if self.is_a_default and is_unchanged(edited, self.values):
            return None
        values = with_types_of(self.values, edited)
        if not (self.defaulted and isinstance(values, dict)):
            return values
        alike = {key for key in self.defaulted & values.keys() if is_unchanged(values[key], self.values[key])}
        return {key: value for key, value in values.items() if key not in alike}


async def _draft(board: Board, chosen: Publication, like: str | None) -> _Draft:
    if like is not None and caller().has("viewer"):
        with suppress(CallboardError):
            earlier = board.run(like)
            at = (await earlier.status()).started_at
            if at and (beginning := await earlier.beginning(at)) and beginning.input not in (None, {}):
                return _Draft(beginning.input)
    if not chosen.is_code:
        defaults = chosen.document.entry.body.defaults
        return _Draft(defaults, frozenset(defaults))
    if (schema := board.definitions.input_schema(chosen)) is None:  # Its code is on other nodes.
        return _Draft(dict.fromkeys(chosen.input_fields or ()), frozenset(chosen.input_fields or ()))
    if "default" in schema:
        return _Draft(schema["default"], is_a_default=True)
    own = schema.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
    required, fields = own.get("required", ()), own.get("properties", {})
    values = {key: field.get("default") for key, field in fields.items() if key in required or "default" in field}
    return _Draft(values, frozenset(values).difference(required))


@routes.get("/start")
@needs("sender")
async def start_form(request: web.Request) -> web.Response:
    board, query = board_of(request), query_of(request, _Query)
    everything = await catalog_of(board)
    if not (catalog := users_own(everything)) and query.digest is None:
        return render(request, "start.html", catalog=catalog)
    chosen, versions = chosen_in(everything, query.digest or catalog[0][0].digest)
    catalog += [] if versions in catalog else [versions]
    values = (await _draft(board, chosen, query.like)).values
    text = "" if values in (None, {}) else text_to_edit(values)
    return render(request, "start.html", catalog=catalog, chosen=chosen, input=text, like=query.like)


@routes.post("/start")
@needs("sender")
async def start(request: web.Request) -> web.Response:
    board, query, form = board_of(request), query_of(request, _Query), await form_of(request)
    chosen, _ = chosen_in(await catalog_of(board), form.get("digest"))
    if query.digest not in (None, chosen.digest):
        raise Rejected(409, f"nothing was started: this input is another workflow's; choose {chosen.name} again")
    values = (await _draft(board, chosen, query.like)).input_for(json_in(form.get("input", ""), "the input"))
    run_id, labels = form.get("id", "").strip() or None, parse_labels(filter(None, form.get("labels", "").splitlines()))
    priority = checked(form.get("priority", "").strip() or 0, int, "the priority", strict=False)
    run, stored = await board.launch(chosen.ref, values, id=run_id, labels=labels, priority=priority)
    done = "in_line" if (await stored).value() == "queued" else "started"
    if not caller().has("viewer"):
        return await see(request, "start", digest=chosen.digest, done=done)
    return await see(request, "run", id=run.id, done=done)
