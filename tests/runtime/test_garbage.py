"""What a finished run leaves behind."""

import asyncio
import gc
from pathlib import Path

import callboard
from callboard.actors.behaviours.core import Core

FLOWS = Path(__file__).parent.parent.parent / "bench" / "flows"


def test_a_completed_run_is_freed_without_the_cycle_collector():
    assert asyncio.run(runs_left_behind()) == 0


async def runs_left_behind():
    def cores():
        return sum(type(item) is Core for item in gc.get_objects())

    async with callboard.memory(FLOWS) as board:
        gc.collect()
        gc.disable()
        try:
            before = cores()
            assert [await board.execute("steps", {"x": x}) for x in range(5)] == [3, 4, 5, 6, 7]
            return cores() - before
        finally:
            gc.enable()
