"""The ids that senders chose for a run's events, so that a repeat counts once.

A busy run is given more ids in a day than a node could hold. So only the latest are kept whole, with their replies.
Those before them are kept as hashes, and the oldest hashes make way for new ones.
"""

import struct
from collections import OrderedDict
from hashlib import blake2b

from msgspec import structs

from callboard.actors.behaviours.messages import Event, Failure
from callboard.actors.runtime.protocol.records import Responded, SeenId
from callboard.spec.values.codec import NULL

_WHOLE_BYTES = 4 * 1024 * 1024
_ID_BYTES = 400
"""What an id that is kept whole costs, besides its text and its reply."""
_BUCKETS = 1024
_BUCKET_LENGTH = 500
"""A bucket fills by chance, so the hashes always reach back over 400,000 ids, and mostly further."""
_HASH_BYTES = 8
_RECORD = struct.Struct(f">{_HASH_BYTES}sI")
"""A hash, and the minute in which its id was seen."""
_MINUTE_US = 60 * 10**6

_REPLY_GONE = Responded(
    "", NULL, Failure("ServiceError", "this id was used before, and no reply to it is kept", code=409)
)


def _weight_of(key: str, seen: SeenId) -> int:
    return _ID_BYTES + len(key) + (0 if seen.response is None else len(seen.response.value))


def _hash_of(key: str) -> tuple[int, bytes]:
    digest = blake2b(key.encode(), digest_size=_HASH_BYTES + 2).digest()
    return int.from_bytes(digest[_HASH_BYTES:]) % _BUCKETS, digest[:_HASH_BYTES]


class SeenIds:
    __slots__ = ("_hashes", "_weight", "_whole")

    def __init__(self, whole: dict[str, SeenId] | None = None, hashes: dict[int, bytes] | None = None) -> None:
        self._whole = OrderedDict[str, SeenId]()
        """Oldest first."""
        self._weight = 0
        self._hashes = dict(hashes or {})
        """Records, oldest first, by bucket."""
        for key, seen in (whole or {}).items():
            self.add(key, seen)

    def stored(self) -> tuple[dict[str, SeenId], dict[int, bytes]]:
        return dict(self._whole), dict(self._hashes)

    def get(self, key: str, since_us: int) -> SeenId | None:
        whole = self._whole
        while whole and next(iter(whole.values())).at_us < since_us:
            self._weight -= _weight_of(*whole.popitem(last=False))
        if (seen := whole.get(key)) is not None or not self._hashes:
            return seen
        bucket, digest = _hash_of(key)
        records = self._hashes.get(bucket, b"")
        if (offset := records.rfind(digest)) < 0 or offset % _RECORD.size:
            return None
        at_us = _RECORD.unpack_from(records, offset)[1] * _MINUTE_US
        return SeenId(at_us, _REPLY_GONE, is_request=True) if at_us >= since_us else None

    def add_event(self, event: Event, time_us: int) -> None:
        self.add(event.dedupe_key, SeenId(time_us, is_request=event.asker is not None))

    def add(self, key: str | None, seen: SeenId) -> None:
        if key is None:
            return
        if (earlier := self._whole.pop(key, None)) is not None:
            self._weight -= _weight_of(key, earlier)
        self._whole[key] = seen
        self._grow(_weight_of(key, seen))

    def add_response(self, response: Responded) -> None:
        if (seen := self._whole.get(response.dedupe_key)) is not None and seen.response is None:
            self._whole[response.dedupe_key] = structs.replace(seen, response=response)
            self._grow(len(response.value))

    def _grow(self, by_bytes: int) -> None:
        """The latest id stays whole whatever the size of its reply, since that is the one that a sender repeats."""
        self._weight += by_bytes
        while self._weight > _WHOLE_BYTES and len(self._whole) > 1:
            key, seen = self._whole.popitem(last=False)
            self._weight -= _weight_of(key, seen)
            bucket, digest = _hash_of(key)
            earlier = self._hashes.get(bucket, b"")[-(_BUCKET_LENGTH - 1) * _RECORD.size :]
            self._hashes[bucket] = earlier + _RECORD.pack(digest, seen.at_us // _MINUTE_US + 1)
