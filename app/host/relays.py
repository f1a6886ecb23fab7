"""Delivers the items of streaming activities, over the board's own session."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import structs

from callboard.activities.http.relay import EventSender, Relayed
from callboard.actors.behaviours.messages import Deliver
from callboard.actors.runtime.protocol.mail import Answer
from callboard.client.board import Board
from callboard.client.calls import checked_id, value_of
from callboard.client.handle import new_event


class _BoardPostbox:
    def __init__(self, board: Board) -> None:
        self._board = board

    def post(self, route: Relayed, source: str, data: Any, on_answer: Callable[[BaseException | None], None]) -> None:
        def answered(answer: asyncio.Future[Answer]) -> None:
            try:
                value_of(answer.result())
            except (Exception, asyncio.CancelledError) as refusal:
                on_answer(refusal)
            else:
                on_answer(None)

        target = source if route.target_workflow_id is None else checked_id(route.target_workflow_id)
        event = new_event(route.relay_topic, route.relay_event_type, data, None, None, self._board.clock.now_us())
        self._board.session.call(target, Deliver(structs.replace(event, source=source))).add_done_callback(answered)


def dependencies(board: Board) -> dict[type, object]:
    return {EventSender: _BoardPostbox(board)}
