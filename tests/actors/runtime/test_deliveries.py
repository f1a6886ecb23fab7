"""Events for a run that is only about to be started."""

import asyncio

import callboard
from callboard import workflow


@workflow
async def collector(ctx) -> list:
    seen = []
    while (number := (await ctx.receive("number")).data) is not None:
        seen.append(number)
    return seen


async def outcomes_and_seen(start_at, pauses):
    async with callboard.memory(collector) as board:
        calls, run = [], board.run("late")
        for number in range(6):
            if number == start_at:
                start = asyncio.create_task(board.start(collector, id="late"))
            calls.append(asyncio.create_task(run.send("number", number)))
            for _ in range(pauses):
                await asyncio.sleep(0)
        if start_at == 6:
            start = asyncio.create_task(board.start(collector, id="late"))
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        await start
        await run.send("number", None)
        return outcomes, await run.result()


def test_accepted_events_keep_their_order_wherever_the_start_falls():
    for start_at in range(6):
        for pauses in (0, 1, 3, 8):
            outcomes, seen = asyncio.run(outcomes_and_seen(start_at, pauses))
            assert all(outcome is None or outcome.error_detail["code"] == 404 for outcome in outcomes)
            assert seen == [number for number, outcome in enumerate(outcomes) if outcome is None]
            assert set(range(start_at, 6)) <= set(seen)


def test_events_just_ahead_of_the_start_all_arrive():
    assert asyncio.run(outcomes_and_seen(6, 0)) == ([None] * 6, list(range(6)))


def test_an_event_does_not_slip_in_behind_a_request_that_is_still_open():
    async def scenario():
        async with callboard.memory(collector) as board:
            run = board.run("late")
            early = asyncio.create_task(run.send("number", 0))
            start = asyncio.create_task(board.start(collector, id="late"))
            asking = asyncio.create_task(run.request("number", 1))
            [outcome, _] = await asyncio.gather(early, start, return_exceptions=True)
            asking.cancel()
            await run.send("number", None)
            return outcome.error_detail["code"], await run.result()

    assert asyncio.run(scenario()) == (404, [1])
