"""How tables and documents are kept: one byte for the format's version, then JSON, in which any number fits."""

from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from callboard.bus.store.versioned import FORMAT, without_version
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.values.json_form import json_form
from callboard.spec.values.moments import as_datetime, timestamp
from callboard.spec.values.storable import keep

_T = TypeVar("_T")


def dump(record: object) -> bytes:
    return FORMAT + msgspec.json.encode(record)


def body_of(data: bytes) -> memoryview:
    return without_version(data, "a table or document")


def load(data: bytes, shape: type[_T]) -> _T:
    return msgspec.json.decode(body_of(data), type=shape)


def as_stored(value: Any) -> Any:
    """A copy that is just what reading it back would give. Raises Refused."""
    try:
        encoded = msgspec.json.encode(json_form(keep(value)))
        if len(encoded) > VALUE_SIZE.value:
            raise Refused(VALUE_SIZE.exceeded_by("the value"))
        return msgspec.json.decode(encoded)
    except (ValueError, WorkflowError) as error:
        raise Refused(f"the value cannot be stored: {error}") from None


def key_word(name: str) -> str:
    """A user's text as one word of a key."""
    return sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def time_text(at_us: int) -> str:
    return timestamp(as_datetime(at_us))
