"""Large lists that stay encoded while a steps run only hands them on.

Such a run never changes a value in place, so a list can go from its input to an activity, a snapshot and its output
as the bytes that it came in. Only a list of JSON's own types is folded, so that its bytes are those that the open list
would be encoded to, and a run that was reloaded, with all its lists open, does just the same.

A folded list is a value at the top of the context, or directly in a mapping there, and never deeper.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Raw, ValidationError, msgpack

from callboard.spec.values import codec
from callboard.spec.values.json_payload import plain_decoder
from callboard.spec.values.plain import Encoded

LARGE_BYTES = 128 * 1024
_PORTION = 500
"""Items that are made and dropped at once stay in the processor's cache, and away from the garbage collector."""

_ITEMS_PER_PAUSE = 10 * _PORTION

_FIXED_ARRAY, _ARRAY_16, _ARRAY_32 = 0x90, 0xDC, 0xDD
_split_mapping = msgpack.Decoder(dict[str, Raw]).decode
_split_list = msgpack.Decoder(list[Raw]).decode


def folded(payload: codec.Payload, decode: Callable[[bytes], Any]) -> Any:
    """What `decode` gives, but with the value, or those in its mapping, folded where they can be."""
    if len(payload) < LARGE_BYTES:
        return decode(payload)
    try:
        parts = _split_mapping(payload)
    except ValidationError:
        return _folded_list(payload, decode)
    return {name: _folded_list(bytes(part), decode) for name, part in parts.items()}


def _folded_list(data: bytes, decode: Callable[[bytes], Any]) -> Any:
    if len(data) >= LARGE_BYTES:
        with suppress(ValidationError):
            items, check = _split_list(data), plain_decoder()
            for start in range(0, len(items), _PORTION):
                check(msgpack.encode(items[start : start + _PORTION]))
            return Encoded(data)
    return decode(data)


def decode_into(mapping: dict[Any, Any], payload: codec.Payload, decode: codec.Decode = codec.decode) -> Iterator[None]:
    """Fills it with the payload's entries, and pauses after each portion of a large list."""
    try:
        parts = _split_mapping(payload)
    except ValidationError:  # Some key is not text.
        mapping |= decode(payload)
        return
    for name, part in parts.items():
        if len(part) < LARGE_BYTES or memoryview(part)[0] not in (_ARRAY_16, _ARRAY_32):
            mapping[name] = decode(memoryview(part))
            continue
        items, mapping[name] = _split_list(part), []
        for start in range(0, len(items), _PORTION):
            mapping[name] += decode(msgpack.encode(items[start : start + _PORTION]))
            if start % _ITEMS_PER_PAUSE == 0:
                yield


def unfolded(value: Any) -> Any:
    """With its list open, or those in its mapping. Each is decoded only the first time."""
    if type(value) is Encoded:
        if value.opened is None:
            value.opened = codec.decode(value.data)
        return value.opened
    if type(value) is dict and Encoded in map(type, value.values()):
        return {name: unfolded(item) for name, item in value.items()}
    return value


def length_of(listed: Encoded) -> int:
    head = listed.data[0]
    if head in (_ARRAY_16, _ARRAY_32):
        return int.from_bytes(listed.data[1 : 3 if head == _ARRAY_16 else 5], "big")
    return head - _FIXED_ARRAY


def encoded_items(listed: Encoded | list[Any]) -> list[Raw]:
    return _split_list(listed.data if isinstance(listed, Encoded) else codec.encode(listed))


def list_of(items: list[Any]) -> Encoded | list[Any]:
    """Of encoded items, or of structs that hold them."""
    data = msgpack.encode(items)
    return Encoded(data) if len(data) >= LARGE_BYTES else codec.decode(data)
