"""Ends the documents whose time is up, and tells webhooks what has happened to documents.

The news is read from the documents' audit trails, so it covers changes from any client and survives a crash. A count
of the entries told is kept for each document. An entry told twice, by two nodes or across a crash, has one event id.
"""

import asyncio
import logging
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct

from callboard.activities.common.entries import Entries, word_for
from callboard.activities.steps.documents import namespaces_with_documents
from callboard.client.board import Board
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.values.moments import as_microseconds

EVENTS = ("document.uploaded", "document.version_created", "document.deleted", "document.expired")

_LOOK_EVERY_SEC = 2
_EXPIRE_EVERY_SEC = 60

_log = logging.getLogger("callboard.web")


class _Told(Struct):
    entries: int


class DocumentNews:
    def __init__(self, board: Board) -> None:
        self.changed = asyncio.Event()
        """Set it to have the news told without delay."""
        self._board = board
        self._told = Entries(board.store, _Told)
        self._cursors: dict[str, int] = {}

    async def keep_telling(self) -> None:
        loop, expire_at = asyncio.get_running_loop(), 0.0
        while True:
            self.changed.clear()
            try:
                is_wanted = any(self._board.events.has_webhook_for(name) for name in EVENTS)
                if is_wanted or loop.time() >= expire_at:
                    expire_at = loop.time() + _EXPIRE_EVERY_SEC
                    for namespace in await namespaces_with_documents(self._board.store):
                        await self._board.documents_of(namespace).expire()
                        if is_wanted:
                            await self._tell(namespace)
            except Exception:
                _log.exception("documents could not be expired or reported; this is tried again")
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY_SEC):
                    await self.changed.wait()

    async def _tell(self, namespace: str) -> None:
        changed, cursor = await self._board.documents_of(namespace).changed_after(self._cursors.get(namespace, 0))
        for document, audit in changed:
            # The same bytes get the same id in each namespace.
            unique = document["id"] + ("" if namespace == DEFAULT_NAMESPACE else f"-{word_for(namespace)}")
            key = f"documents-told.{unique}"
            told = 0 if (found := await self._told.get(key)) is None else found.record.entries
            for number, entry in enumerate(audit[told:], told):
                if (name := f"document.{entry['action']}") in EVENTS:
                    await self._emit(name, document | {"namespace": namespace}, entry, f"{unique}:{number}")
            if told < len(audit):
                await self._told.put(key, _Told(len(audit)))
        self._cursors[namespace] = cursor

    async def _emit(self, name: str, document: dict[str, Any], entry: dict[str, Any], event_id: str) -> None:
        at_us = as_microseconds(datetime.fromisoformat(entry["timestamp"]))
        payload = document | {"document_id": document["id"], "version": entry["version"]}
        await self._board.events.tell_webhooks(name, payload, event_id, at_us)
