"""Which workflows an event could bear on."""

import json

import pytest

from callboard.spec.languages import compile_document
from callboard.spec.program.listening import depends_on_events, uses_context_only_for

SLEEP = {"wait_for": {"timeout_sec": 1}}
WAIT = {"wait_for": {"event": {}, "timeout_sec": 0}}
PLACES = {
    "main": lambda task: {"main": task},
    "a loop": lambda task: {"main": {"loop": {"in": [1], "do": {"tasks": [SLEEP, task]}}}},
    "a handler": lambda task: {"main": SLEEP | {"on_error": {"catch": True, "do": task}}},
}


def depends(parts):
    text = json.dumps({"header": {"schema_version": "2.0.0", "workflow_name": "flow"}} | parts)
    (program,) = compile_document([text], "flow.yaml").programs.values()
    return depends_on_events(program)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (SLEEP, False),
        ({"activity": {"type": "builtin.now"}}, False),
        (WAIT, True),
        ({"state_machine": {"initial_state": "a", "states": [{"name": "a"}]}}, True),
        ({"emit_event": {"target_workflow_id": "other"}}, True),
        ({"workflow": {"ref": "other", "mode": "sync"}}, True),
    ],
)
def test_a_document_depends_on_events_if_any_of_its_tasks_does(place, task, expected):
    assert depends(PLACES[place](task)) is expected


async def sleeps(ctx, delays):
    await ctx.sleep(len(delays))


async def sleeps_in_a_comprehension(ctx, delays):
    return [await ctx.sleep(delay) for delay in delays]


async def receives(ctx):
    await ctx.sleep(1)
    await ctx.receive()


async def receives_in_an_inner_function(ctx):
    async def inner():
        await ctx.receive()

    await inner()


async def passes_it_on(ctx, helper):
    await helper(ctx)


async def renames_it(ctx):
    other = ctx
    await other.receive()


async def wraps_another(*arguments):
    await receives(*arguments)


@pytest.mark.parametrize("function", [sleeps, sleeps_in_a_comprehension])
def test_a_function_that_only_sleeps_is_known_to(function):
    assert uses_context_only_for(function.__code__, frozenset({"sleep"}))


@pytest.mark.parametrize("function", [receives, receives_in_an_inner_function, passes_it_on, renames_it, wraps_another])
def test_a_function_that_might_do_more_is_not_taken_for_one(function):
    assert not uses_context_only_for(function.__code__, frozenset({"sleep"}))
