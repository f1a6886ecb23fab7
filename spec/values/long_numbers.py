"""JSON numbers that have more digits than a float holds.

Only routes and Python's Decimals use all of them. Such a number travels in a payload with its digits, and
`codec.decode` gives the nearest float for it, so that nothing else meets it. For the digits there are other decoders.
"""

import math
from decimal import Decimal, InvalidOperation

import msgspec

_ALWAYS_HELD = 16
"""This many characters, one of them a point, are at most 15 digits, which every float keeps."""


class LongNumber(Decimal):
    """For a value on its way into or out of a payload. Nothing in a run's state is one: it would reload as a float."""

    __slots__ = ()


def read_fraction(digits: str) -> float | LongNumber:
    """For a number that is written with a point or an exponent."""
    near = float(digits)
    if len(digits) <= _ALWAYS_HELD or repr(near) == digits or not math.isfinite(near):
        return near
    try:
        written = LongNumber(digits)
    except InvalidOperation:  # Its exponent is beyond even a decimal's.
        return near
    return near if Decimal(repr(near)) == written else written


def read_finite_fraction(digits: str) -> float | LongNumber:
    """As msgspec's `float_hook`, with which it no longer checks the range itself."""
    number = read_fraction(digits)
    if type(number) is float and math.isinf(number):
        raise ValueError("Number out of range")
    return number


decode_json = msgspec.json.Decoder(float_hook=read_finite_fraction).decode
