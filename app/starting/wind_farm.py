"""Plays the turbines of the demo, and tells what their workflows make of the readings.

It is an ordinary client. All that it tells is read back from the board, so it also goes on rightly after a kill.
"""

import asyncio
import json
import random
from collections.abc import Callable
from itertools import count
from pathlib import Path

from callboard.client.board import Board
from callboard.spec.errors import CallboardError

FLOWS = Path(__file__).parent / "flows"
_TOPIC = "turbines"
_TURBINES = range(1, 13)
_ROUND_SEC = 1.0
_REPLY_SEC = 5.0
_ROUNDS_BETWEEN_FAULTS = 20
_ROUNDS_BETWEEN_REPORTS = 10


class WindFarm:
    def __init__(self, board: Board, tell: Callable[[str, str], None]) -> None:
        self._board = board
        self._tell = tell
        self._alarms: set[str] = set()
        self._questions: set[str] = set()

    async def run(self) -> None:
        """One turbine at a time runs hot, and the next some time after that one has been repaired."""
        calm_rounds = _ROUNDS_BETWEEN_FAULTS
        await self._send_readings(None)
        self._tell("readings", f"{len(_TURBINES)} wind turbines each send a temperature every second")
        for number in count():
            await self._watch_alarms()
            await self._watch_inbox()
            if number % _ROUNDS_BETWEEN_REPORTS == 1:
                await self._ask_for_a_report(min(self._alarms, default=f"turbine:{random.choice(_TURBINES)}"))
            calm_rounds = 0 if self._alarms else calm_rounds + 1
            await self._send_readings(random.choice(_TURBINES) if calm_rounds > _ROUNDS_BETWEEN_FAULTS else None)
            await asyncio.sleep(_ROUND_SEC)

    async def _send_readings(self, failing: int | None) -> None:
        def reading(turbine: int) -> dict[str, float]:
            return {"turbine": turbine, "celsius": round(random.uniform(55, 70) + 40 * (turbine == failing), 1)}

        await asyncio.gather(*(self._board.emit(_TOPIC, "reading", reading(turbine)) for turbine in _TURBINES))

    async def _watch_alarms(self) -> None:
        alarms = {run.id for run in await self._board.list(workflow="turbine", in_state="overheated")}
        for run_id in sorted(alarms - self._alarms):
            self._tell("alarm", f"{run_id} has overheated, and needs a repair")
        for run_id in sorted(self._alarms - alarms):
            self._tell("cleared", f"{run_id} is no longer in alarm")
        self._alarms = alarms

    async def _watch_inbox(self) -> None:
        questions = (await self._board.inbox.page()).questions
        for question in questions:
            if question.id not in self._questions:
                self._tell("approval", f'"{question.title}" waits for you in the inbox, from {question.run_id}')
        self._questions = {question.id for question in questions}

    async def _ask_for_a_report(self, run_id: str) -> None:
        try:
            answer = json.dumps(await self._board.run(run_id).request("report", topic=_TOPIC, timeout=_REPLY_SEC))
        except (CallboardError, TimeoutError) as error:  # The user is free to pause or end any run.
            answer = f"nothing: {str(error) or 'no reply came in time'}"
        self._tell("request", f"{run_id} answers {answer}")
