"""Python workflows, found in users' modules and made ready to publish."""

import json
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from callboard.actors.runtime.catalog.catalog import Publication, compiled
from callboard.spec.errors import InvalidDocument, Refused
from callboard.spec.program.code import Workflow


def with_siblings(module: ModuleType) -> Iterator[ModuleType]:
    """The user's own modules that it imports whole, and last itself."""
    package = module.__name__.rpartition(".")[0] + "."
    for value in list(vars(module).values()):
        if type(value) is ModuleType and package != "." and value.__name__.startswith(package):
            yield value
    yield module


def workflows_in(module: ModuleType) -> list[Workflow[Any]]:
    """Those that it imports, then its own in the order of the file."""
    found = {value: None for value in vars(module).values() if type(value) is Workflow}
    return sorted(found, key=lambda workflow: (workflow.function.__module__ == module.__name__, workflow.line))


def publication_of(workflow: Workflow[Any], namespace: str) -> Publication:
    """Its text is a document that holds its triggers and schedules, and starts it as a child. Refuses its faults."""
    workflow.returns  # noqa: B018 - a wrong annotation is refused on loading, and not when a parent first calls it.
    metadata = {"triggers": workflow.triggers, **({"schedules": workflow.schedules} if workflow.schedules else {})}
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
        compiled((text,), workflow.file)
    except InvalidDocument as invalid:
        place = f"{workflow.file}:{workflow.line}: in the {' or '.join(metadata)} of {workflow.name!r}: "
        problems = (problem.message + (f"; {problem.hint}" if problem.hint else "") for problem in invalid.problems)
        raise Refused("\n".join(place + problem for problem in problems)) from None
    return Publication(
        namespace, workflow.name, None, workflow.name, text, workflow.file, (), True, workflow.input_fields
    )
