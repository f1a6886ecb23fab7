"""What runs leave behind in memory."""

import asyncio
import gc
import weakref
from contextlib import contextmanager
from pathlib import Path

import callboard
from callboard.actors.behaviours.core import Core

FLOWS = Path(__file__).parents[3] / "bench" / "flows"


def count(kind):
    return sum(issubclass(type(item), kind) for item in gc.get_objects())


@contextmanager
def leaving_no_run_to_the_cycle_collector():
    gc.collect()
    gc.disable()
    try:
        before = count(Core)
        yield
        assert count(Core) == before
    finally:
        gc.enable()


async def test_a_completed_run_is_freed_without_the_cycle_collector():
    async with callboard.memory(FLOWS) as board:
        with leaving_no_run_to_the_cycle_collector():
            assert [await board.execute("steps", {"x": x}) for x in range(5)] == [3, 4, 5, 6, 7]


async def test_a_waiting_run_that_leaves_memory_is_freed_without_the_cycle_collector():
    async with callboard.memory(FLOWS) as board:
        with leaving_no_run_to_the_cycle_collector():
            for workflow in ("monitor", "waiter", "counter"):
                await board.start(workflow)
            await board.list()


@callboard.workflow
async def doorman(ctx):
    closing_time = ctx.sleep(3600)
    while True:
        await ctx.wait([ctx.receive("guest"), ctx.receive("alarm"), closing_time], 1)


def test_a_python_run_that_races_in_a_loop_keeps_nothing_of_its_earlier_races(stage):
    def futures_after(guests):
        for _ in range(guests):
            run.send("guest")
        gc.collect()
        return count(callboard.Future)

    run = stage.start(doorman)

    assert futures_after(2) == futures_after(20)


def test_a_board_that_is_closed_while_runs_wait_is_freed():
    async def leave_a_run_waiting():
        async with callboard.memory(FLOWS) as board:
            await board.start("waiter")
            return weakref.ref(board.catalog)

    catalog = asyncio.run(leave_a_run_waiting())
    gc.collect()

    assert catalog() is None
