"""Replays a steps run that has ended, to see the variables that it no longer keeps."""

import asyncio
from datetime import datetime
from typing import Any

from callboard.actors.behaviours.messages import Start
from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.run.slot import Slot
from callboard.client.handle import Run
from callboard.spec.values.encoded_lists import unfolded
from callboard.spec.values.moments import as_datetime


class _ContextWatcher(Observer):
    def __init__(self) -> None:
        self.context: dict[str, Any] = {}

    def context_made(self, context: dict[str, Any]) -> None:
        self.context = context


async def final_context(catalog: Catalog, run: Run, started_at: datetime) -> dict[str, Any]:
    """Of the steps run that started then, and has ended. Empty if its history does not lead to that end."""
    slot, watcher = Slot(run.id, catalog), _ContextWatcher()
    try:
        async for entry in (await run.log()).entries():
            is_its_start = isinstance(entry.message, Start) and as_datetime(entry.time_us) == started_at
            if entry.serial > slot.serial and (slot.serial or is_its_start):
                slot.replay(entry, watcher)
                await asyncio.sleep(0)  # The node's own runs may share this loop.
        has_ended = slot.outcome is not None
        return {name: unfolded(value) for name, value in watcher.context.items()} if has_ended else {}
    finally:
        slot.discard()
