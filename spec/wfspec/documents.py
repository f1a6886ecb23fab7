"""Whole documents: their routines, and the documents written inside and beside them."""

from collections.abc import Sequence
from typing import Any

from callboard.spec.errors import InvalidDocument, Position, Problem
from callboard.spec.program.document import Document
from callboard.spec.program.tree import Program, Routine, Task, Write, is_reserved
from callboard.spec.source.json_source import read_json_or_yaml
from callboard.spec.source.source_file import SourceFile
from callboard.spec.wfspec import header_models, models
from callboard.spec.wfspec.calls import CallCompiler, Needs
from callboard.spec.wfspec.flow_control import compile_own_limit
from callboard.spec.wfspec.labels import compile_header_labels
from callboard.spec.wfspec.reader import Reader
from callboard.spec.wfspec.schedules import check_schedule
from callboard.spec.wfspec.tasks import Setting, TaskCompiler
from callboard.spec.wfspec.tools import compile_tool
from callboard.spec.wfspec.triggers import compile_on_cancel, compile_triggers
from callboard.spec.wfspec.writes import compile_context, is_name

_Written = tuple[Reader, models.Document]


def compile_texts(texts: Sequence[str], file: str) -> Document:
    """The first text is the entry point, and the others are its neighbours. Raises InvalidDocument.

    Text number n, counted from 0, has its places under `n/` and its positions in `file[n]`.
    """
    try:
        return _DocumentCompiler().compile(texts, file)
    except RecursionError:  # Only if the nesting limit was raised far above its default.
        raise InvalidDocument([Problem(Position(file, 1, 1), "the document is nested too deeply to compile")]) from None


def _refuse_version_1(source: SourceFile) -> None:
    """One message serves its author better than one for each key that has changed."""
    if isinstance(source.data, dict) and "header" not in source.data:
        for key in filter(source.data.__contains__, models.VERSION_1_KEYS):
            message = f"{key!r} makes this a wfspec v1 document, and only v2 is supported"
            hint = "v2 has a 'header', with 'schema_version: 2.0.0' and 'workflow_name', and one task under 'main'"
            source.report((key,), message, hint, of_key=True)
            raise InvalidDocument(source.problems)


def _refuse_other_yaml(source: SourceFile) -> None:
    """Such as a Compose file in a folder of workflows."""
    if isinstance(source.data, dict) and not any(source.closest(str(key), ("header", "main")) for key in source.data):
        hint = f"a workflow has a 'header', such as {header_models.Header.example}, and one task under 'main'"
        source.report((), "this is not a workflow", hint, of_key=True)
        raise InvalidDocument(source.problems)


def _by_name(written: Sequence[_Written]) -> dict[str, str]:
    places: dict[str, str] = {}
    for reader, document in written:
        name = document.header.workflow_name
        if name in places:
            reader.warn((*document.header.at, "workflow_name"), f"{name!r} hides an earlier workflow of that name")
        places[name] = reader.place(document.at)
    return places


class _DocumentCompiler:
    def __init__(self) -> None:
        self.programs: dict[str, Program] = {}
        self.tasks: dict[str, Task] = {}
        self.needs = Needs()

    def compile(self, texts: Sequence[str], file: str) -> Document:
        written: list[_Written] = []
        problems = [] if texts else [Problem(Position(file, 1, 1), "there is no document to compile")]
        for number, text in enumerate(texts):
            try:
                source = read_json_or_yaml(text, f"{file}[{number}]" if number else file)
                _refuse_version_1(source)
                _refuse_other_yaml(source)
            except InvalidDocument as refusal:
                problems += refusal.problems
            else:
                reader = Reader(source, (number,) if number else ())
                written.append((reader, reader.shapes.read(models.Document, source.data, ())))

        neighbours = _by_name(written)
        # The entry point's own name stays free, so that a `ref` to it finds the newest published version.
        others = {name: place for name, place in neighbours.items() if place}
        for reader, document in written:
            self.program(reader, document, neighbours if reader.place(()) else others)
            problems += reader.source.problems
        if problems:
            raise InvalidDocument(problems)
        warnings = {warning for reader, _ in written for warning in reader.warnings}
        return Document(
            programs={"": self.programs[""]} | self.programs,
            tasks=self.tasks,
            activity_uses=tuple(self.needs.activity_uses),
            constant_refs=tuple(self.needs.constant_refs),
            misreadings=tuple(found for reader, _ in written for found in reader.source.misreadings),
            warnings=tuple(sorted(warnings, key=lambda warning: (warning.position, warning.message))),
        )

    def program(self, reader: Reader, document: models.Document, neighbours: dict[str, str]) -> None:
        def compile_contents(contents: list[models.Document]) -> None:
            inner = neighbours | _by_name([(reader, child) for child in contents])
            for child in contents:
                self.program(reader, child, inner)

        header, place = document.header, reader.place(document.at)
        around, reader.constants = reader.constants, _constants(reader, header.metadata)
        calls = CallCompiler(reader, header, document.functions, self.needs, compile_contents)
        tasks = TaskCompiler(reader, calls, self.tasks)
        metadata = header.metadata
        on_cancel = compile_on_cancel(reader, metadata, document.functions) if metadata else None
        if on_cancel:
            self.tasks[on_cancel.place] = on_cancel
        for schedule in metadata.schedules.values() if metadata else ():
            check_schedule(reader, schedule)
        body = _routine(reader, tasks, document, compile_context(reader, document))
        limit = compile_own_limit(reader, metadata, body.defaults)
        self.programs[place] = Program(
            place=place,
            name=header.workflow_name,
            metadata=reader.kept(header.metadata.raw, header.metadata.at) if header.metadata else {},
            body=body,
            limit=limit,
            functions={name: _routine(reader, tasks, function, ()) for name, function in document.functions.items()},
            neighbours=neighbours,
            triggers=compile_triggers(reader, metadata.triggers, limit) if metadata else (),
            tool=compile_tool(reader, metadata),
            on_cancel=on_cancel,
            dead_letters_errors=metadata is not None and metadata.on_event_error == "dead_letter",
            labels=compile_header_labels(reader, metadata),
        )
        reader.constants = around


def _constants(reader: Reader, metadata: header_models.Metadata | None) -> dict[str, Any]:
    """A wrong form gets only a warning, since a document may have its own use for the key."""
    if metadata is None or metadata.constants is None:
        return {}
    if not isinstance(metadata.constants, dict):
        reader.warn((*metadata.at, "constants"), "'constants' is not a mapping of names to values, so it gives none")
        return {}
    constants = {}
    for name, value in metadata.constants.items():
        path = (*metadata.at, "constants", name)
        if not isinstance(name, str) or is_reserved(name) or name.startswith("_") or not is_name(name):
            hint = "write a letter and then letters, digits or '_', but not 'event'"
            reader.warn(path, f"{name!r} cannot be the name of a constant, so it is left out", hint)
        else:
            constants[name] = reader.kept(value, path)
    return constants


def _routine(reader: Reader, tasks: TaskCompiler, written: models.Routine, context: tuple[Write, ...]) -> Routine:
    output, after_terminate = reader.optional(written, "output"), None
    if output:
        path = (*written.at, "output")
        after_terminate = output if output.is_constant else reader.compiled(written.output, path, unset_is_null=True)
    return Routine(
        context=context,
        defaults=_defaults(reader, written),
        main=tasks.task(written.main, Setting(is_main=True)),
        output=output,
        output_after_terminate=after_terminate,
        position=reader.source.position(written.at, of_key=True),
        context_position=reader.source.position((*written.at, "context"), of_key=True),
        output_position=reader.source.position((*written.at, "output"), of_key=True),
    )


def _defaults(reader: Reader, written: models.Routine) -> dict[str, Any]:
    defaults = {}
    for name, default in written.input.items():
        path = (*written.at, "input", name)
        reader.refuse_constant(name, path)
        if is_reserved(name):
            reader.warn(path, f"{name!r} is reserved, so this input is dropped", "choose another name")
        else:
            defaults[name] = reader.kept(default, path)
    return defaults
