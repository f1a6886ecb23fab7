"""A family of runs that cannot end by itself: it must show why, and be stopped whole when it is terminated."""

import asyncio
from contextlib import suppress

import pytest

from callboard import Refused, WorkflowError

ROOT = "kin"
WORKFLOWS = ("kin", "stray")


async def start_and_terminate(board, dice):
    has_stray = dice.random() < 0.5
    root = await board.start("kin", {"depth": 2, "has_stray": has_stray}, id=ROOT)
    if has_stray:
        await _see_why_it_is_stuck(board, root)
    await asyncio.sleep(dice.choice((0, 0, 0.01, 1)))
    await root.terminate()


async def _see_why_it_is_stuck(board, root):
    while not (parked := (await root.status()).parked_children):
        if (await root.status()).state == "parked":
            return  # It has been taken for poison.
        await asyncio.sleep(0.5)
    child = board.run(next(iter(parked)))
    assert (await child.status()).reason
    with pytest.raises(WorkflowError):
        await child.result()


async def end_what_is_left(board, runs):
    """A parked run keeps its parent's cancel, and a restored store may be from before the root was terminated."""
    for run in runs:
        if run.workflow in WORKFLOWS and (run.state == "parked" or (run.id == ROOT and run.state == "running")):
            assert run.state == "running" or (await board.run(run.id).status()).reason
            with suppress(Refused):
                await board.run(run.id).terminate()
