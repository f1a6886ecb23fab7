"""Python workflows, found in users' modules and made ready to publish."""

import json
from types import ModuleType
from typing import Any

from msgspec import structs

from callboard.actors.runtime.catalog.publications import Publication, compiled
from callboard.sources.positions import path_at, position_of
from callboard.spec.errors import InvalidDocument, Problem
from callboard.spec.program.code import Workflow, workflow_of

_OPEN_KEYS = (["labels"], ["limit"], ["tool"])


def workflows_in(module: ModuleType) -> list[Workflow[Any]]:
    """Those that it imports, then its own in the order of the file."""
    found = {value: None for value in map(workflow_of, vars(module).values()) if issubclass(type(value), Workflow)}
    return sorted(found, key=lambda workflow: (workflow.function.__module__ == module.__name__, workflow.line))


def publication_of(workflow: Workflow[Any], namespace: str) -> Publication:
    """Its text is a document that holds its triggers and schedules, and starts it as a child. Refuses its faults."""
    workflow.returns  # noqa: B018 - a wrong annotation is refused on loading, and not when a parent first calls it.
    metadata: dict[str, Any] = {
        "triggers": workflow.triggers,
        **({"schedules": workflow.schedules} if workflow.schedules else {}),
    }
    if workflow.labels:
        metadata["labels"] = workflow.labels
    if workflow.limit is not None:
        metadata["limit"] = workflow.limit
    if workflow.tool is not False:
        metadata["tool"] = workflow.tool
    stand_in = {
        "header": {"schema_version": "2.0.0", "workflow_name": "python", "metadata": metadata},
        "output": "{{ result }}",
        "main": {
            "task_name": workflow.name,
            "workflow": {"ref": {"name": workflow.name}, "mode": "sync", "input": "{{ __context__ }}"},
            "output": {"as": "result"},
        },
    }
    text = json.dumps(stand_in, default=str, ensure_ascii=False)
    try:
        document = compiled((text,), workflow.file)
        warnings = document.warnings + document.misreadings
        # Only a document may have its own use for these keys.
        if mistakes := [each for each in warnings if path_at(text, each.position.column)[2:3] in _OPEN_KEYS]:
            raise InvalidDocument(mistakes)
    except InvalidDocument as invalid:
        raise InvalidDocument(_placed(problem, text, workflow) for problem in invalid.problems) from None
    draft = Publication(
        namespace, workflow.name, None, workflow.name, text, workflow.file, (), True, workflow.input_fields
    )
    places = (position_of(workflow, ("triggers", index)) for index in range(len(draft.document.entry.triggers)))
    return structs.replace(draft, trigger_places=tuple((place.line, place.column) for place in places))


def _placed(problem: Problem, text: str, workflow: Workflow[Any]) -> Problem:
    path = path_at(text, problem.position.column)[2:]  # The decorator's options lie in header.metadata.
    subject = f"in the {path[0]} of {workflow.name!r}: " if path else ""
    return Problem(position_of(workflow, path), subject + problem.message, problem.hint)
