"""Envelopes: the form in which a workflow holds a secret without being able to read it."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, msgpack

from callboard.activities.secrets.keys import KeyRing, PublicKey
from callboard.spec.errors import PermanentError
from callboard.spec.program.activities import ENVELOPE_DATA, ENVELOPE_KEY_NAME, Occasion

_PURPOSE = "envelope.1"


class EncryptedDataExpiredError(PermanentError):
    """The envelope was too old when the task began."""


class Contents(Struct, frozen=True, array_like=True):
    text: str
    is_name: bool
    """If so, `text` names a stored secret."""
    family: str | None
    """The runs that may open it. None for one that a client made, which is good for an upload and nothing else."""
    expires_at_us: int | None


def seal(key: PublicKey, contents: Contents) -> dict[str, str]:
    return {
        ENVELOPE_DATA: b64encode(key.seal(msgpack.encode(contents), _PURPOSE)).decode(),
        ENVELOPE_KEY_NAME: key.name,
    }


def unseal(key: KeyRing, envelope: Any, occasion: Occasion, *, for_upload: bool = False) -> Contents:
    # No message quotes what was given: it may be a token that was put here in the clear.
    if not isinstance(envelope, Mapping) or not isinstance(envelope.get(ENVELOPE_DATA), str):
        raise _bad("this is not an envelope; pass the result of builtin.secret.get, or of encrypt(text, seconds)")
    try:
        contents = msgpack.decode(key.open(b64decode(envelope[ENVELOPE_DATA]), _PURPOSE), type=Contents)
    except ValueError:
        raise _bad("the envelope is damaged, or was made with another secrets key") from None
    if contents.family is None and not (for_upload and not contents.is_name):
        raise _bad("this envelope is only for builtin.secret.upload")
    if contents.family not in (None, occasion.family):
        raise _bad("the envelope was made by another run, and opens only in that run and its children")
    if contents.expires_at_us is not None and (late_us := occasion.began_at_us - contents.expires_at_us) > 0:
        raise EncryptedDataExpiredError(f"the envelope expired {late_us / 1e6:g} s before the task began")
    return contents


def _bad(problem: str) -> PermanentError:
    return PermanentError(problem, "ValueError")
