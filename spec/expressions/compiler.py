"""A value of a document, with its modifiers, as a `Value`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions.expression import compile_glom_spec
from callboard.spec.expressions.structures import constant, list_of, made_of, mapping_of
from callboard.spec.expressions.syntax import BadExpression, Report
from callboard.spec.expressions.templates import compile_jinja, compile_template
from callboard.spec.program.tree import Locals, Value, Variables
from callboard.spec.values.storable import keep

_COMPILERS: dict[str, Callable[[str], Value]] = {
    "python": compile_template,
    "literal": constant,
    "jinja": compile_jinja,
    "python_glom": compile_glom_spec,
}
MODIFIERS = tuple(_COMPILERS)

_LONGEST_REMEMBERED_TEXT = 10_000

REFUSED = Value(lambda variables, local: None)
"""Stands where a problem was reported. It is no constant, so that nothing goes on to find fault with its type."""


def compile_value(
    raw: Any, report: Report, *, modifiers: Sequence[str] = (), unset_is_null: bool = False, lazy_range: bool = False
) -> Value:
    """Compile plain YAML data. The first modifier applies to each string in it, the others to the whole result.

    With `unset_is_null`, a string that reads an unknown name gives None. With `lazy_range`, a value that is just a
    call of `range` may be of any length.
    """
    try:
        data = keep(raw)  # Refuses what would make the walk below endless.
    except WorkflowError as error:
        report((), error.error_message, None)
        return REFUSED
    compile_text = _COMPILERS[modifiers[0] if modifiers else "python"]
    if lazy_range and compile_text is compile_template and isinstance(data, str):
        compile_text = partial(compile_template, lazy_range=True)

    def compile_part(part: Any, path: tuple[Any, ...]) -> Value:
        if isinstance(part, dict):
            return mapping_of({key: compile_part(item, (*path, key)) for key, item in part.items()})
        if isinstance(part, list):
            return list_of([compile_part(item, (*path, index)) for index, item in enumerate(part)])
        if not isinstance(part, str):
            return constant(part)
        try:
            value = compile_text(part)
        except BadExpression as bad:
            bad.tell(report, path)
            return REFUSED
        return _null_if_unset(value) if unset_is_null else value

    first = compile_part(data, ())
    if first.is_constant:
        first = constant(data)
    passes = compile_passes(modifiers)
    if passes is None or not isinstance(data, str):
        return first
    value = Value(lambda variables, local: passes(first.evaluate(variables, local), variables, local), None, None)
    return _null_if_unset(value) if unset_is_null else value


def compile_passes(modifiers: Sequence[str]) -> Callable[[Any, Variables, Locals], Any] | None:
    """Given all of a target's modifiers, what those after the first do to a result. None if they do nothing."""
    later = [modifier for modifier in modifiers[1:] if modifier != "literal"]
    if not later:
        return None

    def apply(result: Any, variables: Variables, local: Locals) -> Any:
        for modifier in later:
            if isinstance(result, str):
                compile_text = _remembered if len(result) <= _LONGEST_REMEMBERED_TEXT else _compile_at_run_time
                result = compile_text(modifier, result).evaluate(variables, local)
        return result

    return apply


def _compile_at_run_time(modifier: str, text: str) -> Value:
    try:
        return _COMPILERS[modifier](text)
    except BadExpression as bad:
        raise WorkflowError("; ".join(filter(None, bad.problems[0])), "SyntaxError") from None


_remembered = lru_cache(maxsize=512)(_compile_at_run_time)


def _null_if_unset(value: Value) -> Value:
    def evaluate(variables: Variables, local: Locals) -> Any:
        try:
            return keep(value.evaluate(variables, local))  # A generator reads its names only when it is drained.
        except WorkflowError as error:
            if error.error_type == "NameError":
                return None
            raise

    return made_of([value], evaluate)
