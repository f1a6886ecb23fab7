from unittest.mock import patch

import pytest
from support.determinism import Replayer, recording

import callboard
from callboard.actors.behaviours.code import context
from callboard.actors.behaviours.interpreter import children
from callboard.spec.limits import NESTING
from callboard.testing import AsyncStage

HEADER = "header: {schema_version: 2.0.0, workflow_name: page}\ninput: {left: 0}\n"
CHAINS = {
    "child.yaml": HEADER
    + """
main:
  skip_if: '{{ left == 0 }}'
  workflow: {ref: page, mode: detached, input: {left: '{{ left - 1 }}'}}
""",
    "entity.yaml": HEADER
    + """
main:
  skip_if: '{{ left == 0 }}'
  emit_event:
    target_workflow_id: 'page-{{ left }}'
    entity_workflow: {ref: page, mode: detached, input: {left: '{{ left - 1 }}'}}
""",
    "child.py": """
from callboard import workflow

@workflow
async def page(ctx, given):
    if given["left"]:
        ctx.child(page, {"left": given["left"] - 1}, detached=True)
""",
}


async def runs_of_a_chain(path, text, length):
    path.write_text(text)
    async with AsyncStage(path) as stage:
        await stage.board.start("page", {"left": length - 1})
        await stage.advance()
        return await stage.board.list(limit=1000)


@pytest.mark.parametrize("name", CHAINS)
async def test_a_chain_of_detached_successors_goes_past_the_limit_on_nesting(tmp_path, name):
    with recording(reload=True) as record:
        runs = await runs_of_a_chain(tmp_path / name, CHAINS[name], NESTING.value + 10)

    assert [run.state for run in runs] == ["completed"] * (NESTING.value + 10)
    assert max(len(run.id) for run in runs) < 60
    assert record.faults == []


async def test_a_chain_that_was_recorded_as_nesting_replays_with_the_same_effects(tmp_path):
    def as_in_format_1(callers, world):
        return callers

    with Replayer() as replayer:
        for name, text in CHAINS.items():
            with (
                patch.object(children, "callers_above_detached", as_in_format_1),
                patch.object(context, "callers_above_detached", as_in_format_1),
                recording() as record,
            ):
                assert len(await runs_of_a_chain(tmp_path / name, text, 4)) == 4

            assert replayer.differences(record) == []


async def test_attached_children_below_a_detached_one_still_meet_the_limit():
    @callboard.workflow
    async def nest(ctx, depth: int):
        try:
            return await ctx.child(nest, depth + 1, detached=depth == 5)
        except callboard.WorkflowError as error:
            return [depth, error.error_type]

    async with callboard.memory(nest) as board:
        assert await board.execute(nest, 0) == [5 + NESTING.value, "RecursionError"]


async def test_a_detached_child_that_cannot_start_is_a_warning_in_its_starters_history():
    @callboard.workflow
    async def starter(ctx):
        ctx.child(callboard.workflow.named("missing"), detached=True)

    async with callboard.memory(starter) as board:
        await board.execute(starter, id="a")

        assert "the detached child missing could not start" in repr([item async for item in board.run("a").history()])
