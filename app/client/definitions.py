"""The published workflows, actions and tables: `board.definitions`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from inspect import cleandoc
from typing import Any

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import Failure, ProgramRef
from callboard.actors.behaviours.world import Fault
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.protocol.status import RunStatus
from callboard.client.access.reach import in_reach
from callboard.client.history import Beginning
from callboard.spec.errors import CallboardError, Refused
from callboard.spec.program.callers import is_in_reach
from callboard.spec.program.document import Document, Kind
from callboard.spec.program.refs import Ref
from callboard.spec.program.tools import Tool, as_tool_name
from callboard.spec.program.tree import Program
from callboard.spec.values.json_form import json_form
from callboard.spec.values.schemas import Schema

_JSON_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object"}


class RunDefinition(Struct, frozen=True):
    publication: Publication
    document: Document
    """It is not the publication's if the run was started from a text that its parent built."""
    program: Program


class OfferedTool(Struct, frozen=True):
    publication: Publication
    tool: Tool
    input_schema: Schema
    """Of an object."""
    is_wrapped: bool = False
    """Whether the workflow's input is not that object, but its key `input`."""

    def input_of(self, arguments: dict[str, Any]) -> Any:
        return arguments.get("input") if self.is_wrapped else arguments


def _schema_of_defaults(defaults: Mapping[str, Any]) -> Schema:
    """It is closed, because any other key would replace a variable of the workflow's context."""
    properties = {
        name: {} if default is None else {"type": _JSON_TYPES.get(type(default), "number"), "default": default}
        for name, default in json_form(dict(defaults)).items()
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}


class Definitions:
    """The coroutines read the store first. All else goes by what has been read, which a node keeps up to date."""

    def __init__(self, catalog: Catalog, *, is_on_a_node: bool) -> None:
        self._catalog = catalog
        self._is_on_a_node = is_on_a_node

    @property
    def known(self) -> list[Publication]:
        """Every version of every workflow that has not been withdrawn."""
        return [found for found in self._catalog.publications if is_in_reach(found.namespace)]

    def resolve(self, ref: Ref) -> Publication:
        """Raises Refused if the reference selects nothing."""
        if isinstance(found := self._catalog.resolve(in_reach(ref), None), Failure):
            raise Refused(found.message)
        return self._catalog.publication(found)

    async def refresh(self) -> None:
        await self._catalog.refresh()

    async def find(self, ref: Ref, *, fresh: bool = True) -> Publication:
        """Raises as `resolve` does. Without `fresh`, a release of the last moment may be missed, but not a name."""
        if not fresh:
            if not self._is_on_a_node:  # Only a node follows the catalog: a stream allows few consumers.
                await self._catalog.refresh_if_stale()
            if not isinstance(found := self._catalog.resolve(in_reach(ref), None), Failure):
                return self._catalog.publication(found)
        await self.refresh()
        return self.resolve(ref)

    async def versions(self) -> list[Publication]:
        await self.refresh()
        return self.known

    async def current(self, kind: Kind, namespace: str) -> list[Publication]:
        """The newest version of each, by name."""
        await self.refresh()
        return self._catalog.current(kind, namespace)

    async def tools(self, namespace: str) -> dict[str, OfferedTool]:
        """The workflows whose newest versions are declared to be tools, by the names that they are offered under."""
        offered: dict[str, OfferedTool] = {}
        for publication in await self.current("workflow", namespace):
            if (tool := publication.document.entry.tool) is not None:
                if (name := as_tool_name(tool.name or publication.name)) in offered:
                    name = as_tool_name(f"{publication.package}.{publication.name}")
                offered[name] = self._offered(publication, tool)
        return offered

    def _offered(self, publication: Publication, tool: Tool) -> OfferedTool:
        if publication.is_code and tool.description is None:
            with suppress(Fault):
                described = self._catalog.function(publication.program).__doc__
                tool = structs.replace(tool, description=described and cleandoc(described))
        if tool.input_schema is not None:
            return OfferedTool(publication, tool, json_form(tool.input_schema) | {"type": "object"})
        if not publication.is_code:
            return OfferedTool(publication, tool, _schema_of_defaults(publication.document.entry.body.defaults))
        schema = dict(self.input_schema(publication) or {})
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        named = definitions.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
        if named.get("type") == "object" or not schema:
            return OfferedTool(publication, tool, named | {"type": "object"} | definitions)
        around = {"type": "object", "properties": {"input": schema}, "required": ["input"] * ("default" not in schema)}
        return OfferedTool(publication, tool, around | definitions, is_wrapped=True)

    async def put(self, drafts: Sequence[Publication]) -> list[Publication]:
        """Gives each with its version. Unlike `Board.publish`, it checks no links and sets no schedule."""
        return await self._catalog.publish(drafts)

    async def remove(self, kind: Kind, namespace: str, name: str) -> None:
        """Undoes `put`, for all versions of that name if there are any."""
        for publication in await self.current(kind, namespace):
            if publication.name == name:
                await self._catalog.withdraw(publication)

    def input_schema(self, publication: Publication) -> Schema | None:
        """Of a Python workflow. None unless this process has its code, and the type has a schema."""
        with suppress(Fault, TypeError, ValueError):
            return self._catalog.function(publication.program).input_schema
        return None

    def of_run(self, status: RunStatus, beginning: Beginning | None) -> RunDefinition | None:
        """The one that it began with or, after an upgrade or if that is unknown, the only one of that version."""
        with suppress(Fault, CallboardError):
            first = None if beginning is None else self._catalog.definition(beginning.program)
            if first is not None and first.version == status.version:
                return self._of_program(first.ref)
            package = first and self._catalog.publication(first.ref).package
            named = [
                found
                for found in self.known
                if (found.name, found.version) == (status.workflow, status.version) and package in (None, found.package)
            ]
            if len(named) == 1:
                return self._of_program(named[0].program)
        return None

    def _of_program(self, ref: ProgramRef) -> RunDefinition:
        definition = self._catalog.definition(ref)
        return RunDefinition(self._catalog.publication(ref), definition.document, definition.program)
