"""Write targets, `[_]name[@][#modifier]...[#]`, and the places where they occur."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, Struct, structs

from callboard.spec.expressions import (
    MODIFIERS,
    compile_addition,
    compile_passes,
    mapping_of,
    parse_subscript,
)
from callboard.spec.program.tree import Arguments, Destination, Output, StoreAs, Value, Write, is_reserved
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import models
from callboard.spec.wfspec.constants import with_constants
from callboard.spec.wfspec.reader import Reader

_NAME = re.compile(r"_?[^\W\d_]\w*")


class Target(Struct, frozen=True):
    name: str
    destination: Destination = Destination.CONTEXT
    modifiers: tuple[str, ...] = ()
    logged: bool = False


class Argument(Struct, frozen=True):
    path: Path
    value: Value
    logged: bool


class Entry(Struct, frozen=True):
    """One `target: value` as written."""

    path: Path
    raw: Any


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and text.isidentifier()


def parse_target(reader: Reader, text: str, path: Path, *, is_key: bool = True) -> Target:
    def report(message: str, hint: str | None) -> None:
        reader.report(path, message, hint, of_key=is_key)

    head, *modifiers = text.split("#")
    logged = modifiers[-1:] == [""]
    if logged:
        modifiers.pop()
    name = head.removesuffix("@")
    is_scoped, is_local = name != head, name.startswith("_")
    if is_reserved(name):
        report(f"{name!r} is reserved and cannot be written to", "choose another name")
    elif not is_name(name):
        report(
            f"{text!r} is not a valid target",
            "write [_]name[@][#modifier][#], where a name is a letter and then letters, digits or '_'",
        )
    elif is_scoped and is_local:
        report(f"{text!r} cannot be both task-local and scoped", f"write {name!r} or {head[1:]!r}")
    for modifier in modifiers:
        if modifier not in MODIFIERS:
            report(f"unknown modifier {modifier!r} in {text!r}", reader.source.suggestion(modifier, MODIFIERS))
    # What a misspelled modifier was meant to do is unknown, so its value is not judged as an expression.
    known = tuple(modifier if modifier in MODIFIERS else "literal" for modifier in modifiers)
    destination = Destination.LOCAL if is_local else Destination.SCOPE if is_scoped else Destination.CONTEXT
    return Target(name, destination, known, logged)


def _value(reader: Reader, entry: Entry, modifiers: tuple[str, ...] = (), *, is_aliased: bool = False) -> Value:
    return reader.compiled(entry.raw, entry.path, is_aliased=is_aliased, modifiers=modifiers)


def entries_of(mapping: dict[str, Any], path: Path) -> list[Entry]:
    return [Entry((*path, key), raw) for key, raw in mapping.items()]


def listed_entries(items: list[dict[str, Any]], path: Path) -> list[Entry]:
    return [entry for index, item in enumerate(items) for entry in entries_of(item, (*path, index))]


def compile_context(reader: Reader, document: models.Document) -> tuple[Write, ...]:
    writes = []
    for entry in entries_of(document.context, (*document.at, "context")):
        target = parse_target(reader, entry.path[-1], entry.path)
        reader.refuse_constant(target.name, entry.path)
        value = _value(reader, entry, target.modifiers)
        writes.append(Write(name=target.name, destination=Destination.CONTEXT, value=value, logged=target.logged))
    return tuple(writes)


def compile_named_arguments(reader: Reader, entries: Iterable[Entry]) -> dict[str, Argument]:
    arguments = {}
    claimed: dict[str, Path] = {}
    for entry in entries:
        target = parse_target(reader, entry.path[-1], entry.path)
        reader.claim(target.name, entry.path, claimed, "input field")
        arguments[target.name] = Argument(entry.path, _value(reader, entry, target.modifiers), target.logged)
    return arguments


def as_arguments(named: dict[str, Argument]) -> Arguments:
    value = mapping_of({name: argument.value for name, argument in named.items()})
    return Arguments(value, tuple(name for name, argument in named.items() if argument.logged))


def compile_input(
    reader: Reader, call: models.Activity | models.ChildSource
) -> tuple[Arguments, dict[str, Argument] | None]:
    """Also gives the single fields, unless the input is one expression."""
    if isinstance(call.input, str):
        return Arguments(reader.value(call, "input")), None
    named = compile_named_arguments(reader, entries_of(call.input or {}, (*call.at, "input")))
    return as_arguments(named), named


def compile_writes_and_output(reader: Reader, task: models.Task) -> tuple[tuple[Write, ...], Output | None]:
    """A task's `set` and `output`. They share their task-locals, so what one may do depends on the other."""
    own = [] if task.set is UNSET else listed_entries(task.set, (*task.at, "set"))
    output = task.output
    entries = own + (listed_entries(output.set, (*output.at, "set")) if output else [])
    writes = [_write(reader, entry) for entry in entries]
    data = reader.value(output, "data") if output and output.data is not UNSET else None
    store = _store(reader, output.as_, (*output.at, "as")) if output and output.as_ is not None else None

    local_names = {write.name for write in writes if write.destination is Destination.LOCAL}
    if not local_names:
        writes = [_with_addition(reader, write, entry) for write, entry in zip(writes, entries, strict=True)]
    elif _mutates_through(local_names, writes, data, store):
        writes = [
            structs.replace(write, handles=write.value.names) if write.destination is Destination.LOCAL else write
            for write in writes
        ]
    compiled = Output(writes=tuple(writes[len(own) :]), data=data, store=store)
    return tuple(writes[: len(own)]), compiled if compiled.writes or data or store else None


def reads_raw_result(output: Output | None, result_is_read: bool) -> bool:
    if output is None:
        return result_is_read
    if output.data is None and (result_is_read or output.store):
        return True
    if output.store and output.store.passes:
        return True  # A template that arrives at run time may name anything.
    values = [write.value for write in output.writes] + ([output.data] if output.data else [])
    return any(value.names is None or "_" in value.names for value in values)


def _write(reader: Reader, entry: Entry) -> Write:
    key = entry.path[-1]
    if not key.lstrip().startswith("{{"):
        target = parse_target(reader, key, entry.path)
        reader.refuse_constant(target.name, entry.path)
        value = _value(reader, entry, target.modifiers, is_aliased=target.destination is Destination.LOCAL)
        return Write(name=target.name, destination=target.destination, value=value, logged=target.logged)

    def report(_: Path, message: str, hint: str | None) -> None:
        reader.report(entry.path, message, hint, of_key=True)

    root, subscripts = parse_subscript(key, report) or ("", ())
    reader.refuse_constant(root, entry.path)
    return Write(name=root, destination=Destination.SUBSCRIPT, value=_value(reader, entry), path=subscripts)


def _store(reader: Reader, text: str, path: Path) -> StoreAs:
    target = parse_target(reader, text, path, is_key=False)
    reader.refuse_constant(target.name, path, of_key=False)
    passes = compile_passes(target.modifiers)
    return StoreAs(name=target.name, destination=target.destination, logged=target.logged, passes=passes)


def _with_addition(reader: Reader, write: Write, entry: Entry) -> Write:
    has_modifiers = "#" in entry.path[-1].removesuffix("#")
    if write.destination is Destination.SUBSCRIPT or has_modifiers or write.name not in (write.value.names or ()):
        return write
    addition = compile_addition(write.name, entry.raw)
    return structs.replace(write, addition=addition and with_constants(addition, reader.constants))


def _mutates_through(local_names: set[str], writes: list[Write], data: Value | None, store: StoreAs | None) -> bool:
    if store and store.passes:
        return True
    if any(write.destination is Destination.SUBSCRIPT and write.name in local_names for write in writes):
        return True
    values = [write.value for write in writes] + ([data] if data else [])
    return any(
        value.mutated is None or "__context__" in value.mutated or not local_names.isdisjoint(value.mutated)
        for value in values
    )
