"""Notices that, under `run --skip-time`, schedules fire on and on while the run waits for something else.

A scheduled run may yet send what is waited for, so this cannot be known, only judged after many fires.
"""

from callboard.actors.behaviours.schedules.orders import OWNER
from callboard.client.board import Board
from callboard.client.listing import RunFilter

IDLE_FIRES = 1000


class LivelockDetector:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._fires: dict[str, int] = {}
        self._serials: dict[str, int] | None = None

    async def is_livelocked(self) -> bool:
        """Whether every schedule has fired, and one very often, while the other runs stood still with no timer."""
        board = self._board
        fires = {found.schedule_id: found.fire_count for found in await board.schedules.list() if found.next_fire_times}
        if not fires:
            return False
        earlier = self._serials
        progress = [count - self._fires.get(schedule_id, 0) for schedule_id, count in fires.items()]
        if earlier is not None and (0 in progress or max(progress) < IDLE_FIRES):
            return False
        rows, _ = await board.listing.rows(RunFilter(is_live=True))
        serials = {row.id: row.serial for row in rows if f":{OWNER}:schedule-" not in row.id}
        self._fires, self._serials = fires, serials
        if earlier is None:
            return False
        for run_id in earlier.keys() & serials.keys():
            waits = (await board.run(run_id).status()).waiting
            if earlier[run_id] != serials[run_id] or any(wait.until is not None for wait in waits):
                return False
        return True
