"""Strings as values: plain text, one expression, text with expressions in it, or a Jinja template."""

import re
from typing import Any

from callboard.spec.expressions.binding import binder, unless_any
from callboard.spec.expressions.expression import compile_expression
from callboard.spec.expressions.failures import failure
from callboard.spec.expressions.guards.budget import BUDGET
from callboard.spec.expressions.guards.formatting import steadied
from callboard.spec.expressions.guards.mutation import MUTATORS
from callboard.spec.expressions.structures import constant, made_of
from callboard.spec.expressions.syntax import BadExpression, split_template, whole_expression
from callboard.spec.limits import EXPRESSION_WORK
from callboard.spec.program.tree import Locals, Value, Variables

_WORD = re.compile(r"[^\W\d]\w*")
_MEMBER = re.compile(r"""[."']\s*(\w+)""")


def compile_template(text: str, *, lazy_range: bool = False) -> Value:
    """Raises BadExpression, with the problems of all the expressions in the text."""
    source = whole_expression(text)
    if source is not None:
        return compile_expression(source, lazy_range=lazy_range)
    opening, *rest = split_template(text)
    if not rest:
        return constant(text)
    values = _compile_all(rest[::2])
    steps = [(value.evaluate, following) for value, following in zip(values, rest[1::2], strict=True)]

    def evaluate(variables: Variables, local: Locals) -> str:
        pieces = [opening]
        try:
            for step, following in steps:
                pieces += str(steadied(step(variables, local))), following
        except Exception as error:  # `str` fails too, on a number with too many digits.
            raise failure(error) from None
        return "".join(pieces)

    return made_of(values, evaluate)


def fixed_opening(raw: Any) -> str:
    """The text with which all values of a template begin."""
    return split_template(raw)[0] if isinstance(raw, str) and whole_expression(raw) is None else ""


def _compile_all(sources: list[str]) -> list[Value]:
    values = []
    problems: list[tuple[str, str | None]] = []
    for source in sources:
        try:
            values.append(compile_expression(source))
        except BadExpression as bad:
            problems += bad.problems
    if problems:
        raise BadExpression(*problems)
    return values


def compile_jinja(text: str) -> Value:
    """Jinja is slow to import and parses only at the first use, so every word of the text counts as a name."""
    names = frozenset(_WORD.findall(text))
    mutated = frozenset[str]() if MUTATORS.isdisjoint(_MEMBER.findall(text)) else unless_any(names)
    bind = binder(names, mutated)
    render: Any = None

    def evaluate(variables: Variables, local: Locals) -> Any:
        nonlocal render
        try:
            if render is None:
                from callboard.spec.expressions.libraries.jinja import renderer

                BUDGET.left = EXPRESSION_WORK.value  # Jinja works out constant parts while it compiles.
                render = renderer(text)
            BUDGET.left = EXPRESSION_WORK.value
            return render(bind(variables, local, {}))
        except Exception as error:
            raise failure(error) from None

    return Value(evaluate, unless_any(names), mutated)
