"""The operators and numeric builtins that can make a huge result out of small operands, or a set with no order."""

from typing import Any

from callboard.spec.expressions.guards.budget import charge, charge_text, check_size
from callboard.spec.expressions.guards.formatting import check_percent_widths, steady_text
from callboard.spec.values.sets import SortedFrozenSet, SortedSet
from callboard.spec.values.storable import written_size

_BITS_PER_WORD = 512
"""Long arithmetic costs the product of its operands' lengths, in words this wide."""


def _words(number: int) -> int:
    return number.bit_length() // _BITS_PER_WORD


def _charge_number(bits: int) -> None:
    """By the square, since that is what dividing the result would cost."""
    if bits >= _BITS_PER_WORD:
        charge((bits // _BITS_PER_WORD) ** 2)


def _charge_repetition(repeated: Any, times: int) -> None:
    if isinstance(repeated, str | bytes):
        charge_text(len(repeated) * times)
    elif isinstance(repeated, list | tuple) and times > 1:
        charge(len(repeated) * times)
        # Repetition shares its items, but storing or printing the result writes each one out.
        check_size(written_size(repeated) * times)


def multiply(left: Any, right: Any) -> Any:
    if isinstance(right, int):
        if not isinstance(left, int):
            _charge_repetition(left, right)
        elif right.bit_length() >= _BITS_PER_WORD:
            charge(_words(left) * _words(right))
    elif isinstance(left, int):
        _charge_repetition(right, left)
    return left * right


def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if isinstance(base, int) and isinstance(exp, int):
        if isinstance(mod, int):
            charge(exp.bit_length() * (_words(mod) + 1) ** 2)
        elif exp > 0 and abs(base) > 1:
            _charge_number((abs(base) - 1).bit_length() * exp)
    return pow(base, exp, mod)


def shift_left(number: Any, places: Any) -> Any:
    if isinstance(number, int) and isinstance(places, int) and number:
        _charge_number(number.bit_length() + places)
    return number << places


def modulo(left: Any, right: Any) -> Any:
    if type(left) is not int and isinstance(left, str | bytes):
        check_percent_widths(left, right)
        if isinstance(left, str):
            return steady_text(left % right, right)
    return left % right


def rounded(number: Any, ndigits: Any = None) -> Any:
    if isinstance(number, int) and isinstance(ndigits, int):
        _charge_number(-4 * ndigits)  # Python works out 10 ** -ndigits.
    return round(number, ndigits)


def in_order(result: Any) -> Any:
    """For `&`, `|`, `^` and `-`, which give one of Python's own sets when an operand is a view of a dict."""
    cls = type(result)
    if cls is set:
        return SortedSet(result)
    return SortedFrozenSet(result) if cls is frozenset else result
