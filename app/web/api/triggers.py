"""Triggers, queues, and the events that went nowhere."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from callboard.client.board import Board
from callboard.client.dead_letters import DeadLetter
from callboard.client.queues import QueueStatus
from callboard.client.triggers.statuses import TriggerStatus
from callboard.web.api.declaring import Paging, Routes
from callboard.web.roles import needs

route = Routes("triggers")


class Letters(Struct, forbid_unknown_fields=True):
    ids: list[str] | None
    """Null for all of them."""


class Resending(Letters):
    data: Any | UnsetType = UNSET


class Purged(Struct):
    purged: int


class QueueQuery(Struct):
    name: str | None = None


class Paused(Struct):
    paused: int


class Resumed(Struct):
    resumed: int


@route("GET /triggers")
@needs("viewer")
async def list_triggers(board: Board) -> list[TriggerStatus]:
    """The live triggers, and how far behind each one is."""
    return await board.triggers()


@route("POST /triggers/{workflow}/pause")
@needs("operator")
async def pause_triggers(board: Board, workflow: str) -> Paused:
    """Stop the workflow's triggers. Their events are kept until they are resumed."""
    return Paused(await board.pause_triggers(workflow))


@route("POST /triggers/{workflow}/resume", sets_own_deadline=True)
@needs("operator")
async def resume_triggers(board: Board, workflow: str) -> Resumed:
    """Let the workflow's triggers go on that are paused, or were set aside for running away."""
    return Resumed(await board.resume_triggers(workflow))


@route("GET /queues")
@needs("viewer")
async def list_queues(board: Board, query: QueueQuery) -> list[QueueStatus]:
    """The queues of limits that are in use, the longest first. `name` is a workflow's or an activity's."""
    return await board.queues(query.name)


@route("GET /dead-letters")
@needs("viewer")
async def list_dead_letters(board: Board, query: Paging) -> list[DeadLetter]:
    """Oldest first."""
    letters: list[DeadLetter] = []
    async for letter in board.dead_letters:
        if len(letters) == query.span.stop:
            break
        letters.append(letter)
    return letters[query.offset :]


@route("POST /dead-letters/resend", sets_own_deadline=True)
@needs("operator")
async def resend_dead_letters(board: Board, body: Resending) -> dict[str, str | None]:
    """Send them again, with other `data` if given. Gives for each id null, or why it stays a dead letter."""
    return await board.dead_letters.resend(body.ids, data=body.data)


@route("POST /dead-letters/purge", sets_own_deadline=True)
@needs("operator")
async def purge_dead_letters(board: Board, body: Letters) -> Purged:
    """Delete them."""
    return Purged(await board.dead_letters.purge(body.ids))
