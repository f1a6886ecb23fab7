"""The conditions of a gate, a filter and a matcher's rules, compiled to functions of a context."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.steps.references import (
    MISSING,
    Context,
    Path,
    Resolver,
    compile_value,
    look_up_folded,
    path_of,
    paths_in,
    reference_in,
)
from callboard.spec.values.encoded_lists import length_of
from callboard.spec.values.plain import Encoded
from callboard.spec.wording import brief

Test = Callable[[Context], bool]
Place = tuple[str | int, ...]

_DECIMAL = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*")


class BadCondition(ValueError):
    def __init__(self, place: Place, message: str, unknown_operator: str | None = None) -> None:
        super().__init__(message)
        self.place = place
        """Below the condition that was compiled."""
        self.unknown_operator = unknown_operator


def equal(left: Any, right: Any) -> bool:
    """As in JSON, where `true` is no number."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def number_of(value: Any) -> Decimal | None:
    """A number or a decimal string, exactly as it was written. None for anything else."""
    if type(value) is int or (type(value) is str and _DECIMAL.fullmatch(value)):
        return Decimal(value)
    return Decimal(repr(value)) if type(value) is float and math.isfinite(value) else None


def _ordering(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        if type(left) is not type(right) or type(left) not in (int, float):
            left, right = number_of(left), number_of(right)
        return left is not None and right is not None and holds(left, right)

    return compare


def _matches(text: Any, pattern: Any) -> bool:
    if not isinstance(text, str) or not isinstance(pattern, str):
        return False
    if problem := _pattern_problem(pattern):
        raise WorkflowError(problem, "ValueError")
    from callboard.spec.steps.searching import is_found

    return is_found(pattern, text)


def _pattern_problem(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"{brief(pattern)} in 'matches' is no regular expression: {error}"
    return None


_BINARY: dict[str, Callable[[Any, Any], bool]] = {
    "equal": equal,
    "eq": equal,
    "notEqual": lambda left, right: not equal(left, right),
    "greaterThan": _ordering(operator.gt),
    "lessThan": _ordering(operator.lt),
    "greaterOrEqual": _ordering(operator.ge),
    "lessOrEqual": _ordering(operator.le),
    "in": lambda item, items: isinstance(items, list) and any(equal(item, other) for other in items),
    "matches": _matches,
}
OPERATORS = (*_BINARY, "hasKey", "and", "or", "not")


def compile_condition(written: Any, place: Place = ()) -> Test:
    """Raises BadCondition."""
    if written is None or written == {}:
        return lambda _: True
    if not isinstance(written, dict):
        raise BadCondition(place, f"a condition is an object with one operator, not {brief(written)}")
    if len(written) > 1:
        raise BadCondition(
            place, f"a condition has one operator, but this has {', '.join(written)}; join them by 'and'"
        )
    ((name, operands),) = written.items()
    place = (*place, name)
    if name in _BINARY:
        return _compile_binary(name, operands, place)
    if name in ("and", "or"):
        if not isinstance(operands, list):
            raise BadCondition(place, f"{name!r} takes an array of conditions")
        tests = [compile_condition(item, (*place, index)) for index, item in enumerate(operands)]
        combine = all if name == "and" else any
        return lambda context: combine(test(context) for test in tests)
    if name not in OPERATORS:
        advice = ": it is an operand, to be compared with something" if name == "length" else ""
        raise BadCondition(place, f"unknown operator {name!r}{advice}", name)
    if isinstance(operands, list):
        if len(operands) != 1:
            raise BadCondition(place, f"{name!r} takes 1 operand, not {len(operands)}")
        operands, place = operands[0], (*place, 0)
    if name == "not":
        test = compile_condition(operands, place)
        return lambda context: not test(context)
    if not isinstance(operands, str):
        raise BadCondition(place, f"'hasKey' takes a path such as \"input.po\", not {brief(operands)}")
    path = path_of(operands)
    return lambda context: look_up_folded(context, path) is not MISSING


def _compile_binary(name: str, operands: Any, place: Place) -> Test:
    if not isinstance(operands, list) or len(operands) != 2:
        given = len(operands) if isinstance(operands, list) else brief(operands)
        raise BadCondition(place, f"{name!r} takes an array of 2 operands, not {given}")
    holds, left, right = _BINARY[name], compile_operand(operands[0]), compile_operand(operands[1])
    if name == "matches" and not any(paths_in(operands[1])):
        pattern = right({})
        if (
            problem := _pattern_problem(pattern)
            if isinstance(pattern, str)
            else "the pattern of 'matches' must be text"
        ):
            raise BadCondition((*place, 1), problem)
    return lambda context: holds(left(context), right(context))


def compile_operand(written: Any) -> Resolver:
    if not isinstance(written, dict) or written.keys() != {"length"}:
        return compile_value(written)
    if (path := reference_in(written["length"])) is not None:
        return lambda context: _length(look_up_folded(context, path))
    measured = compile_value(written["length"])
    return lambda context: _length(measured(context))


def _length(value: Any) -> int:
    return length_of(value) if type(value) is Encoded else len(value) if isinstance(value, list | str) else 0


def paths_tested(written: Any) -> Iterator[Path]:
    """All that a condition, or a list of them, may read."""
    if isinstance(written, list):
        for item in written:
            yield from paths_tested(item)
    elif isinstance(written, dict):
        for name, operands in written.items():
            if name == "hasKey":
                listed = operands if isinstance(operands, list) else [operands]
                yield from (path_of(operand) for operand in listed if isinstance(operand, str))
            else:
                yield from paths_in(operands) if name in _BINARY else paths_tested(operands)
