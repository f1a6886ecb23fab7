"""Large values, in the layout of a NATS object store, which other clients can read.

The NATS client's own object store does not suit: its reads take quadratic time and hang if the object is deleted
meanwhile, its deletions leave a marker for each name, and an interrupted upload leaves chunks that nothing names.
Here the chunks' subject is made from the object's name, so each name must be written only once.
"""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from callboard.bus.nats.jetstream_api import JetStreamApi
from callboard.bus.nats.streams import object_bucket, object_stream


class _Description(Struct):
    name: str
    bucket: str
    nuid: str
    size: int
    chunks: int
    digest: str
    mtime: datetime


def _token(name: str) -> str:
    return urlsafe_b64encode(name.encode()).decode()


class Objects:
    def __init__(self, api: JetStreamApi, chunk_bytes: int) -> None:
        prefix = api.connection.address.prefix
        self.stream = object_stream(prefix)
        self._api = api
        self._bucket = object_bucket(prefix)
        self._chunk_bytes = chunk_bytes
        self._chunks = self.stream.subject_prefix + "C."
        self._descriptions = self.stream.subject_prefix + "M."

    async def put(self, name: str, data: bytes) -> None:
        token = _token(name)
        digest = hashlib.sha256()
        offsets = range(0, len(data) or 1, self._chunk_bytes)
        for offset in offsets:
            chunk = data[offset : offset + self._chunk_bytes]
            digest.update(chunk)
            await self._api.write(self._chunks + token, chunk)
        digest_text = "SHA-256=" + urlsafe_b64encode(digest.digest()).decode()
        description = _Description(name, self._bucket, token, len(data), len(offsets), digest_text, datetime.now(UTC))
        await self._api.write(self._descriptions + token, msgspec.json.encode(description))

    async def get(self, name: str) -> bytes | None:
        token = _token(name)
        stored = await self._api.read_last(self.stream.name, self._descriptions + token)
        if stored is None:
            return None
        try:
            description = msgspec.json.decode(stored.data, type=_Description)
        except msgspec.DecodeError:
            return None
        chunks = []
        cursor = 0
        for _ in range(description.chunks):
            chunk = await self._api.read_next(self.stream.name, self._chunks + token, cursor)
            if chunk is None:
                return None
            chunks.append(chunk.data)
            cursor = chunk.sequence
        data = b"".join(chunks)
        return data if len(data) == description.size else None

    async def delete(self, name: str) -> None:
        # One purge takes the chunks and the description together.
        await self._api.purge(self.stream.name, f"{self.stream.subject_prefix}*.{_token(name)}")

    async def names(self) -> list[str]:
        names = []
        for subject in await self._api.subjects(self.stream.name, self._chunks + "*"):
            with suppress(ValueError):  # Another client's chunks.
                names.append(urlsafe_b64decode(subject.removeprefix(self._chunks)).decode())
        return names
