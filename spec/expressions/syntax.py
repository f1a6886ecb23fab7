"""Finding the expressions in a string, parsing them, and refusing the barred forms."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from string import Formatter
from typing import Any

from callboard.spec.expressions.guards.attributes import is_barred

Report = Callable[[tuple[Any, ...], str, str | None], None]
"""Takes a problem: the keys and indexes that lead to it inside the raw value, a message and perhaps a hint."""

FILE_NAME = "<expression>"
_LONGEST_QUOTE = 200
_SUBSCRIPT = re.compile(r"\[[^\]]*\]")


class BadExpression(Exception):
    """Carries a message and a hint for each of an expression's problems."""

    def __init__(self, *problems: tuple[str, str | None]) -> None:
        super().__init__(*problems)
        self.problems = problems

    def tell(self, report: Report, path: tuple[Any, ...]) -> None:
        for message, hint in self.problems:
            report(path, message, hint)


def quote(source: str) -> str:
    line = _one_line(source)
    return "{{ " + (line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "...") + " }}"


def _one_line(source: str) -> str:
    return source.replace("\r\n", " ").replace("\n", " ").replace("\r", " ").strip()


def whole_expression(text: str) -> str | None:
    """The source between the braces, if the text is one expression and nothing else."""
    trimmed = text.strip()
    if trimmed.startswith("{{") and trimmed.endswith("}}") and trimmed.count("{{") == 1:
        return trimmed[2:-2]
    return None


def split_template(text: str) -> list[str]:
    """Plain text and the source of an expression by turns, with plain text first and last."""
    parts: list[str] = []
    position = 0
    while (opening := text.find("{{", position)) >= 0 and (closing := text.find("}}", opening + 2)) >= 0:
        parts += text[position:opening], text[opening + 2 : closing]
        position = closing + 2
    return [*parts, text[position:]]


def silence_compiler() -> None:
    """Python would print its remarks on an author's `is 1` or unknown escape, or raise them under `-W error`.

    This is called before each compilation, since a host such as pytest replaces the filters as it goes. It keeps a
    single entry, and unlike `catch_warnings` undoes nothing that another thread has set.
    """
    warnings.filterwarnings("ignore", module=f"{FILE_NAME}|<template>")


@contextmanager
def refusing_bad_syntax(source: str) -> Iterator[None]:
    """Python finds some faults while parsing and others only while compiling."""
    silence_compiler()
    try:
        yield
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        raise BadExpression((f"bad syntax in {quote(source)}: {reason}", _syntax_hint(source))) from None
    except (RecursionError, MemoryError):
        raise BadExpression((f"{quote(source)} is nested too deeply", "split it over several variables")) from None


def _syntax_hint(source: str) -> str | None:
    if not source.strip():
        return "write an expression between the braces, or use #literal to keep them as text"
    if "&&" in source or "||" in source:
        return "Python's operators are 'and', 'or' and 'not'"
    if source.count("{") > source.count("}"):
        return "inside text an expression ends at the first '}}', so write '} }'"
    return None


def parse(source: str) -> ast.expr:
    """Raises BadExpression."""
    with refusing_bad_syntax(source):
        tree = ast.parse(_one_line(source), FILE_NAME, "eval").body
    barred = dict.fromkeys(filter(None, map(_barred_form, ast.walk(tree))))
    if barred:
        raise BadExpression(*((f"{form} is not allowed in {quote(source)}", hint) for form, hint in barred))
    return tree


def _barred_form(node: ast.AST) -> tuple[str, str | None] | None:
    match node:
        case ast.Attribute(attr=name) if is_barred(name):
            return f"the attribute {name!r}", None if name.endswith("__") else f'for a key, write ["{name}"]'
        case ast.Attribute(value=ast.Constant(value=str(template)), attr="format" | "format_map"):
            field = next(_fields_with_attributes(template), None)
            return None if field is None else (f"the attribute step in the format field {field!r}", "use an f-string")
        case ast.Name(id="__import__"):
            return "'__import__'", "json, re, base64, dt, yaml and glom need no import"
        case ast.Name(id="__builtins__", ctx=ast.Store()):
            return "binding '__builtins__'", None
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return "a loop variable that is not a name", None
        case ast.Await() | ast.Yield() | ast.YieldFrom() | ast.comprehension(is_async=1):
            return "'await', 'async' or 'yield'", None
    return None


def _fields_with_attributes(template: str, *, nested: bool = False) -> Iterator[str]:
    try:
        fields = list(Formatter().parse(template))
    except ValueError:
        return  # A malformed template fails when it is used, as any other bad argument does.
    for _, field, spec, _ in fields:
        if field and "." in _SUBSCRIPT.sub("", field):
            yield field
        if spec and not nested:
            yield from _fields_with_attributes(spec, nested=True)
