"""Stored values as bytes: MessagePack, with an extension for each type that it would otherwise flatten.

The extension codes are part of the stored format.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from msgspec import DecodeError, Raw, Struct, msgpack, structs

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.values import plain
from callboard.spec.values.long_numbers import LongNumber
from callboard.spec.values.sets import SortedFrozenSet, SortedSet
from callboard.spec.values.storable import KEPT, keep

Payload = bytes
"""An encoded value. Messages carry these, so nothing that a step does later can change one."""
Decode = Callable[[bytes | memoryview], Any]

_T = TypeVar("_T")
_NATIVE = frozenset({type(None), bool, float, bytes})
_SCALARS = _NATIVE | {int, str}
_CONTAINERS = frozenset({list, dict})

# For each type: its extension code, the way to simpler values, and the way back.
_EXTENSIONS: dict[type, tuple[int, Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (1, list, tuple),
    SortedSet: (2, list, SortedSet),
    SortedFrozenSet: (3, list, SortedFrozenSet),
    range: (4, lambda span: [span.start, span.stop, span.step], lambda bounds: range(*bounds)),
    datetime: (5, datetime.isoformat, datetime.fromisoformat),
    date: (6, date.isoformat, date.fromisoformat),
    time: (7, time.isoformat, time.fromisoformat),
    timedelta: (8, lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
    Decimal: (9, str, Decimal),
    int: (10, hex, lambda digits: int(digits, 16)),
    str: (11, lambda text: text.encode(errors="surrogatepass"), lambda raw: raw.decode(errors="surrogatepass")),
    LongNumber: (12, str, float),
}
_RESTORERS = {code: restore for code, _, restore in _EXTENSIONS.values()}
_LONG_NUMBER = _EXTENSIONS[LongNumber][0]


class Packed(Struct):
    """A base for structs that hold stored values in their fields. Other structs are encoded as they are."""


class _Extended:
    """Stands in for a value until the encoder asks for its extension. Unlike `msgpack.Ext` it can be a key."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def extension(self) -> msgpack.Ext:
        code, simplify, _ = _EXTENSIONS[type(self.value)]
        return msgpack.Ext(code, msgpack.encode(_mark(simplify(self.value)), enc_hook=_Extended.extension))


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _mark(value: Any, unmarked: frozenset[type] = _NATIVE) -> Any:
    """Values of the `unmarked` types are left to the encoder."""
    cls = type(value)
    if cls is dict:
        for key, item in value.items():  # Most mappings hold nothing that needs a mark, or a copy.
            if type(item) not in unmarked or type(key) not in unmarked:
                return {_mark(key, unmarked): _mark(item, unmarked) for key, item in value.items()}
        return value
    if cls is list:
        if len(value) >= plain.MANY and (whole := plain.encoded(value)):
            return Raw(whole)
        return value and [item if type(item) in unmarked else _mark(item, unmarked) for item in value]
    if cls in unmarked:
        return value
    if isinstance(value, Packed):
        fields = [*structs.astuple(value)]
        for index in _open_fields(cls) if unmarked is _SCALARS else range(len(fields)):  # type: ignore[arg-type]
            if type(item := fields[index]) not in unmarked and (item or type(item) not in _CONTAINERS):
                fields[index] = _mark(item, unmarked)
        return cls(*fields)
    if isinstance(value, Struct):
        return Raw(value.data) if type(value) is plain.Encoded else value
    if cls is str:
        return value if value.isascii() or _is_unicode(value) else _Extended(value)
    if cls is int:
        return value if -(2**63) <= value < 2**64 else _Extended(value)
    if cls in _EXTENSIONS:
        return _Extended(value)
    raise TypeError(f"a value of type {cls.__name__!r} cannot be stored")


@cache
def _open_fields(cls: type[Packed]) -> list[int]:
    """The positions of those whose annotations leave room for a value that needs an extension. Few do."""
    return [index for index, field in enumerate(structs.fields(cls)) if _is_open(field.type, {cls})]


def _is_open(annotation: Any, outer: set[type]) -> bool:
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and issubclass(cls, Packed):
        return cls in outer or any(_is_open(field.type, outer | {cls}) for field in structs.fields(cls))
    if cls in (list, dict, Union, UnionType) and (parts := get_args(annotation)):
        return any(_is_open(part, outer) for part in parts)
    return not (cls in _SCALARS or cls is Literal or (isinstance(cls, type) and issubclass(cls, Struct)))


def _restore(code: int, data: memoryview, restorers: dict[int, Callable[[Any], Any]] = _RESTORERS) -> Any:
    try:
        return restorers[code](decode(data))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DecodeError(f"a damaged value of extension {code}: {error}") from None


_encode = msgpack.Encoder(enc_hook=_Extended.extension).encode
decode: Decode = msgpack.Decoder(ext_hook=_restore).decode


def may_hold_long_numbers(payload: Payload) -> bool:
    """If not, all the decoders give the same."""
    return _LONG_NUMBER in payload


def _decode_with(long_number: Callable[[str], Any]) -> Decode:
    restorers = _RESTORERS | {_LONG_NUMBER: long_number}
    return msgpack.Decoder(ext_hook=partial(_restore, restorers=restorers)).decode


decode_exactly = _decode_with(Decimal)
"""Gives a Decimal for a long number, where `decode` gives the nearest float."""
decode_to_pass_on = _decode_with(LongNumber)
"""Leaves a long number what it is, for a value that is to be written out again, or converted by its annotation."""


def encode(value: Any) -> bytes:
    """Encode what `keep` gave, or a `Packed` struct of such values."""
    try:  # Hardly any value holds a huge number or a lone surrogate.
        return _encode(value if type(value) in _SCALARS else _mark(value, _SCALARS))
    except (OverflowError, UnicodeEncodeError):
        return _encode(_mark(value))


def decoder(shape: type[_T]) -> Callable[[bytes], _T]:
    return msgpack.Decoder(shape, ext_hook=_restore).decode


def to_payload(value: Any) -> Payload:
    """Any value on its way out of a run, a client or an activity. Raises WorkflowError if it cannot be stored."""
    cls = type(value)
    return checked_payload(value if cls is int else keep(plain.packed(value) if cls is dict else value))


def checked_payload(kept: Any) -> Payload:
    """The same, for a value that has been through `keep`."""
    payload = encode(kept)
    if (size := len(payload)) > VALUE_SIZE.value:
        raise WorkflowError(VALUE_SIZE.exceeded_by("the value"), "ValueError")
    KEPT.size += size
    return payload


def is_mapping_or_null(payload: Payload) -> bool:
    """Told from MessagePack's first byte, without decoding what may be large."""
    return payload[0] >> 4 == 0x8 or payload[0] in (0xC0, 0xDE, 0xDF)


NULL: Payload = encode(None)
EMPTY_MAPPING: Payload = encode({})
