"""Values on their way in from arguments and files, and out to standard output."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from callboard.sources import read_text
from callboard.spec.errors import Refused
from callboard.spec.json_form import json_form
from callboard.spec.limits import NESTING, VALUE_SIZE
from callboard.spec.yaml_source import read_data


def parse_json(text: str, place: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise Refused(f"{place}:{error.lineno + first_line - 1}:{error.colno}: this is not JSON: {error.msg}") from None
    except RecursionError:
        raise Refused(NESTING.exceeded_by(f"{place}: the nesting")) from None
    except ValueError as error:
        raise Refused(f"{place}: {error}") from None


def read_value(argument: str | None, option: str) -> Any:
    """JSON, or `@file` in JSON or YAML."""
    if argument is None:
        return None
    if not argument.startswith("@"):
        return parse_json(argument, option)
    path = Path(argument[1:])
    text = read_text(path, VALUE_SIZE)
    try:
        return parse_json(text, str(path))  # First, because YAML reads some JSON differently: 1e3 is text there.
    except Refused:
        if path.suffix.lower() == ".json":
            raise
    return read_data(text, str(path))


def as_json(value: Any, indent: int | None = None) -> str:
    # A lone surrogate cannot be written as UTF-8, and its escape is what JSON would have for it.
    return json.dumps(json_form(value), ensure_ascii=False, indent=indent).encode(errors="backslashreplace").decode()


def print_json(value: Any, indent: int | None = None) -> None:
    click.echo(as_json(value, indent or (2 if sys.stdout.isatty() else None)).encode())


def write_result(value: Any, path: Path) -> None:
    """As JSON or YAML by the file's ending; under any other, text is written as it is."""
    if path.suffix.lower() in (".yaml", ".yml"):
        import yaml

        text = yaml.safe_dump(json_form(value), allow_unicode=True, sort_keys=False)
    elif isinstance(value, str) and path.suffix.lower() != ".json":
        text = value
    else:
        text = as_json(value, 2) + "\n"
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        print_json(value)
        raise Refused(f"{path}: {error.strerror}; the result is on standard output") from None
