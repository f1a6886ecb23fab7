"""The stored secrets. A name that starts with `global/` is in the shared store, and any other in a namespace's own."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from callboard.activities.common.audit import Audit
from callboard.activities.common.entries import Entries, Found, word_for
from callboard.activities.common.owners import Owners
from callboard.activities.secrets import keys as secret_keys
from callboard.activities.secrets.keys import (
    KEY_FILE,
    KEY_FILE_SETTING,
    KEY_SETTING,
    KeyRing,
    PrivateKey,
    PublicKey,
    SecretKeyError,
)
from callboard.bus.broker import Conflict
from callboard.bus.store.store import Store
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.limits import DOCUMENT_SIZE
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.wording import brief

GLOBAL = "global/"
ENVIRONMENT_PREFIX = "CALLBOARD_SECRET_"

_PUBLIC_KEY = "secrets-key"
_RETIRED = "retired-key.1"
_LONGEST_NAME = 512


class SecretNotFoundError(PermanentError):
    """No secret has that name."""


class _Secret(Struct, array_like=True):
    name: str
    sealed: bytes


class _StoredKey(Struct, array_like=True):
    public: bytes
    is_self_made: bool = False
    retired: list[bytes] = []
    """The private halves of the store's earlier keys, newest first, each sealed to this one."""


class Rotation(Struct, frozen=True):
    key: str
    """The new one's name."""
    secrets: int
    """How many were encrypted again."""


def full_name(name: str, shared: bool) -> str:
    return GLOBAL + name if shared and not name.startswith(GLOBAL) else name


class SecretStore:
    """Uploading, listing and deleting need no key. Reading does, and is for activities."""

    def __init__(
        self,
        store: Store,
        folder: str | os.PathLike[str] | None = None,
        audit: Audit | None = None,
        owners: Owners | None = None,
    ) -> None:
        self._owners = owners or Owners(store)
        self._audit = audit
        self.folder = None if folder is None else Path(folder)
        """The local server's data folder, where the key is kept unless a setting names it."""
        self._in_memory = store.outside is None
        self._secrets = Entries(store, _Secret)
        self._keys = Entries(store, _StoredKey)
        self._own_key: KeyRing | None = None
        self._is_checked = False
        """Whether that begins with the store's key, as it was when last read."""
        self._has_stored_key = False

    async def put(self, name: str, value: str, *, namespace: str | None = None) -> None:
        """Replaces any secret of that name."""
        if not 0 < len(name.removeprefix(GLOBAL)) <= _LONGEST_NAME or not name.isprintable():
            raise Refused(f"a secret's name must be 1 to {_LONGEST_NAME} printable characters, not {brief(name)}")
        plain = value.encode(errors="surrogatepass")
        if len(plain) > DOCUMENT_SIZE.value:
            raise Refused(DOCUMENT_SIZE.exceeded_by(f"the secret {name!r}"))
        key = await self._key_for(name, namespace)
        await self._secrets.put(key, _Secret(name, (await self.public_key()).seal(plain, key)))
        await self._note("secret.upload", name, namespace or self._owners.namespace())

    async def names(self, *, shared: bool = False) -> list[str]:
        """Sorted, and without `global/`."""
        stored = self._secrets.below(f"secrets.{await self._owners.word(shared=shared)}")
        names = {found.record.name.removeprefix(GLOBAL) async for found in stored}
        if self._in_memory:
            names |= {
                name.removeprefix(ENVIRONMENT_PREFIX) for name in os.environ if name.startswith(ENVIRONMENT_PREFIX)
            }
        return sorted(names)

    async def exists(self, name: str) -> bool:
        return (
            await self._secrets.get(await self._key_for(name)) is not None or self._from_environment(name) is not None
        )

    async def delete(self, name: str, *, namespace: str | None = None) -> bool:
        """Whether there was one."""
        if existed := await self._secrets.discard(await self._key_for(name, namespace)):
            await self._note("secret.delete", name, namespace or self._owners.namespace())
        return existed

    async def read(self, name: str, *, namespace: str | None = None) -> str:
        """Unmasked. An activity calls `reveal`."""
        if (found := await self._secrets.get(await self._key_for(name, namespace))) is not None:
            return (await self._open(found)).decode(errors="surrogatepass")
        if (value := self._from_environment(name)) is not None:
            return value
        advice = "store it with `callboard secret upload`"
        if (namespace := namespace or self._owners.namespace()) != DEFAULT_NAMESPACE:
            advice += f", with CALLBOARD_NAMESPACE={namespace}"
        if self._in_memory:
            advice = f"in memory, set {ENVIRONMENT_PREFIX}{name.removeprefix(GLOBAL)[:_LONGEST_NAME]}"
        raise SecretNotFoundError(f"there is no secret {brief(name)}; {advice}")

    async def _key_for(self, name: str, namespace: str | None = None) -> str:
        owner = await self._owners.word(shared=name.startswith(GLOBAL), namespace=namespace)
        return f"secrets.{owner}.{word_for(name)}"

    async def _open(self, found: Found[_Secret]) -> bytes:
        if self._own_key is not None and self._is_checked:
            with suppress(ValueError):  # If not, the key has been rotated.
                return self._own_key.keys[0].open(found.record.sealed, found.key)
        return (await self.private_key()).open(found.record.sealed, found.key)

    async def public_key(self) -> PublicKey:
        """The store's. The first key that is used with a store becomes that."""
        return PublicKey((await self._stored_key()).record.public)

    async def private_key(self) -> KeyRing:
        """The store's key, which this process must have, and those that the store had before."""
        stored = (await self._stored_key()).record
        if self._own_key is not None and self._own_key.public.raw == stored.public and self._is_checked:
            return self._own_key
        if self._own_key is not None and self._own_key.key_for(stored.public) is None:
            self._own_key = None  # The file may be changed while the node runs.
        own, self._is_checked = self.own_key(), False
        if (current := own.key_for(stored.public)) is None:
            self._own_key, self._has_stored_key = None, False
            raise SecretKeyError(
                f"the secrets key in {own.source} ({own.public.name}) is not the one that this store's secrets "
                f"are encrypted to ({PublicKey(stored.public).name}); give every node and worker that one"
            )
        retired = [PrivateKey(current.open(sealed, _RETIRED)) for sealed in stored.retired]
        others = [key for key in own.keys if key is not current]
        self._own_key, self._is_checked = KeyRing([current, *retired, *others], own.source), True
        return self._own_key

    def own_key(self) -> KeyRing:
        """Unchecked, for a step, which cannot wait for the store."""
        if self._own_key is None:
            self._own_key = secret_keys.key_of_this_process() if self._in_memory else secret_keys.find_key(self.folder)
        if self._own_key is None and self.folder is not None and not self._has_stored_key:
            self._own_key = secret_keys.make_key(self.folder)
        if self._own_key is None:
            advice = f"set {KEY_SETTING} or {KEY_FILE_SETTING}, the same for every node and worker"
            if self.folder is not None:
                advice = f"put {self.folder / KEY_FILE} back, or {advice}"
            raise SecretKeyError(f"there is no secrets key; {advice}")
        return self._own_key

    async def rotate(self) -> Rotation:
        """Move the store to the first key of the setting or, for a data folder's own key, to a new one.

        One write changes the key. It keeps the earlier keys, sealed to the new one, so envelopes go on opening, and so
        do the secrets that have yet to be encrypted again. If this is cut short, it can be called again.
        """
        if self._in_memory:
            raise Refused("a store in memory has no key that could be changed")
        found, old = await self._stored_key(), (await self.private_key()).keys[0]
        if self.folder is not None and not secret_keys.is_named():
            secret_keys.add_key(self.folder)
        self._own_key, self._is_checked = None, False
        if is_new := (new := self.own_key().public).raw != old.public.raw:
            earlier = [old.raw, *(old.open(sealed, _RETIRED) for sealed in found.record.retired)]
            stored = _StoredKey(new.raw, found.record.is_self_made, [new.seal(raw, _RETIRED) for raw in earlier])
            try:
                await self._keys.put(_PUBLIC_KEY, stored, after=found.sequence)
            except Conflict:
                raise Refused("somebody else has just changed the key") from None
        ring = await self.private_key()
        moved = sum([await self._seal_again(key, ring) for key in await self._secrets.keys("secrets")])
        if not is_new and not moved:
            raise Refused(
                f"the store has the first key in {ring.source} already; put one from `callboard secret new-key` "
                "ahead of it, for every node and worker too"
            )
        await self._note("secret.rotate", new.name)
        return Rotation(new.name, moved)

    async def _seal_again(self, key: str, ring: KeyRing) -> bool:
        """Whether it was sealed to an earlier key. A value that is uploaded meanwhile is kept."""
        while (found := await self._secrets.get(key)) is not None:
            with suppress(ValueError):
                ring.keys[0].open(found.record.sealed, key)
                return False
            sealed = ring.public.seal(ring.open(found.record.sealed, key), key)
            with suppress(Conflict):
                await self._secrets.put(key, _Secret(found.record.name, sealed), after=found.sequence)
                return True
        return False

    async def _stored_key(self) -> Found[_StoredKey]:
        """Read each time, since it may have been rotated."""
        if not self._has_stored_key and self.folder is not None and not secret_keys.is_named():
            await self._drop_unused_key()
        while (found := await self._keys.get(_PUBLIC_KEY)) is None:
            self._has_stored_key = False
            stored = _StoredKey(self.own_key().public.raw, is_self_made=not secret_keys.is_named())
            with suppress(Conflict):
                await self._keys.put(_PUBLIC_KEY, stored, after=0)
        self._has_stored_key = True
        return found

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
        self._has_stored_key = self._is_checked = False
        await self._note("secret.reset", "all secrets")
        return removed

    async def _note(self, action: str, subject: str, namespace: str = DEFAULT_NAMESPACE) -> None:
        if self._audit is not None:
            await self._audit.note(
                action, subject, None if namespace == DEFAULT_NAMESPACE else f"in {namespace}", runs_do_it=True
            )

    async def _drop_unused_key(self) -> None:
        """Nobody was told to keep a key that was made unasked, so until it guards a secret it gives way to another.

        That is what lets a store without secrets be restored anywhere.
        """
        found = await self._keys.get(_PUBLIC_KEY)
        if found is not None and found.record.is_self_made:
            own = secret_keys.find_key(self.folder)
            if (own is None or own.key_for(found.record.public) is None) and not await self._secrets.keys("secrets"):
                await self._keys.remove(found.key, found.sequence)

    def _from_environment(self, name: str) -> str | None:
        """A store in memory starts empty, so nothing could have been uploaded to it."""
        if not self._in_memory or not name.isprintable():
            return None
        return os.environ.get(ENVIRONMENT_PREFIX + name.removeprefix(GLOBAL))
