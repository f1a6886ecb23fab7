"""Values on their way in from arguments and files, and out to standard output."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import click

from callboard.sources.files import DOCUMENT_SUFFIXES, read_text
from callboard.spec.errors import Refused
from callboard.spec.limits import NESTING, VALUE_SIZE
from callboard.spec.source.yaml_source import read_data
from callboard.spec.values.json_form import json_form, json_text
from callboard.spec.values.long_numbers import LongNumber, read_fraction


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return mapping


def _no_constant(word: str) -> NoReturn:
    raise ValueError(f"this is not JSON, which has no {word}; write a number or null")


_decode_json = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=read_fraction, parse_constant=_no_constant
).decode


def parse_json(text: str, file: str, line: int | None = None, hint: str = "") -> Any:
    """`line` is where the text stands, if it is one line of the file. `hint` follows a syntax error."""
    place = file if line is None else f"{file}:{line}"
    try:
        return _decode_json(text)
    except json.JSONDecodeError as error:
        from callboard.spec.source.json_source import syntax_hint

        if not hint and error.pos < len(text) and (likely := syntax_hint(text, error.pos)):
            hint = f"; {likely}"
        raise Refused(f"{file}:{line or error.lineno}:{error.colno}: this is not JSON: {error.msg}{hint}") from None
    except RecursionError:
        raise Refused(NESTING.exceeded_by(f"{place}: the nesting")) from None
    except ValueError as error:
        raise Refused(f"{place}: {error}") from None


def _hint_for(argument: str) -> str:
    """For an argument that turns out not to be JSON."""
    if argument.lower().endswith(DOCUMENT_SUFFIXES):
        return f"; to read that file, write @{argument}"
    if re.match(r"\{\s*[\w']|\w+=", argument):  # Also what a shell leaves of JSON that is not in quotes.
        return """; write it as in '{"name": "value"}', with all of those quotes"""
    return """; text needs two pairs of quotes, as in '"text"'""" if argument[:1].isalpha() else ""


def read_value(argument: str | None, option: str) -> Any:
    """JSON, or `@file` in JSON or YAML."""
    if argument is None:
        return None
    if not argument.startswith("@"):
        return parse_json(argument, option, hint=_hint_for(argument))
    if argument == "@":
        raise Refused(f"{option}: a file's name must follow the @")
    path = Path(argument[1:])
    text = read_text(path, VALUE_SIZE)
    try:
        return parse_json(text, str(path))  # First, because YAML reads some JSON differently: 1e3 is text there.
    except Refused:
        if path.suffix.lower() == ".json":
            raise
    return read_data(text, str(path), read_fraction)


def as_json(value: Any, indent: int | None = None) -> str:
    # A lone surrogate cannot be written as UTF-8, and its escape is what JSON would have for it.
    return json_text(value, indent).encode(errors="backslashreplace").decode()


def print_json(value: Any, indent: int | None = None) -> None:
    click.echo(as_json(value, indent or (2 if sys.stdout.isatty() else None)).encode())


def _as_yaml(value: Any) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    Dumper.add_representer(LongNumber, lambda dumper, n: dumper.represent_scalar("tag:yaml.org,2002:float", f"{n:f}"))
    plain = json_form(value, lambda number: number if type(number) is LongNumber else str(number))
    return yaml.dump(plain, Dumper=Dumper, allow_unicode=True, sort_keys=False)


def write_result(value: Any, path: Path) -> None:
    """As JSON or YAML by the file's ending; under any other, text is written as it is."""
    if path.suffix.lower() in (".yaml", ".yml"):
        text = _as_yaml(value)
    elif isinstance(value, str) and path.suffix.lower() != ".json":
        text = value
    else:
        text = as_json(value, 2) + "\n"
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        print_json(value)
        raise Refused(f"{path}: {error.strerror}; the result is on standard output") from None
