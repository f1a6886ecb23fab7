"""`callboard.connect_sync`. Most tests wrap a board in memory, whose engine then runs on the client's thread."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import pytest
from support.waiting import wait_until

import callboard
from callboard import Refused, SyncBoard, Unavailable, WorkflowError, workflow
from callboard.host.loop_thread import LoopThread


@dataclass
class Total:
    value: int

    async def save(self): ...


@workflow
async def adder(ctx, count: int) -> Total:
    numbers = []
    ctx.on_query("numbers", lambda: numbers)
    while len(numbers) < count:
        numbers.append((await ctx.receive("add", int)).data)
    return Total(sum(numbers))


@pytest.fixture
def board():
    thread = LoopThread(callboard.memory(adder))
    with SyncBoard(thread.board, thread) as board:
        yield board


def test_threads_share_a_board_and_each_keeps_its_order(board):
    run = board.start(adder, 160)

    def send(sender):
        for index in range(20):
            run.send("add", 100 * sender + index)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(8)))

    numbers = run.query("numbers")
    assert run.result() == Total(sum(numbers))
    assert sorted(numbers, key=lambda number: number // 100) == [100 * a + b for a in range(8) for b in range(20)]


def test_groups_of_calls_and_iterators_block_too(board):
    board.state.set("shop", "open", True)
    board.emit("nobody", "listens")
    board.execute(adder, 0, id="done")

    assert board.state.get("shop", "open") is True
    assert [letter.event["topic"] for letter in board.dead_letters] == ["nobody"]
    assert next(board.run("done").history()).kind == "started"
    assert [run.id for run in board.listing.page(callboard.RunFilter()).runs] == ["done"]


def test_a_setting_reaches_the_board_behind(board):
    board.namespace = "other"

    with pytest.raises(Refused, match="other"):
        board.execute(adder, 0)


def test_errors_are_those_of_the_async_calls(board):
    run = board.start(adder, 1, id="one")

    with pytest.raises(callboard.AlreadyStarted):
        board.start(adder, 1, id="one")
    with pytest.raises(TimeoutError):
        run.result(timeout=0)
    run.terminate()
    with pytest.raises(WorkflowError, match="terminated"):
        run.result()


def test_closing_ends_the_calls_that_wait_and_refuses_later_ones(board):
    run = board.start(adder, 1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.result)
        wait_until(lambda: board._thread._calls)
        board.close()

        assert isinstance(waiting.exception(), Unavailable)
    with pytest.raises(Unavailable, match="closed"):
        run.status()


async def test_a_call_from_async_code_is_refused(board):
    with pytest.raises(Refused, match=r"async with callboard\.connect"):
        board.list()


def test_a_call_after_a_fork_is_refused(board, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(Refused, match="in each process"):
            board.list()


def test_without_a_server_it_fails_at_once_and_leaves_no_thread(tmp_path):
    with pytest.raises(Unavailable, match="no server is running"):
        callboard.connect_sync(data=tmp_path)

    assert "callboard-client" not in {thread.name for thread in threading.enumerate()}


def test_an_iterator_gives_what_is_there_without_waiting_for_more_and_passes_an_error_on(board):
    run = board.start(adder, 301)
    for number in range(300):
        run.send("add", number)
    events = (item.event["data"] for item in run.history(follow=True) if item.event)

    assert list(islice(events, 300)) == list(range(300))
    run.send("add", -1)
    assert list(events) == [-1]
    with pytest.raises(callboard.NoSuchRun):
        list(board.run("absent").history())


def test_an_iterator_that_is_dropped_stops_reading(board):
    async def readers():
        return [task for task in asyncio.all_tasks() if "_in_batches" in task.get_coro().__qualname__]

    items = board.start(adder, 1).history(follow=True)
    next(items)
    assert board._thread.wait(readers)

    del items

    wait_until(lambda: not board._thread.wait(readers))
