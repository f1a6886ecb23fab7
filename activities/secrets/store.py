"""The stored secrets. A name that starts with `global/` is in the shared store, and any other in the user's own."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from callboard.activities.common.entries import Entries, owner_word, word_for
from callboard.activities.secrets import keys as secret_keys
from callboard.activities.secrets.keys import (
    KEY_FILE,
    KEY_FILE_SETTING,
    KEY_SETTING,
    PrivateKey,
    PublicKey,
    SecretKeyError,
)
from callboard.bus.broker import Conflict
from callboard.bus.store.store import Store
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.limits import DOCUMENT_SIZE
from callboard.spec.wording import brief

GLOBAL = "global/"
ENVIRONMENT_PREFIX = "CALLBOARD_SECRET_"

_PUBLIC_KEY = "secrets-key"
_LONGEST_NAME = 512


class SecretNotFoundError(PermanentError):
    """No secret has that name."""


class _Secret(Struct, array_like=True):
    name: str
    sealed: bytes


class _StoredKey(Struct, array_like=True):
    public: bytes
    is_self_made: bool = False


def full_name(name: str, shared: bool) -> str:
    return GLOBAL + name if shared and not name.startswith(GLOBAL) else name


def _key_for(name: str) -> str:
    return f"secrets.{owner_word(name.startswith(GLOBAL))}.{word_for(name)}"


class SecretStore:
    """Uploading, listing and deleting need no key. Reading does, and is for activities."""

    def __init__(self, store: Store, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = None if folder is None else Path(folder)
        """The local server's data folder, where the key is kept unless a setting names it."""
        self._in_memory = store.outside is None
        self._secrets = Entries(store, _Secret)
        self._keys = Entries(store, _StoredKey)
        self._own_key: PrivateKey | None = None
        self._public_key: PublicKey | None = None

    async def put(self, name: str, value: str) -> None:
        """Replaces any secret of that name."""
        if not 0 < len(name.removeprefix(GLOBAL)) <= _LONGEST_NAME or not name.isprintable():
            raise Refused(f"a secret's name must be 1 to {_LONGEST_NAME} printable characters, not {brief(name)}")
        plain = value.encode(errors="surrogatepass")
        if len(plain) > DOCUMENT_SIZE.value:
            raise Refused(DOCUMENT_SIZE.exceeded_by(f"the secret {name!r}"))
        key = _key_for(name)
        await self._secrets.put(key, _Secret(name, (await self.public_key()).seal(plain, key)))

    async def names(self, *, shared: bool = False) -> list[str]:
        """Sorted, and without `global/`."""
        stored = self._secrets.below(f"secrets.{owner_word(shared)}")
        names = {found.record.name.removeprefix(GLOBAL) async for found in stored}
        if self._in_memory:
            names |= {
                name.removeprefix(ENVIRONMENT_PREFIX) for name in os.environ if name.startswith(ENVIRONMENT_PREFIX)
            }
        return sorted(names)

    async def exists(self, name: str) -> bool:
        return await self._secrets.get(_key_for(name)) is not None or self._from_environment(name) is not None

    async def delete(self, name: str) -> bool:
        """Whether there was one."""
        return await self._secrets.discard(_key_for(name))

    async def read(self, name: str) -> str:
        """Unmasked. An activity calls `reveal`."""
        if (found := await self._secrets.get(_key_for(name))) is not None:
            return (await self.private_key()).open(found.record.sealed, found.key).decode(errors="surrogatepass")
        if (value := self._from_environment(name)) is not None:
            return value
        advice = "store it with `callboard secret upload`"
        if self._in_memory:
            advice = f"in memory, set {ENVIRONMENT_PREFIX}{name.removeprefix(GLOBAL)[:_LONGEST_NAME]}"
        raise SecretNotFoundError(f"there is no secret {brief(name)}; {advice}")

    async def public_key(self) -> PublicKey:
        """The store's. The first key that is used with a store becomes that."""
        if self._public_key is None and self.folder is not None and not secret_keys.is_named():
            await self._drop_unused_key()
        while self._public_key is None:
            if (found := await self._keys.get(_PUBLIC_KEY)) is not None:
                self._public_key = PublicKey(found.record.public)
            else:
                stored = _StoredKey(self.own_key().public.raw, is_self_made=not secret_keys.is_named())
                with suppress(Conflict):
                    await self._keys.put(_PUBLIC_KEY, stored, after=0)
        return self._public_key

    async def private_key(self) -> PrivateKey:
        """This process's key, checked against the store's."""
        wanted = await self.public_key()
        own = self.own_key()
        if own.public.raw != wanted.raw:
            self._own_key = self._public_key = None  # The file may be put right while the node runs.
            raise SecretKeyError(
                f"the secrets key in {own.source} ({own.public.name}) is not the one that this store's secrets "
                f"are encrypted to ({wanted.name}); give every node and worker that one"
            )
        return own

    def own_key(self) -> PrivateKey:
        """Unchecked, for a step, which cannot wait for the store."""
        if self._own_key is None:
            self._own_key = secret_keys.key_of_this_process() if self._in_memory else secret_keys.find_key(self.folder)
        if self._own_key is None and self.folder is not None and self._public_key is None:
            self._own_key = secret_keys.make_key(self.folder)
        if self._own_key is None:
            advice = f"set {KEY_SETTING} or {KEY_FILE_SETTING}, the same for every node and worker"
            if self.folder is not None:
                advice = f"put {self.folder / KEY_FILE} back, or {advice}"
            raise SecretKeyError(f"there is no secrets key; {advice}")
        return self._own_key

    async def check_key(self) -> None:
        """For a node or worker that starts: publish its public key, or refuse a wrong one. Having none is allowed."""
        try:
            if secret_keys.is_named():
                await self._drop_unused_key()
                await self.private_key()
            elif self.folder is not None:
                await self.public_key()
                if await self._secrets.keys("secrets"):
                    await self.private_key()
        except SecretKeyError as error:
            raise Refused(str(error)) from None

    async def forget_all(self) -> int:
        """Delete every secret and the public key, for a store whose key is lost or replaced. Gives how many went."""
        removed = sum([await self._secrets.discard(found.key) async for found in self._secrets.below("secrets")])
        await self._keys.discard(_PUBLIC_KEY)
        self._public_key = None
        return removed

    async def _drop_unused_key(self) -> None:
        """Nobody was told to keep a key that was made unasked, so until it guards a secret it gives way to another.

        That is what lets a store without secrets be restored anywhere.
        """
        found = await self._keys.get(_PUBLIC_KEY)
        if found is not None and found.record.is_self_made:
            own = secret_keys.find_key(self.folder)
            if (own is None or own.public.raw != found.record.public) and not await self._secrets.keys("secrets"):
                await self._keys.remove(found.key, found.sequence)

    def _from_environment(self, name: str) -> str | None:
        """A store in memory starts empty, so nothing could have been uploaded to it."""
        if not self._in_memory or not name.isprintable():
            return None
        return os.environ.get(ENVIRONMENT_PREFIX + name.removeprefix(GLOBAL))
