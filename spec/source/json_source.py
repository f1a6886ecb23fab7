"""JSON, read together with the position of everything in it.

The YAML reader will not do: it takes `1e3` for text, refuses an escaped emoji, and lets a comment become a key.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from callboard.spec.errors import InvalidDocument, Position, Problem
from callboard.spec.limits import DOCUMENT_SIZE, NESTING
from callboard.spec.source.source_file import SourceFile, Spot
from callboard.spec.source.yaml_source import read_source

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]|\r\n?|\n|[^][{}\s,:"]+')
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json(text: str, file: str, fraction: Callable[[str], Any] = float) -> SourceFile:
    """Raises InvalidDocument if the text is not JSON. Lesser faults are left in `problems`."""
    text = text.removeprefix("\ufeff")
    start = Position(file, 1, 1)
    if len(text) > DOCUMENT_SIZE.value:
        raise InvalidDocument([Problem(start, DOCUMENT_SIZE.exceeded_by("the file"))])
    try:
        data = json.loads(text, parse_float=fraction)
    except json.JSONDecodeError as error:
        position = Position(file, error.lineno, error.colno)
        raise InvalidDocument(
            [Problem(position, f"not valid JSON: {error.msg}", syntax_hint(text, error.pos))]
        ) from None
    except RecursionError:
        raise InvalidDocument([Problem(start, NESTING.exceeded_by("the nesting"))]) from None
    except ValueError as error:  # A number with too many digits.
        raise InvalidDocument([Problem(start, str(error).partition(";")[0])]) from None
    problems: list[Problem] = []
    return SourceFile(file, data, _spots(text, file, problems), problems)


def read_json_or_yaml(text: str, file: str) -> SourceFile:
    """Raises InvalidDocument."""
    if text.lstrip("\ufeff \t\r\n").startswith("{"):
        with suppress(InvalidDocument):
            return read_json(text, file)
    return read_source(text, file)


def syntax_hint(text: str, offset: int) -> str | None:
    found = text[offset : offset + 1]
    if found in ("}", "]") and text[:offset].rstrip().endswith(","):
        return "remove the comma before it"
    if found == "," and text[offset + 1 :].lstrip()[:1] in ("}", "]"):  # From 3.13 on, Python points at the comma.
        return "remove the comma"
    if not found:
        return "the file ends too soon" if text.strip() else "the file is empty"
    if found == "`":
        return "remove the Markdown fence around it"
    if found in ("/", "#"):
        return "JSON has no comments"
    return 'JSON takes only straight double quotes (")' if found in "'\u201c\u201d\u2018\u2019" else None


def _spots(text: str, file: str, problems: list[Problem]) -> Spot:
    top = Spot(1, 1, {})
    stack, line, line_start = [(top, False)], 1, 0
    key: tuple[Any, Spot] | None = None
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token[0] in "\r\n":
            line, line_start = line + 1, found.end()
            continue
        if token in "]}":
            stack.pop()
            continue
        spot, (parent, is_object) = Spot(line, found.start() - line_start + 1), stack[-1]
        position = Position(file, spot.line, spot.column)
        assert parent.inside is not None
        if _ESCAPED_SURROGATE.search(token) and _SURROGATE.search(json.loads(token)):
            raise InvalidDocument([Problem(position, "this text has half of a surrogate pair, which is no character")])
        if is_object and key is None:
            key = json.loads(token), spot
            if key[0] in parent.inside:
                problems.append(Problem(position, f"duplicate key {key[0]!r}", "remove or rename one of them"))
            continue
        name, spot.key = key or (len(parent.inside), None)
        parent.inside[name], key = spot, None
        if token in "[{":
            if len(stack) > NESTING.value:
                raise InvalidDocument([Problem(position, NESTING.exceeded_by("the nesting here"))])
            spot.inside = {}
            stack.append((spot, token == "{"))
        elif token[0] not in '"tfn' and not token.lstrip("-").isdecimal() and not math.isfinite(float(token)):
            problems.append(Problem(position, f"{token} is not a finite number"))
    assert top.inside is not None
    return top.inside[0]
