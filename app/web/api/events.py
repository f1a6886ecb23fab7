"""Events and requests: to one run, or to the triggers. The body is the data, or a CloudEvent in either mode."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from aiohttp import web
from msgspec import Struct

from callboard.actors.behaviours.messages import DEFAULT_TOPIC, Event
from callboard.client.board import Board
from callboard.client.inbox import KINDS
from callboard.spec.program.callers import Forbidden
from callboard.web.api.declaring import Routes, Seconds, Text, in_time
from callboard.web.api.progress import document_of
from callboard.web.replies import Rejected
from callboard.web.roles import caller, needs

route = Routes("events")

_DATA: dict[str, Any] = {
    "application/json": {"schema": {}},
    "application/cloudevents+json": {"schema": {}},
    "application/x-www-form-urlencoded": {"schema": {"type": "object"}},
    "text/plain": {"schema": {"type": "string"}},
}


class Accepted(Struct):
    event_id: str


class Topic(Struct):
    topic: Text = DEFAULT_TOPIC


class Patience(Struct):
    timeout: Seconds = 60


class TopicAndPatience(Topic):
    timeout: Seconds = 60


@route("POST /events/{topic}/{event_type}", 202, takes=_DATA)
@needs("sender")
async def emit_event(board: Board, request: web.Request, topic: str, event_type: str, body: bytes) -> Accepted:
    """Publish an event for triggers. A repeat of an `Idempotency-Key` header is applied once."""
    return await _emit(board, board.events.from_http(topic, event_type, request.headers, body))


@route("POST /events/{topic}", 202, takes=_DATA)
@needs("sender")
async def emit_cloud_event(board: Board, request: web.Request, topic: str, body: bytes) -> Accepted:
    """Publish a CloudEvent under its own type, or other data under none."""
    return await _emit(board, board.events.from_http(topic, None, request.headers, body))


@route("POST /requests/{topic}/{event_type}", takes=_DATA, sets_own_deadline=True)
@needs("sender")
async def request_by_trigger(
    board: Board, request: web.Request, topic: str, event_type: str, query: Patience, body: bytes
) -> Any:
    """Ask the run that a trigger chooses. Gives its reply or, if it was started for this and has none, its output."""
    event = board.events.from_http(topic, event_type, request.headers, body)
    return await _within(query.timeout, board.events.request(event))


@route("POST /runs/{run_id}/events/{event_type}", 202, takes=_DATA)
@needs("sender")
async def send_event(
    board: Board, request: web.Request, run_id: str, event_type: str, query: Topic, body: bytes
) -> Accepted:
    """Send an event to one run. Answers once the run has it durably."""
    event = board.events.from_http(query.topic, event_type, request.headers, body)
    await check_is_no_answer(board, run_id, event.topic)
    await board.run(run_id).deliver(event)
    return Accepted(event.event_id)


@route("POST /runs/{run_id}/requests/{event_type}", takes=_DATA, sets_own_deadline=True)
@needs("sender")
async def request_of_run(
    board: Board, request: web.Request, run_id: str, event_type: str, query: TopicAndPatience, body: bytes
) -> Any:
    """Send an event to one run, and give the data of its reply."""
    event = board.events.from_http(query.topic, event_type, request.headers, body)
    await in_time(check_is_no_answer(board, run_id, event.topic))
    return await _within(query.timeout, board.run(run_id).request_with(event))


async def check_is_no_answer(board: Board, run_id: str, topic: str) -> None:
    """A steps run takes an event on such a topic as an answer, even before it asks. To other runs it is any event."""
    if topic in KINDS and not caller().has("approver"):
        document = await document_of(board, run := board.run(run_id), await run.status())
        if document is None or document.language == "steps":
            raise Forbidden(f"an event on {topic!r} could answer this run's questions, which needs the role approver")


async def _emit(board: Board, event: Event) -> Accepted:
    await board.publish_event(event)
    return Accepted(event.event_id)


async def _within(timeout_sec: float, asking: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(timeout_sec):
            return await asking
    except TimeoutError:
        raise Rejected(504, f"the run has not replied within {timeout_sec:g} s") from None
