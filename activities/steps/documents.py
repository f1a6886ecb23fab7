"""Uploaded documents, with their versions.

A document is one record, changed by compare-and-set, and each version's bytes are stored before the record names them.
Its id follows from its first bytes, so two uploads of the same file meet at the same record wherever they are made.
"""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import count
from typing import Any, Protocol
from uuid import uuid4

from msgspec import Struct

from callboard.activities.common.owners import OwnedKeys
from callboard.activities.steps.contents import (
    CSV,
    check_contents,
    content_type_of,
    currency_of,
    is_readable,
    later_content_type,
    value_of,
)
from callboard.activities.steps.refusals import Unknown
from callboard.activities.steps.stored import as_stored, body_of, dump, key_word, load, time_text
from callboard.bus.broker import Conflict, Keyspace
from callboard.bus.store.store import Store
from callboard.bus.store.versioned import FORMAT
from callboard.spec.errors import Refused
from callboard.spec.limits import UPLOAD_SIZE
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.tables.csv_cleaning import NO_USE, ColumnUse
from callboard.spec.tables.csv_spellings import may_be_one_currency
from callboard.spec.wording import brief

Described = dict[str, Any]

_RECORDS = "documents"
_OWNERS = "document-owners"
_ID = re.compile(r"doc_[0-9a-f]{12}")
_REFERENCE = re.compile(r"(?:doc:)?(.*?)(?:@([0-9]{1,9}))?", re.DOTALL)
_DAY_US = 86_400_000_000
_LONGEST_TTL_DAYS = 36_500


class TellsTime(Protocol):
    def now_us(self) -> int: ...


class _Version(Struct, frozen=True):
    checksum: str
    size: int
    content_type: str


class _Record(Struct):
    id: str
    name: str
    versions: list[_Version]
    tags: list[str]
    metadata: dict[str, Any]
    expires_at_us: int | None
    status: str = "ready"
    audit: list[dict[str, Any]] = []
    writer: str = ""
    """The store takes equal bytes in the expected place for the same write."""

    def is_live(self, now_us: int) -> bool:
        return self.status == "ready" and (self.expires_at_us is None or now_us < self.expires_at_us)

    def note(self, action: str, now_us: int, **details: Any) -> None:
        self.audit.append({"action": action, "timestamp": time_text(now_us), "version": len(self.versions), **details})
        self.writer = uuid4().hex

    def described(self) -> Described:
        current = self.versions[-1]
        return {
            "id": self.id,
            "name": self.name,
            "content_type": current.content_type,
            "size_bytes": current.size,
            "checksum_sha256": current.checksum,
            "current_version": len(self.versions),
            "status": self.status,
            "tags": self.tags,
            "metadata": self.metadata,
            "created_at": self.audit[0]["timestamp"],
            "updated_at": self.audit[-1]["timestamp"],
            "expires_at": None if self.expires_at_us is None else time_text(self.expires_at_us),
        }


def split_reference(reference: str) -> tuple[str, int | None]:
    """The id and the version in `doc:ID@N`. Both `doc:` and the version may be left out."""
    found = _REFERENCE.fullmatch(reference)
    assert found is not None
    return found[1], None if found[2] is None else int(found[2])


async def namespaces_with_documents(store: Store) -> list[str]:
    others = {load(item.data, str) async for _, item in store.scan(Keyspace.STATE, _OWNERS)}
    return [DEFAULT_NAMESPACE, *sorted(others)]


class Documents:
    """Calls raise Refused. A document whose time is up is unknown at once, and `expire` frees its bytes."""

    def __init__(self, store: Store, clock: TellsTime | None = None, namespace: str = DEFAULT_NAMESPACE) -> None:
        self._whole_store = store
        self._store = OwnedKeys(store, namespace)
        self._namespace = namespace
        self._now_us = clock.now_us if clock else lambda: time.time_ns() // 1000
        self._listed: dict[str, _Record] = {}
        self._listed_through = 0

    async def upload(
        self,
        data: bytes,
        name: str,
        content_type: str | None = None,
        tags: Sequence[str] = (),
        metadata: dict[str, Any] | None = None,
        ttl_days: float | None = None,
    ) -> tuple[Described, bool]:
        """The document, and whether it was there already: the newest version of one has the same bytes."""
        name, tags, metadata = _name(name), _tags(tags), _metadata(metadata or {})
        expires_at_us = self._expiry(ttl_days)
        version = await _checked_version(data, content_type_of(name, content_type), name)
        if later_version := await self._store.read_last(Keyspace.STATE, _checksum_key(version)):
            with suppress(Unknown):
                return await self._upload_again(load(later_version.data, str), version, expires_at_us), True
        await self._enlist()
        for attempt in count():
            document_id = "doc_" + sha256(f"{version.checksum} {attempt}".encode()).hexdigest()[:12]
            if await self._store.read_last(Keyspace.STATE, _record_key(document_id)) is None:
                record = _Record(document_id, name, [version], tags, metadata, expires_at_us)
                record.note("uploaded", self._now_us())
                await self._store.append(Keyspace.STATE, _bytes_key(document_id, version), FORMAT + data)
                with suppress(Conflict):
                    await self._store.append(Keyspace.STATE, _record_key(document_id), dump(record), after=0)
                    return record.described(), False
            with suppress(Unknown):
                return await self._upload_again(document_id, version, expires_at_us), True
        raise AssertionError

    async def add_version(self, document_id: str, data: bytes, content_type: str | None = None) -> Described:
        """The bytes of the newest version make no new one."""
        known = await self._live(document_id)
        kind = known.versions[-1].content_type
        version = await _checked_version(data, later_content_type(kind, content_type), known.name)
        stored_at = await self._store.append(Keyspace.STATE, _bytes_key(document_id, version), FORMAT + data)
        await self._store.append(Keyspace.STATE, _checksum_key(version), dump(document_id))

        def add(record: _Record, now_us: int) -> None:
            if record.versions[-1] != version:
                record.versions.append(version)
                record.note("version_created", now_us)

        try:
            return await self._amend(document_id, add)
        except Unknown:
            await self._store.trim(Keyspace.STATE, _bytes_key(document_id, version), stored_at + 1)
            raise

    async def get(self, document_id: str) -> Described:
        return (await self._live(document_id)).described()

    async def listing(self, tag: str | None = None) -> list[Described]:
        """Oldest first."""
        found = [record.described() for record in await self._all_live() if tag is None or tag in record.tags]
        return sorted(found, key=lambda document: document["created_at"])

    async def usage(self) -> dict[str, int]:
        records = await self._all_live()
        return {
            "documents": len(records),
            "versions": sum(len(record.versions) for record in records),
            "total_bytes": sum(version.size for record in records for version in set(record.versions)),
        }

    async def change(
        self,
        document_id: str,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        metadata: dict[str, Any] | None = None,
        ttl_days: float | None = None,
    ) -> Described:
        """What is given replaces what was there. `ttl_days` counts from now."""
        given = {
            "name": None if name is None else _name(name),
            "tags": None if tags is None else _tags(tags),
            "metadata": None if metadata is None else _metadata(metadata),
            "expires_at_us": self._expiry(ttl_days),
        }

        def replace(record: _Record, now_us: int) -> None:
            before = record.described()
            for field, value in given.items():
                if value is not None:
                    setattr(record, field, value)
            if changed := [field for field, value in record.described().items() if value != before[field]]:
                record.note("updated", now_us, changed=changed)

        return await self._amend(document_id, replace)

    async def delete(self, document_id: str) -> Described:
        """All its versions go. Its audit trail stays."""
        return await self._amend(document_id, lambda record, now_us: _end(record, "deleted", now_us))

    async def expire(self) -> list[Described]:
        """Ends the documents whose time is up. Each is given to one caller, however many there are."""
        await self._all_live()
        ended = []
        for listed in [record for record in self._listed.values() if not record.is_live(self._now_us())]:
            record, sequence = await self._read(listed.id)
            if record.status == "ready" and not record.is_live(now_us := self._now_us()):
                _end(record, "expired", now_us)
                with suppress(Conflict):
                    await self._save(record, sequence)
                    ended.append(record.described())
        return ended

    async def audit(self, document_id: str) -> list[dict[str, Any]]:
        return (await self._read(document_id))[0].audit

    async def changed_after(self, cursor: int) -> tuple[list[tuple[Described, list[dict[str, Any]]]], int]:
        """The documents written since that cursor, ended ones too, each with its audit trail; and the next cursor."""
        changed = []
        async for _key, item in self._store.scan(Keyspace.STATE, _RECORDS, cursor):
            record, cursor = load(item.data, _Record), item.sequence
            changed.append((record.described(), record.audit))
        return changed, cursor

    async def download(self, document_id: str, version: int | None = None) -> tuple[bytes, str, str]:
        """The bytes, their content type and the document's name."""
        record = await self._live(document_id)
        chosen = record.versions[_number(record, version) - 1]
        return await self._bytes(record, chosen), chosen.content_type, record.name

    async def resolve(self, reference: str, use: ColumnUse = NO_USE) -> Any:
        """What `doc:ID` or `doc:ID@N` stands for in a step."""
        record, number = await self._referred_to(reference)
        chosen = record.versions[number - 1]
        for other in use.priced_against:
            await self._check_same_currency(reference, other)
        if is_readable(chosen.content_type):
            return await asyncio.to_thread(
                value_of, await self._bytes(record, chosen), chosen.content_type, record.name, use
            )
        handle = {"id": record.id, "version": number, "name": record.name}
        return handle | {"content_type": chosen.content_type, "size_bytes": chosen.size}

    async def _referred_to(self, reference: str) -> tuple[_Record, int]:
        document_id, version = split_reference(reference)
        record = await self._live(document_id)
        return record, _number(record, version)

    async def _check_same_currency(self, *references: str) -> None:
        """Amounts are read without their signs, and dollars must not then be paired with euros."""
        found: list[tuple[str, str]] = []
        for reference in references:
            record, number = await self._referred_to(reference)
            if (chosen := record.versions[number - 1]).content_type != CSV:
                return
            if (
                currency := await asyncio.to_thread(currency_of, await self._bytes(record, chosen), record.name)
            ) is None:
                return
            found.append((record.name, currency))
        if not may_be_one_currency(*(currency for _, currency in found)):
            said = " and ".join(f"those of {name} in {currency}" for name, currency in found)
            raise Refused(f"the matcher compares amounts, but has {said}; convert one side first")

    async def _enlist(self) -> None:
        store, key = self._whole_store, f"{_OWNERS}.{key_word(self._namespace)}"
        if await self._store.is_apart() and await store.read_last(Keyspace.STATE, key) is None:
            await store.append(Keyspace.STATE, key, dump(self._namespace))

    async def _upload_again(self, document_id: str, version: _Version, expires_at_us: int | None) -> Described:
        def keep_long_enough(record: _Record, now_us: int) -> None:
            if record.versions[-1].checksum != version.checksum:
                raise Unknown
            if record.expires_at_us is not None and (expires_at_us is None or expires_at_us > record.expires_at_us):
                record.expires_at_us = expires_at_us
                record.note("updated", now_us, changed=["expires_at"])

        return await self._amend(document_id, keep_long_enough)

    async def _amend(self, document_id: str, edit: Callable[[_Record, int], None]) -> Described:
        while True:
            record, sequence = await self._read(document_id)
            self._check_live(record)
            entries = len(record.audit)
            edit(record, self._now_us())
            with suppress(Conflict):
                if len(record.audit) > entries:
                    await self._save(record, sequence)
                return record.described()

    async def _save(self, record: _Record, after: int) -> None:
        sequence = await self._store.append(Keyspace.STATE, _record_key(record.id), dump(record), after=after)
        if record.status != "ready":
            for version in set(record.versions):
                await self._store.trim(Keyspace.STATE, _bytes_key(record.id, version), sequence)

    async def _read(self, document_id: str) -> tuple[_Record, int]:
        item = (
            await self._store.read_last(Keyspace.STATE, _record_key(document_id))
            if _ID.fullmatch(document_id)
            else None
        )
        if item is None:
            raise Unknown(f"there is no document {brief(document_id)}")
        return load(item.data, _Record), item.sequence

    async def _live(self, document_id: str) -> _Record:
        record, _ = await self._read(document_id)
        self._check_live(record)
        return record

    def _check_live(self, record: _Record) -> None:
        if not record.is_live(self._now_us()):
            raise Unknown(f"the document {record.id} {'was deleted' if record.status == 'deleted' else 'has expired'}")

    async def _bytes(self, record: _Record, version: _Version) -> bytes:
        if (item := await self._store.read_last(Keyspace.STATE, _bytes_key(record.id, version))) is None:
            raise Unknown(f"the document {record.id} was deleted")
        return bytes(body_of(item.data))

    async def _all_live(self) -> list[_Record]:
        for _ in range(2):  # A scan misses a record that is rewritten during it.
            async for _key, item in self._store.scan(Keyspace.STATE, _RECORDS, self._listed_through):
                if item.sequence > self._listed_through:  # Another call may be ahead of this one.
                    self._listed_through = item.sequence
                    record = load(item.data, _Record)
                    self._listed[record.id] = record
                    if record.status != "ready":
                        del self._listed[record.id]
        now_us = self._now_us()
        return [record for record in self._listed.values() if record.is_live(now_us)]

    def _expiry(self, ttl_days: float | None) -> int | None:
        if ttl_days is None:
            return None
        if type(ttl_days) not in (int, float) or not 0 < ttl_days <= _LONGEST_TTL_DAYS:
            raise Refused(f"'ttl_days' must be a number above 0 and at most {_LONGEST_TTL_DAYS}, not {brief(ttl_days)}")
        return self._now_us() + round(ttl_days * _DAY_US)


async def _checked_version(data: bytes, content_type: str, name: str) -> _Version:
    if len(data) > UPLOAD_SIZE.value:
        raise Refused(UPLOAD_SIZE.exceeded_by(name))

    def check() -> _Version:
        check_contents(data, content_type, name)  # Whoever uploads a file can mend it, and a later run cannot.
        return _Version(sha256(data).hexdigest(), len(data), content_type)

    return await asyncio.to_thread(check)


def _end(record: _Record, status: str, now_us: int) -> None:
    record.status = status
    record.note(status, now_us)


def _number(record: _Record, version: int | None) -> int:
    if version is not None and not 1 <= version <= len(record.versions):
        raise Unknown(f"the document {record.id} has no version {version}; its newest is {len(record.versions)}")
    return version or len(record.versions)


def _name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > 1024:
        raise Refused(f"a document's name must be text of 1 to 1,024 characters, not {brief(name)}")
    return str(as_stored(name))


def _tags(tags: Any) -> list[str]:
    if not isinstance(tags, list | tuple) or not all(isinstance(tag, str) for tag in tags):
        raise Refused(f"'tags' must be an array of texts, not {brief(tags)}")
    return list(dict.fromkeys(as_stored(tags)))


def _metadata(metadata: Any) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise Refused(f"'metadata' must be an object, not {brief(metadata)}")
    return dict(as_stored(metadata))


def _record_key(document_id: str) -> str:
    return f"{_RECORDS}.{document_id}"


def _bytes_key(document_id: str, version: _Version) -> str:
    return f"document-bytes.{document_id}.{version.checksum}"


def _checksum_key(version: _Version) -> str:
    """Names the document that last got those bytes as a later version."""
    return f"document-checksums.{version.checksum}"
