"""The files of registered actions and of tables."""

from typing import Any

from callboard.spec.errors import InvalidDocument, Refused
from callboard.spec.program.document import Document, Kind
from callboard.spec.program.tree import Program, Routine
from callboard.spec.source.source_file import SourceFile
from callboard.spec.steps.actions import LLM_FIELDS, MATCHER, TABLE
from callboard.spec.steps.checks import NUMBER, PROPERTIES, REQUIRED, Checker, is_computed
from callboard.spec.steps.nodes import Registered
from callboard.spec.steps.properties import Properties
from callboard.spec.tables.definitions import Column, TableDefinition, table_definition

REQUIRED_TEXTS = {
    "http": ("url", "http_method"),
    "llm": ("template",),
    "db": ("datasource", "query"),
    MATCHER: (),
    TABLE: (),
}
OPTIONAL_FIELDS = {
    "http": ("headers", "content_type"),
    "llm": LLM_FIELDS,
    "db": ("params",),
    MATCHER: PROPERTIES[MATCHER],
    TABLE: PROPERTIES[TABLE],
}
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_NOT_PRESETS = ("action_name", "kind", "description", "passthrough", "query")


def compile_action(source: SourceFile) -> Document:
    written, check = source.data, Checker(source)
    name = check.name(written, "action_name")
    if name in REQUIRED:
        source.report(("action_name",), f"{name!r} is a built-in step type", "choose another name")
    check.require(written, (), ("kind",))
    kind = check.choice(written, (), "kind", REQUIRED_TEXTS) or ""
    for field in REQUIRED_TEXTS.get(kind, ()):
        check.field(written, (), field, str, required=True)
    if kind:
        check.spelling(written, (), (*_NOT_PRESETS, "outputKey", *REQUIRED_TEXTS[kind], *OPTIONAL_FIELDS[kind]))
    check.field(written, (), "description", str)
    check.output_names(written, (), "outputKey")
    is_always_kept = check.field(written, (), "passthrough", bool) or kind == "llm"
    if is_always_kept and not written.get("outputKey"):
        check.output_names(written, (), "action_name")
    check.data_properties(kind, written, ())
    if kind == MATCHER:
        check.require(written, (), REQUIRED[MATCHER])
    elif kind == "http":
        check.field(written, (), "headers", dict)
        check.field(written, (), "content_type", str)
        if isinstance(method := written.get("http_method"), str) and method.upper() not in _METHODS:
            source.report(("http_method",), f"unknown http_method {method!r}", f"expected one of {', '.join(_METHODS)}")
    elif kind == "llm":
        for field in ("max_tokens", "max_completion_tokens", "temperature"):
            check.property(written, (), field, NUMBER)
    elif kind == "db":
        check.property(written, (), "params", list)
        if is_computed(written.get("query")):
            source.report(("query",), "a query takes no template or reference", "write $1, and the value in 'params'")
    presets = {field: value for field, value in written.items() if field not in _NOT_PRESETS}
    return _document(source, "action", name, kind, presets)


def compile_table(source: SourceFile) -> Document:
    check, columns = Checker(source), source.data["fields"]
    name = check.name(source.data, "name")
    for index, column in enumerate(columns if isinstance(columns, list) else ()):
        check.spelling(column, ("fields", index), Column.__struct_encode_fields__)
    try:
        table_definition(source.data)
    except Refused as refusal:
        source.report(("fields",), str(refusal))
    return _document(source, "table", name, "table", {})


def table_in(document: Document) -> TableDefinition:
    main = document.entry.body.main
    assert isinstance(main, Registered)
    return table_definition(main.written)


def _document(source: SourceFile, what: Kind, name: str, kind: str, presets: dict[str, Any]) -> Document:
    if source.problems:
        raise InvalidDocument(source.problems)
    position = source.position(())
    main = Registered(place="", position=position, kind=kind, written=source.data, presets=Properties(presets))
    body = Routine(main=main, position=position)
    program = Program(place="", name=name, metadata={}, body=body, functions={}, neighbours={})
    table = presets.get("table") if kind == TABLE else None
    refs = (table,) if isinstance(table, str) else ()
    return Document(
        programs={"": program},
        tasks={},
        constant_refs=refs,
        misreadings=tuple(source.misreadings),
        language="steps",
        kind=what,
    )
