"""Where the engine takes a quicker way for the common case, the result is that of the plain way."""

import asyncio
import gc
import random
from datetime import date

import pytest
from msgspec import msgpack

import callboard
from callboard.actors.behaviours.code.script import Script
from callboard.actors.behaviours.messages import Event
from callboard.spec.values import codec
from callboard.spec.values.encoded_lists import LARGE_BYTES, decode_into
from callboard.spec.values.moments import as_datetime


def test_an_events_timestamp_is_what_isoformat_gives():
    dice = random.Random(3)
    times = [0, 1, 10**6, 1_900_000_000 * 10**6, *(dice.randrange(4 * 10**15) for _ in range(500))]

    for time_us in times:
        event = Event("t", None, codec.NULL, codec.EMPTY_MAPPING, "id", None, time_us)
        assert event.as_mapping()["timestamp"] == as_datetime(time_us).isoformat()


@pytest.mark.parametrize("scalar", [2**64, -(2**63) - 1, "\ud800", "é", 2**64 - 1, b"\xff", 1.5, None])
def test_a_flat_value_survives_encoding_whatever_its_scalars(scalar):
    for value in (scalar, {"a": 1, "b": scalar}, {scalar: 1}):
        assert codec.decode(codec.to_payload(value)) == value


def test_a_flat_value_of_ordinary_scalars_is_plain_messagepack():
    assert codec.to_payload({"é": "é", "n": 7}) == msgpack.encode({"é": "é", "n": 7})


@pytest.mark.parametrize("timeout_sec", [0.01, 0.3])
async def test_an_attempt_that_hangs_among_quick_ones_meets_its_limit(timeout_sec):
    @callboard.activity
    async def answer(hangs: bool) -> str:
        if hangs:
            await asyncio.Event().wait()
        return "answered"

    @callboard.workflow
    async def ask(ctx, hangs: bool) -> str:
        limit_sec = timeout_sec if hangs else 30
        return await ctx.call(answer.options(retry=callboard.Retry(max_attempts=1), timeout=limit_sec), hangs)

    async with callboard.memory(ask, answer) as board, asyncio.timeout(30):
        calls = (board.execute("ask", hangs) for hangs in (False, True, False))
        first, hung, last = await asyncio.gather(*calls, return_exceptions=True)

    assert (first, hung.error_type, last) == ("answered", "TimeoutError", "answered")


async def test_a_step_listener_that_fails_costs_a_step_none_of_its_effects(rig, caplog):
    await rig.deploy("flow", "output: done\nmain: {activity: {type: charge, input: {what: x}}}")
    node = await rig.start_node()
    node.node.step_listeners.append(lambda taken: 1 / 0)

    assert await rig.board.execute("flow") == "done"
    assert "a listener for steps failed" in caplog.text


@pytest.mark.parametrize("other_key", ["text", 7])
def test_a_large_input_that_is_decoded_in_portions_is_the_same_value(other_key):
    rows = [{"n": number, "day": date(2031, 1, 1), "pair": (number, b"x")} for number in range(12_001)]
    value = {"rows": rows, "long": "x" * LARGE_BYTES, other_key: {"rows": rows[:5]}, "last": []}
    decoded = {}

    pauses = list(decode_into(decoded, codec.to_payload(value)))

    assert list(decoded.items()) == list(value.items())
    assert len(pauses) == (3 if other_key == "text" else 0)


async def test_a_python_run_that_has_returned_is_freed_without_the_cycle_collector():
    @callboard.workflow
    async def double(ctx, number: int) -> int:
        return 2 * number

    gc.collect()
    gc.disable()
    try:
        known = {id(thing) for thing in gc.get_objects() if type(thing) is Script}
        async with callboard.memory(double) as board:
            assert await board.execute("double", 21) == 42
            assert [thing for thing in gc.get_objects() if type(thing) is Script and id(thing) not in known] == []
    finally:
        gc.enable()
