"""From what a user asks for, and what is published, to the plan that a schedule is given."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any, Protocol

from msgspec import structs

from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.schedules.orders import Plan
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Publication
from callboard.client.access.reach import in_reach
from callboard.client.calls import payload_of
from callboard.client.scheduling.views import Declarations, Declared, workflow_path
from callboard.sources.files import names_a_file
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.program.callers import Forbidden, callers_namespace, is_in_reach
from callboard.spec.program.code import WorkflowRef, workflow_of
from callboard.spec.program.refs import Ref, parse_ref, version_order
from callboard.spec.program.schedules import Spec, read_spec
from callboard.spec.wording import brief

Workflow = str | WorkflowRef[Any] | type

_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9._@-]")
_LONGEST_ID = 255
"""The ids of its runs hold it."""


def checked_schedule_id(written: object, namespace: str) -> str:
    parts = written.split("/") if isinstance(written, str) else []
    parts = [namespace, *parts] if len(parts) == 1 else parts
    if len(parts) != 2 or not all(parts) or any(map(_NOT_IN_AN_ID.search, parts)):
        raise Refused(
            f"{brief(written)} is not a schedule's id; write NAMESPACE/NAME, of letters, digits, '.', '_', '-' and '@'"
        )
    if len(schedule_id := "/".join(parts)) > _LONGEST_ID:
        raise Refused(f"the schedule's id is over the limit of {_LONGEST_ID} characters")
    if not is_in_reach(parts[0]):
        raise Forbidden(f"the schedule {schedule_id!r} is outside the namespace {callers_namespace()!r}")
    return schedule_id


def _as_name(text: str) -> str:
    """Some languages allow any text as a workflow's name."""
    name = _NOT_IN_AN_ID.sub("-", text)[:100]
    return name if name == text else f"{name}-{blake2b(text.encode(), digest_size=4).hexdigest()}"


def own_schedule_id(ref: Ref) -> str:
    return f"{ref.namespace}/{_as_name(workflow_path(ref))}@own"


def _laid_over(template: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    stated = {key: value for key, value in given.items() if value is not None}
    no_timing = {"cron": None, "every_sec": None} if stated.keys() & {"cron", "every_sec"} else {}
    return {**template, **no_timing, **stated}


def _has_own_schedule(publication: Publication) -> bool:
    with suppress(Refused):  # An old version that no longer compiles must not stop a new one.
        return publication.document.entry.schedule is not None
    return False


class PlannersBoard(Protocol):
    """What planning needs of a board, whose namespace may be changed after it is made."""

    namespace: str
    catalog: Catalog


class Planner:
    def __init__(self, board: PlannersBoard) -> None:
        self._board = board

    async def plan(
        self,
        schedule_id: str | None,
        workflow: Workflow,
        version: str | None,
        key: str | None,
        given: Mapping[str, Any] | None,
        values: Any,
    ) -> tuple[str, Plan, Spec]:
        """The schedule's full id, its plan, and its spec with all defaults."""
        if not isinstance(given, Mapping | None):
            raise Refused(f"the spec must be a mapping, not {brief(given)}")
        written = schedule_id or ""
        namespace = written.partition("/")[0] if "/" in written else None
        found, pin = await self._find(workflow, version, namespace)
        given, origin = given or {}, None
        if key is not None:
            template = self._template(found, key)
            given = _laid_over(template.spec, given)
            if values is None or isinstance(values, Mapping):
                values = {**template.input_data, **values} if values else template.input_data or values
            origin = {"wfspec": template.wfspec_name, "key": key, "version": str(found.version)}
            if not written or written.endswith("/"):
                written = f"{namespace or found.namespace}/{_as_name(found.name)}.{key}"
        elif not written:
            raise Refused("a schedule needs an id, unless it is made from a declared one")
        schedule_id = checked_schedule_id(written, self._board.namespace)
        try:
            spec = read_spec(given)
        except ValueError as error:
            raise Refused(str(error)) from None
        payload = payload_of("the input", values)
        if (misfit := self._board.catalog.check_input(found.program, payload)) is not None:
            raise Refused(misfit.message)
        ref = structs.replace(found.ref, version=pin)
        plan = Plan(ref, payload, spec.timing, spec.overlap, spec.jitter_sec, spec.catchup_window_sec, origin)
        return schedule_id, plan, spec

    async def declarations(self, workflow: Workflow, version: str | None) -> Declarations:
        found, _ = await self._find(workflow, version, None)
        members = [found]
        if found.name == found.package and self._ref(workflow, version).package is None:
            release = found.namespace, found.package, found.version
            publications = self._board.catalog.publications
            members = [other for other in publications if (other.namespace, other.package, other.version) == release]
        templates = [template for member in members for template in self._templates(member)]
        return Declarations(workflow_path(found.ref), str(found.version), found.namespace, templates)

    def with_own_schedules(self, changed: Iterable[Publication]) -> Iterator[tuple[Ref, bool]]:
        """The workflows whose newest version has a schedule, and with False those that have just lost theirs."""
        given = {structs.replace(publication.ref, version=None): publication for publication in changed}
        versions: dict[Ref, list[Publication]] = {ref: [] for ref in given}
        for publication in self._board.catalog.publications:
            versions.get(structs.replace(publication.ref, version=None), []).append(publication)
        for ref, known in versions.items():
            known.sort(key=lambda publication: version_order(publication.version or "0"), reverse=True)
            if known and _has_own_schedule(known[0]):
                yield ref, True
            elif any(map(_has_own_schedule, known[1:2] if known else [given[ref]])):
                yield ref, False

    def _templates(self, publication: Publication) -> list[Declared]:
        templates = []
        for key, written in (publication.document.entry.metadata.get("schedules") or {}).items():
            spec = {field: value for field, value in written.items() if field in Spec.__struct_fields__}
            description, values = written.get("description"), dict(written.get("input") or {})
            templates.append(Declared(workflow_path(publication.ref), publication.name, key, description, spec, values))
        return templates

    def _template(self, publication: Publication, key: str) -> Declared:
        templates = {template.key: template for template in self._templates(publication)}
        if key not in templates:
            others = f"it has {', '.join(templates)}" if templates else "it has none"
            raise Refused(f"{publication.name} {publication.version} declares no schedule {brief(key)}; {others}")
        return templates[key]

    def _ref(self, workflow: Workflow, version: str | None) -> Ref:
        name = known.name if isinstance(known := workflow_of(workflow), WorkflowRef) else known
        try:
            return parse_ref(name if version is None else {"name": name, "version": version})
        except WorkflowError as error:
            raise Refused(str(error)) from None

    async def _find(
        self, workflow: Workflow, version: str | None, namespace: str | None
    ) -> tuple[Publication, str | None]:
        """In the schedule's namespace, or else in the board's. Also gives the version that was asked for."""
        catalog, ref = self._board.catalog, self._ref(workflow, version)
        await catalog.refresh()
        for place in (namespace or self._board.namespace, self._board.namespace):
            found = catalog.resolve(in_reach(structs.replace(ref, namespace=ref.namespace or place)), None)
            if not isinstance(found, Failure):
                return catalog.publication(found), ref.version
            reason = found.message
        if names_a_file(ref.name):
            raise Refused(f"a file cannot be scheduled; deploy {ref.name}, and give the name of its workflow")
        raise Refused(reason)
