"""The key that secrets are encrypted to, and where a node finds it.

It is an X25519 pair, used through HPKE (RFC 9180). The public half lies in the store, so a client can upload a secret
that it could not read back. The private half is derived from text that the server never sees.
"""

import os
import re
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from callboard.activities.secrets.key_files import rewrite, write_once
from callboard.spec.errors import PermanentError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hpke import Suite

KEY_SETTING = "CALLBOARD_SECRETS_KEY"
KEY_FILE_SETTING = "CALLBOARD_SECRETS_KEY_FILE"
KEY_FILE = "secrets.key"

_SHORTEST_KEY = 32
_NEWER_KEY = re.compile(r"([0-9a-f]{64})\s+(?=\S.{31})", re.DOTALL)


class SecretKeyError(PermanentError):
    """The key is missing, or is not the one that the store's secrets are encrypted to."""


def new_key_text() -> str:
    return os.urandom(32).hex()


@cache
def _suite() -> "Suite":
    from cryptography.hazmat.primitives import hpke

    return hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class PublicKey:
    def __init__(self, raw: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

        self.raw = raw
        self.name = sha256(raw).hexdigest()[:16]
        self._key = X25519PublicKey.from_public_bytes(raw)

    def seal(self, plain: bytes, purpose: str) -> bytes:
        """It opens only for the same purpose, so what was sealed as one thing cannot pass for another."""
        return _suite().encrypt(plain, self._key, purpose.encode())


class PrivateKey:
    def __init__(self, raw: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        self.raw = raw
        self._key = X25519PrivateKey.from_private_bytes(raw)
        self.public = PublicKey(self._key.public_key().public_bytes_raw())

    def open(self, sealed: bytes, purpose: str) -> bytes:
        """Raises ValueError."""
        from cryptography.exceptions import InvalidTag

        try:
            return _suite().decrypt(sealed, self._key, purpose.encode())
        except InvalidTag:
            raise ValueError("it cannot be decrypted") from None


class KeyRing(Struct, frozen=True):
    keys: list[PrivateKey]
    """Newest first."""
    source: str

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        """Any text is a key. Only what `new-key` prints can stand ahead of another, since a key may hold spaces."""
        if len(text := text.strip()) < _SHORTEST_KEY:
            raise SecretKeyError(
                f"the secrets key in {source} has fewer than {_SHORTEST_KEY} characters; "
                "make one with `callboard secret new-key`"
            )
        texts = []
        while parts := _NEWER_KEY.match(text):
            texts += [parts[1], text]  # The whole may be one key that merely looks like several.
            text = text[parts.end() :]
        return cls([PrivateKey(sha256(os.fsencode(text)).digest()) for text in (*texts, text)], source)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(_read(path), str(path))

    @property
    def public(self) -> PublicKey:
        return self.keys[0].public

    def key_for(self, public: bytes) -> PrivateKey | None:
        return next((key for key in self.keys if key.public.raw == public), None)

    def open(self, sealed: bytes, purpose: str) -> bytes:
        """Raises ValueError."""
        for key in self.keys:
            with suppress(ValueError):
                return key.open(sealed, purpose)
        raise ValueError("it cannot be decrypted")


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise SecretKeyError(f"cannot read the secrets key {path}: {error.strerror}") from None


@cache
def key_of_this_process() -> KeyRing:
    """For a store in memory, which ends with the process."""
    return KeyRing.parse(new_key_text(), "memory")


def is_named() -> bool:
    """Whether a setting says what the key is."""
    return bool(os.environ.get(KEY_SETTING) or os.environ.get(KEY_FILE_SETTING))


def find_key(folder: Path | None) -> KeyRing | None:
    """`folder` is the local server's. A setting goes before the file in it."""
    text, file = os.environ.get(KEY_SETTING), os.environ.get(KEY_FILE_SETTING)
    if text and file:
        raise SecretKeyError(f"{KEY_SETTING} and {KEY_FILE_SETTING} exclude each other")
    if text:
        return KeyRing.parse(text, KEY_SETTING)
    if file:
        return KeyRing.read(Path(file))
    return KeyRing.read(folder / KEY_FILE) if folder is not None and (folder / KEY_FILE).exists() else None


def make_key(folder: Path) -> KeyRing:
    """Gives the key of another process if that was quicker."""
    try:
        write_once(folder / KEY_FILE, new_key_text())
    except OSError as error:
        raise SecretKeyError(f"cannot write the secrets key {folder / KEY_FILE}: {error.strerror}") from None
    return KeyRing.read(folder / KEY_FILE)


def add_key(folder: Path) -> None:
    """Put a new key ahead of those in the folder's file. They stay, because backups need them."""
    path = folder / KEY_FILE
    try:
        rewrite(path, f"{new_key_text()}\n{_read(path).strip()}")
    except OSError as error:
        raise SecretKeyError(f"cannot write the secrets key {path}: {error.strerror}") from None
