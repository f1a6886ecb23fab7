"""Exact decimal arithmetic. A number is held as an int, as the float that is written the same, or else as a Decimal."""

import operator
from collections.abc import Callable
from decimal import Context, Decimal, DecimalException, DivisionByZero, Inexact, InvalidOperation, Overflow
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.wording import brief

Number = int | float | Decimal

_DIGITS = 1000
_TOO_LARGE = 10**_DIGITS
_EXACT = Context(prec=_DIGITS, traps=[Inexact, Overflow, InvalidOperation])
_ROUNDED = Context(prec=34, traps=[DivisionByZero, Overflow, InvalidOperation])
_NUMBERS = frozenset({int, float, Decimal})


def failure(message: str) -> WorkflowError:
    return WorkflowError(message, "engine.expression")


def is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


def is_whole(value: Any) -> bool:
    return (
        type(value) is int
        or (type(value) is float and value.is_integer())
        or (type(value) is Decimal and value == value.to_integral_value())
    )


def exact(value: Any) -> Decimal:
    if not is_number(value) or not (number := Decimal(repr(value) if type(value) is float else value)).is_finite():
        raise failure(f"{'null' if value is None else brief(value)} is not a number")
    return number


def settled(number: Decimal) -> Number:
    """In its simplest form. Raises WorkflowError if it has too many digits."""
    if not number:
        return 0
    try:
        number = number.normalize(_EXACT)
    except DecimalException:
        raise _too_long() from None
    exponent = int(number.as_tuple().exponent)
    if number.adjusted() >= _DIGITS or exponent < -_DIGITS:
        raise _too_long()
    if exponent >= 0:
        return int(number)
    return near if Decimal(repr(near := float(number))) == number else number


def _too_long() -> WorkflowError:
    return failure(f"a number has more than {_DIGITS} digits")


def _arithmetic(whole: Callable[[int, int], int], decimal: Callable[..., Decimal]) -> Callable[[Any, Any], Number]:
    def calculate(left: Any, right: Any) -> Number:
        if type(left) is int and type(right) is int:
            if -_TOO_LARGE < (result := whole(left, right)) < _TOO_LARGE:
                return result
            raise _too_long()
        try:
            return settled(decimal(exact(left), exact(right)))
        except DecimalException:
            raise _too_long() from None

    return calculate


add = _arithmetic(operator.add, _EXACT.add)
subtract = _arithmetic(operator.sub, _EXACT.subtract)
multiply = _arithmetic(operator.mul, _EXACT.multiply)


def divide(left: Any, right: Any) -> Number:
    if not (divisor := exact(right)):
        raise failure("division by zero")
    return settled(_ROUNDED.divide(exact(left), divisor))


def remainder(left: Any, right: Any) -> Number:
    if not is_whole(left) or not is_whole(right):
        raise failure(f"% takes integers, not {brief(left)} and {brief(right)}")
    if not right:
        raise failure("division by zero")
    rest = abs(int(exact(left))) % abs(int(exact(right)))
    return -rest if left < 0 else rest


def ordering(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        return holds(left, right) if type(left) is int and type(right) is int else holds(exact(left), exact(right))

    return compare


def equal(left: Any, right: Any) -> bool:
    """Never converts, but numbers are compared by value, also inside lists and objects."""
    if type(left) is not type(right):
        return is_number(left) and is_number(right) and exact(left) == exact(right)
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    if isinstance(left, list):
        return len(left) == len(right) and all(map(equal, left, right))
    return bool(left == right)


def as_text(number: Number) -> str:
    return format(exact(settled(exact(number))), "f")


def from_json(digits: str) -> Number:
    """For a number that JSON writes with a fraction or an exponent. Raises WorkflowError."""
    near = float(digits)
    if repr(near) == digits:
        return near
    try:
        return settled(Decimal(digits))
    except DecimalException:
        raise _too_long() from None


def from_decimal(number: Decimal) -> Number | None:
    """Null if it is not finite, as for a float. Raises WorkflowError."""
    return settled(Decimal(number)) if number.is_finite() else None


def portable(value: Any, long_form: Callable[[Decimal], Any]) -> Any:
    """For a value that leaves the run, where a Decimal would be taken for text."""
    if type(value) is dict:
        return {key: portable(item, long_form) for key, item in value.items()}
    if type(value) is list:
        return [portable(item, long_form) for item in value]
    return long_form(value) if type(value) is Decimal else value
