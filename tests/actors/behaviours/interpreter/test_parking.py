"""A run that the engine cannot step is parked: it is visible, keeps its mail, and can be resumed or terminated."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest
from support.scenarios import BEGUN, FINISHED, read, skip_to, write_files

import callboard
from callboard.actors.behaviours.world import Fault
from callboard.actors.runtime.catalog.catalog import Catalog

RELAY = "main: {tasks: [!await first, !work a, !await second, !timed second, !await third, !timed third]}"


def broken():
    """While this holds, a step that calls an activity faults."""
    return patch.object(Catalog, "terms", side_effect=Fault("the engine slipped"))


@asynccontextmanager
async def staged(text, folder):
    BEGUN.clear()
    FINISHED.clear()
    async with callboard.memory(*write_files(read(text), folder), skip_time=True) as board:
        yield board


async def pause(board, seconds):
    await skip_to(board, board.clock.now_us() + seconds * 10**6)


async def kinds(run):
    return [item.kind async for item in run.history()]


async def test_a_parked_run_keeps_its_mail_and_takes_it_in_order_when_resumed(tmp_path):
    async with staged(RELAY.replace("!timed", "!note"), tmp_path) as board:
        run = await board.start("scene")
        with broken():
            for event_type in ("first", "third", "second"):
                await run.send(event_type)
            with pytest.raises(callboard.Refused, match="parked again: the engine slipped"):
                await run.retry()
        status = await run.status()
        assert (status.state, status.reason, status.kept_event_count) == ("parked", "the engine slipped", 3)
        assert [found.id for found in await board.list(state="parked")] == [run.id]

        await run.retry()

        assert await run.result() == ["second", "third"]
        assert FINISHED == ["a"]


async def test_a_run_that_is_parked_at_its_start_is_listed_under_its_workflow(tmp_path):
    async with staged("main: !work a", tmp_path) as board:
        with broken():
            run = await board.start("scene")
        assert [(found.id, found.state) for found in await board.list(workflow="scene")] == [(run.id, "parked")]

        await run.retry()

        assert await run.result() == []


async def test_timers_and_mail_keep_their_order_while_a_run_is_parked(tmp_path):
    text = """
    main:
      props: {execute_mode: parallel}
      tasks:
        - tasks: [!await first, !work a]
        - {wait_for: {event: {event_type: soon}, timeout_sec: 10}, output: {set: [{soon: '{{ bool(_) }}'}]}}
        - {wait_for: {event: {event_type: late}, timeout_sec: 10}, output: {set: [{late: '{{ bool(_) }}'}]}}
    output: '{{ [soon, late] }}'
    """
    async with staged(text, tmp_path) as board:
        run = await board.start("scene")
        with broken():
            await run.send("first")
        for event_type in ("soon", "late"):
            await pause(board, 6)
            await run.send(event_type)

        await run.retry()

        assert await run.result() == [True, False]


async def test_a_cancel_waits_until_the_parked_run_is_resumed(tmp_path):
    async with staged(RELAY, tmp_path) as board:
        run = await board.start("scene")
        with broken():
            await run.send("first")
        await run.cancel()
        assert (await run.status()).state == "parked"

        await run.retry()

        assert (await run.status()).state == "cancelled"


async def test_terminating_a_parked_run_makes_dead_letters_of_its_mail_and_answers_its_requests(tmp_path):
    async with staged(RELAY, tmp_path) as board:
        run = await board.start("scene")
        with broken():
            await run.send("first")
            asking = asyncio.ensure_future(run.request("second"))
            await asyncio.sleep(0)
            await run.terminate("given up")

        with pytest.raises(callboard.WorkflowError, match="given up"):
            await run.result()
        with pytest.raises(callboard.WorkflowError) as refusal:
            await asking
        assert refusal.value.error_detail == {"code": 500}
        assert [letter.event["event_type"] async for letter in board.dead_letters] == ["first", "second"]
        assert (await kinds(run))[-1] == "ended"


async def test_a_parent_hears_when_a_child_that_was_parked_at_its_start_is_terminated(tmp_path):
    text = "main: {workflow: {mode: sync, contents: [{header: !header c, main: !work a}]}}"
    async with staged(text, tmp_path) as board:
        with broken():
            parent = await board.start("scene")
            await pause(board, 1)
        [child] = await board.list(state="parked")
        assert repr(child.id) in (await parent.status()).waiting[0].waits_for

        await board.run(child.id).terminate("given up")

        with pytest.raises(callboard.WorkflowError, match="given up"):
            await parent.result()
        assert (await kinds(board.run(child.id)))[-1] == "ended"


async def test_a_parked_child_goes_on_for_a_parent_that_has_failed_and_been_retried_meanwhile(tmp_path):
    text = """
    main:
      props: {execute_mode: parallel}
      tasks:
        - workflow: {mode: sync, contents: [{header: !header c, main: {tasks: [!work a, !sleep 9, !work b]}}]}
        - tasks: [!sleep 2, !down c]
    """
    async with staged(text, tmp_path) as board:
        with broken():
            parent = await board.start("scene")
            await pause(board, 1)
        await pause(board, 2)
        await parent.retry()
        [child] = await board.list(state="parked")

        await board.run(child.id).retry()

        assert await parent.result() == []
        assert sorted(FINISHED) == ["a", "b", "c"]


async def test_a_retry_that_faults_parks_the_run_and_loses_nothing(tmp_path):
    async with staged("main: {tasks: [!work a, !down b]}", tmp_path) as board:
        run = await board.start("scene")
        await pause(board, 1)
        with broken(), pytest.raises(callboard.Refused, match="the engine slipped"):
            await run.retry()

        await run.retry()

        assert await run.result() == []
        assert FINISHED == ["a", "b"]
