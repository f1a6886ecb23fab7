"""What a finished run leaves behind."""

import asyncio
import gc
from pathlib import Path

import callboard
from callboard.actors.behaviours.core import Core

FLOWS = Path(__file__).parent.parent.parent / "bench" / "flows"


def test_a_completed_run_is_freed_without_the_cycle_collector():
    assert asyncio.run(runs_left_behind()) == 0


def cores():
    return sum(type(item) is Core for item in gc.get_objects())


async def runs_left_behind():
    async with callboard.memory(FLOWS) as board:
        gc.collect()
        gc.disable()
        try:
            before = cores()
            assert [await board.execute("steps", {"x": x}) for x in range(5)] == [3, 4, 5, 6, 7]
            return cores() - before
        finally:
            gc.enable()


def test_a_waiting_run_that_leaves_memory_is_freed_without_the_cycle_collector():
    async def cores_left():
        async with callboard.memory(FLOWS) as board:
            gc.collect()
            gc.disable()
            try:
                before = cores()
                for workflow in ("monitor", "waiter", "counter"):
                    await board.start(workflow)
                await board.list()
                return cores() - before
            finally:
                gc.enable()

    assert asyncio.run(cores_left()) == 0
