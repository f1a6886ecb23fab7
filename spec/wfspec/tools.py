"""`header.metadata.tool`."""

from msgspec import structs

from callboard.spec.program.tools import Tool, as_tool_name
from callboard.spec.source.source_file import Path
from callboard.spec.values import codec
from callboard.spec.wfspec import header_models
from callboard.spec.wfspec.reader import Reader
from callboard.spec.wfspec.shape import fields_of, type_of
from callboard.spec.wording import closest, suggesting

_LIKENESS = 0.8


def compile_tool(reader: Reader, metadata: header_models.Metadata | None) -> Tool | None:
    """A stored document may have its own use for the key. So a fault counts as a misreading, and gives no tool."""
    if metadata is None or metadata.tool is None or metadata.tool is False:
        return None
    trial, path = Reader(reader.source.afresh(), ()), (*metadata.at, "tool")
    written = trial.shapes.read(header_models.Tool, {} if metadata.tool is True else metadata.tool, path)
    known = fields_of(type_of(header_models.Tool))
    for key in written.raw:
        if key not in known and (close := closest(str(key), known, _LIKENESS)):
            trial.report((*path, key), f"unknown field {key!r}", suggesting(close), of_key=True)
    if (name := written.name) is not None and name != as_tool_name(name):
        trial.report(
            (*path, "name"), f"{name!r} cannot be its name", "write up to 128 letters, digits, '_', '.' and '-'"
        )
    if written.input_schema is not None:
        _check_schema(trial, written.input_schema, (*path, "input_schema"))
    for problem in trial.source.problems:
        reader.source.misreadings.append(structs.replace(problem, message=f"in the tool, {problem.message}"))
    if trial.source.problems:
        return None
    return Tool(
        name=name,
        title=written.title,
        description=written.description,
        side_effects=written.side_effects,
        is_async=written.mode == "async",
        timeout_sec=written.timeout_sec,
        input_schema=written.input_schema,
    )


def _check_schema(reader: Reader, schema: dict[str, object], path: Path) -> None:
    from callboard.spec.values.answers import flaw_in_schema

    if (flaw := flaw_in_schema(codec.to_payload(reader.kept(schema, path)))) is not None:
        reader.report(path, f"'input_schema' is not a JSON Schema: {flaw}")
    elif schema.get("type", "object") != "object":
        reader.report(path, "'input_schema' must describe an object")
