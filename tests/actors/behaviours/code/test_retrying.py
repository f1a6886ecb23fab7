"""`retry` of a Python run that has failed."""

import logging

import pytest

from callboard import ActivityError, Context, Refused, WorkflowError, activity, workflow
from callboard.actors.behaviours.code.script import Script
from callboard.testing import AsyncStage

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

DOWN = ConnectionError("down")


@activity
def charge(cents: int) -> str: ...


@activity
def ship(line: int) -> str: ...


@activity
def refund() -> str: ...


@workflow
async def order(ctx: Context) -> list:
    ticket, began = str(ctx.uuid()), ctx.now()
    paid = await ctx.call(charge, (await ctx.receive("pay", int)).data)
    await ctx.emit("ticket", ticket)
    await ctx.sleep(10)
    shipped = await ctx.call(ship, 1)
    same = (await ctx.receive("ticket")).data == ticket and await ctx.receive(timeout=0) is None
    return [paid, shipped, same, (ctx.now() - began).seconds]


async def failed(run):
    with pytest.raises(WorkflowError) as error:
        await run.result()
    return error.value.error_type


async def test_the_call_that_failed_is_made_again_and_nothing_that_finished(scene):
    charges, ships = scene.mock(charge, "paid"), scene.mock(ship, DOWN, DOWN, "sent")
    run = await scene.start(order)
    await run.send("pay", 5)
    for _ in range(2):
        assert await failed(run) == "ConnectionError"
        await scene.advance(100)
        await run.retry()

    assert await run.output == ["paid", "sent", True, 210]
    assert (len(charges.calls), len(ships.calls)) == (1, 3)


async def test_an_event_that_ended_the_run_by_not_fitting_is_set_aside(scene):
    scene.mock(charge, "paid"), scene.mock(ship, "sent")
    run = await scene.start(order)
    await run.send("pay", "five")
    assert await failed(run) == "ValidationError"

    await run.retry()
    await run.send("pay", 5)

    assert (await run.result())[:3] == ["paid", "sent", True]
    assert [letter.event["data"] for letter in await scene.dead_letters()] == ["five"]


@workflow
async def lines(ctx: Context) -> list:
    async def one(line):
        await ctx.sleep(line)
        return await ctx.call(ship, line)

    return await ctx.wait([ctx.spawn(one(line)) for line in (1, 2, 60)])


async def test_branches_go_on_from_where_each_was(scene):
    ships = scene.mock(ship, "a", DOWN, "b", "c")
    began, run = scene.now, await scene.start(lines)
    assert await failed(run) == "ConnectionError"

    await run.retry()

    assert await run.result() == ["a", "b", "c"]
    assert [call["line"] for call in ships.calls] == [1, 2, 2, 60]
    assert (scene.now - began).seconds == 60


@workflow
async def family(ctx: Context) -> list:
    return await ctx.wait([ctx.child(lines), ctx.child(order, id="sibling")])


async def test_the_child_that_failed_and_the_one_that_was_cancelled_both_go_on(scene):
    charges, ships = scene.mock(charge, "paid"), scene.mock(ship, "a", DOWN, "sent")
    run = await scene.start(family)
    await scene.run("sibling").send("pay", 5)
    assert await failed(run) == "ConnectionError"
    assert (await scene.run("sibling").status()).state == "cancelled"

    await run.retry()

    assert await run.result() == [["a", "sent", "sent"], ["paid", "sent", True, 10]]
    assert (len(charges.calls), len(ships.calls)) == (1, 5)


@workflow
async def wrapping(ctx: Context) -> str:
    await ctx.call(charge, 1).outcome()
    await ctx.call(refund)
    try:
        return await ctx.call(ship, 1)
    except ActivityError as error:
        problem = str(error)
    raise RuntimeError(problem)


async def test_a_failure_that_the_code_gave_up_on_is_made_again_but_not_one_that_it_got_past(scene):
    charges, _ = scene.mock(charge, DOWN), scene.mock(refund, "ok")
    scene.mock(ship, DOWN, "sent")
    run = await scene.start(wrapping)
    assert await failed(run) == "RuntimeError"

    await run.retry()

    assert await run.output == "sent"
    assert len(charges.calls) == 1


@workflow(timeout=30)
async def hurried(ctx: Context) -> str:
    await ctx.call(charge, 1)
    return (await ctx.receive("go")).data


async def test_a_run_that_ran_out_of_time_gets_it_again(scene):
    charges = scene.mock(charge, "paid")
    run = await scene.start(hurried)
    assert await failed(run) == "WorkflowTimeoutError"

    await run.retry()
    await scene.advance(29)
    await run.send("go", "at last")

    assert await run.output == "at last"
    assert len(charges.calls) == 1


def invoice(parts, cents=5):
    @workflow
    async def invoice(ctx: Context) -> list:
        logging.getLogger("shop").warning("charging")
        paid = await ctx.call(charge, cents)
        share = 10 / parts
        await ctx.receive("go")
        return [paid, share]

    return invoice


async def restart_with(scene, code):
    await scene.deploy(code)
    await scene.crash_and_restart()


async def test_a_run_that_failed_on_a_bug_goes_on_with_the_mended_code_and_logs_nothing_twice(caplog):
    async with AsyncStage() as scene:
        charges = scene.mock(charge, "paid")
        run = await scene.start(invoice(0))
        await run.retry()
        assert await failed(run) == "ZeroDivisionError"

        await restart_with(scene, invoice(2))
        assert await failed(run) == "ZeroDivisionError"
        await run.retry()
        await scene.crash_and_restart()
        await run.send("go")

        assert await run.output == ["paid", 5]
        assert len(charges.calls) == 1
        assert [record.message for record in caplog.records if record.name == "shop"] == ["charging"]


async def test_code_that_would_repeat_a_finished_call_with_other_data_parks_the_run():
    async with AsyncStage() as scene:
        charges = scene.mock(charge, "paid")
        run = await scene.start(invoice(0))
        await scene.board.list()  # This has it filed, as it would be a moment after its end.
        await restart_with(scene, invoice(2, cents=6))

        with pytest.raises(Refused, match="command 1 in its history calls activity 'charge'"):
            await run.retry()
        assert len(charges.calls) == 1

        await restart_with(scene, invoice(2))
        await run.send("go")
        assert await run.output == ["paid", 5]


async def test_a_failure_just_before_a_crash_stands_under_code_that_does_not_fit_its_history():
    async with AsyncStage() as scene:
        scene.mock(charge, "paid")
        run = await scene.start(invoice(0))
        for _ in range(2):
            await restart_with(scene, invoice(2, cents=6))
            assert await failed(run) == "ZeroDivisionError"
            assert [row.state for row in await scene.board.list()] == ["failed"]

        with pytest.raises(Refused, match="failed just before a crash"):
            await run.retry()


async def test_a_result_just_before_a_crash_stands_under_code_that_does_not_fit_its_history():
    async with AsyncStage() as scene:
        scene.mock(charge, "paid")
        run = await scene.start(invoice(2))
        await run.send("go")
        await restart_with(scene, invoice(2, cents=6))

        assert await run.result() == ["paid", 5]


async def test_a_failure_that_was_retried_is_no_longer_the_end_of_a_run_that_cannot_be_replayed():
    async with AsyncStage() as scene:
        scene.mock(charge, DOWN, "paid")
        run = await scene.start(invoice(2))
        await run.retry()
        await restart_with(scene, invoice(2, cents=6))
        assert (await scene.board.run(run.id).status()).state == "parked"

        await restart_with(scene, invoice(2))
        await run.send("go")
        assert await run.output == ["paid", 5]


async def test_a_run_that_was_given_too_much_says_why_it_cannot_be_retried(monkeypatch):
    monkeypatch.setattr(Script, "transcript_bytes", 1000)
    async with AsyncStage() as scene:
        scene.mock(charge, "x" * 1000)
        run = await scene.start(invoice(0))
        with pytest.raises(Refused, match="had been given over 16 MB"):
            await run.retry()
