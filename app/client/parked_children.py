"""Finds out whether a run waits for one that is parked. Its own partition cannot know."""

import asyncio

from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Inspect
from callboard.actors.runtime.protocol.status import RunStatus, load_status

_MOST_ASKED = 50
_PATIENCE_SEC = 1
"""In all. A child's partition may be without an owner, and that must not hold up its parent's status."""


async def note_parked_children(status: RunStatus, session: Session) -> None:
    generation, asked, loop = status.children, 0, asyncio.get_running_loop()
    deadline = loop.time() + _PATIENCE_SEC
    while (generation := generation[: _MOST_ASKED - asked]) and loop.time() < deadline:
        asked += len(generation)
        found = await _statuses_of(generation, session, deadline - loop.time())
        status.parked_children |= {child.id: child.reason or "" for child in found if child.state == "parked"}
        generation = [run_id for child in found for run_id in child.children]
    if status.parked_children:
        run_id, reason = next(iter(status.parked_children.items()))
        told = f"it waits for the run {run_id!r}, which is parked: {reason}"
        status.warning = told if status.warning is None else f"{status.warning}; and {told}"


async def _statuses_of(run_ids: list[str], session: Session, patience_sec: float) -> list[RunStatus]:
    calls = [session.call(run_id, Inspect()) for run_id in run_ids]
    try:
        await asyncio.wait(calls, timeout=patience_sec)
        answers = [call.result() for call in calls if call.done()]
    finally:
        for call in calls:
            call.cancel()
    return [load_status(answer.value) for answer in answers if answer.failure is None]
