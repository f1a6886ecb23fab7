"""Conditions: expressions that must give a bool, joined by `and`, `or` and `not`."""

import reprlib
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions.compiler import REFUSED
from callboard.spec.expressions.expression import compile_expression
from callboard.spec.expressions.structures import constant, made_of
from callboard.spec.expressions.syntax import BadExpression, Report, quote, whole_expression
from callboard.spec.limits import NESTING
from callboard.spec.program.tree import Locals, Value, Variables

_FORMS = "write '{{ expression }}', true, false, or a mapping with one of 'and', 'or' and 'not'"


def compile_condition(raw: Any, report: Report) -> Value:
    """Gives exactly True or False, or fails with ConditionTypeError."""
    return _compile(raw, report, (), 0)


def _compile(raw: Any, report: Report, path: tuple[Any, ...], depth: int) -> Value:
    if isinstance(raw, bool):
        return constant(raw)
    if isinstance(raw, str) and (source := whole_expression(raw)) is not None:
        try:
            return _leaf(source)
        except BadExpression as bad:
            bad.tell(report, path)
    elif not isinstance(raw, dict):
        shown = repr(raw) if isinstance(raw, str) else reprlib.repr(raw)
        report(path, f"the condition {shown} is not one whole expression", _FORMS)
    elif depth >= NESTING.value:
        report(path, NESTING.exceeded_by("the condition's nesting"), None)
    elif list(raw) == ["not"]:
        return _negation(_compile(raw["not"], report, (*path, "not"), depth + 1))
    elif list(raw) in (["and"], ["or"]):
        [(word, operands)] = raw.items()
        if isinstance(operands, list) and operands:
            parts = [_compile(part, report, (*path, word, index), depth + 1) for index, part in enumerate(operands)]
            return _junction(parts, settled_by=word == "or")
        report((*path, word), f"{word!r} needs a list of conditions that is not empty", None)
    else:
        found = ", ".join(map(repr, raw)) or "no key"
        report(path, f"a condition has exactly one of 'and', 'or' and 'not', but this has {found}", _FORMS)
    return REFUSED


def _leaf(source: str) -> Value:
    value = compile_expression(source)
    step = value.evaluate

    def evaluate(variables: Variables, local: Locals) -> bool:
        result = step(variables, local)
        if isinstance(result, bool):
            return result
        if type(result).__module__ == "numpy" and type(result).__name__ in ("bool", "bool_"):
            return bool(result)
        gave = "None" if result is None else f"a value of type {type(result).__name__!r}"
        message = f"the condition {quote(source)} gave {gave}, not True or False; compare it, or wrap it in bool()"
        raise WorkflowError(message, "ConditionTypeError")

    return made_of([value], evaluate)


def _negation(operand: Value) -> Value:
    step = operand.evaluate
    return made_of([operand], lambda variables, local: not step(variables, local))


def _junction(operands: list[Value], *, settled_by: bool) -> Value:
    steps = [operand.evaluate for operand in operands]

    def evaluate(variables: Variables, local: Locals) -> bool:
        for step in steps:
            if bool(step(variables, local)) is settled_by:
                return settled_by
        return not settled_by

    return made_of(operands, evaluate)
