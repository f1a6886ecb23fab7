"""Stopping a run stops all that descend from it, however fast they multiply."""

import pytest
from support.rig import until

from callboard import activity
from callboard.activities.authoring.functions import declaration
from callboard.actors.behaviours.messages import Continue, Start
from callboard.actors.runtime.run import slot
from callboard.actors.runtime.run.family import family_after

TREE = "main: {loop: {in: [1, 2], execute_mode: parallel, do: {workflow: {ref: tree, mode: sync}}}}"
CODE = """
    @workflow
    async def tree(ctx):
        await ctx.wait([ctx.child(tree), ctx.child(tree)])

    @workflow
    async def above(ctx):
        await ctx.child(tree, id="tree")
"""


async def all_have_ended(rig):
    return not await rig.board.list(state="running") and not await rig.board.list(state="running")


async def has_grown(node):
    return node.node.counters.runs_started > 100


@pytest.mark.parametrize(
    ("kind", "order"), [("wfspec", "terminate"), ("wfspec", "cancel"), ("python", "terminate"), ("above", "terminate")]
)
async def test_a_workflow_that_starts_two_of_itself_is_stopped(rig, kind, order):
    functions = await rig.deploy("tree", TREE) if kind == "wfspec" else await rig.deploy_code(CODE)
    node = await rig.start_node(functions=functions)
    await (rig.board.start("above") if kind == "above" else rig.board.start("tree", id="tree"))
    await until(lambda: has_grown(node))

    await getattr(rig.board.run("tree"), order)()

    await until(lambda: all_have_ended(rig))
    assert {run.state for run in await rig.board.list(workflow="tree")} <= {"cancelled", "terminated"}


async def test_children_that_clean_up_and_those_that_are_detached_still_run(rig):
    await rig.deploy("chore", "input: {what: ''}\nmain: {activity: {type: note, input: {what: '{{ what }}'}}}")
    heir = "main: {tasks: [{wait_for: {event: {}}}, {workflow: {ref: chore, mode: sync, input: {what: inherit}}}]}"
    await rig.deploy("heir", heir)
    child = """
        functions: {tidy: {main: {workflow: {ref: chore, mode: sync, input: {what: tidy}}}}}
        main: {tasks: [{workflow: {ref: heir, mode: detached}}, {wait_for: {event: {}}}]}
    """
    await rig.deploy("child", child, "metadata: {on_cancel: tidy}")
    await rig.deploy("root", "main: {workflow: {ref: child, mode: sync}}")
    await rig.start_node()
    root = await rig.board.start("root")
    await until(lambda: rig.board.list(workflow="heir"))

    await root.terminate()
    await rig.board.run((await rig.board.list(workflow="heir"))[0].id).send("go")

    await until(lambda: rig.calls["tidy"] and rig.calls["inherit"])


async def test_a_child_whose_stored_record_names_no_parent_starts_children_again_after_a_retry(rig, monkeypatch):
    def without_descent(family, run_id, message, *rest):
        return family_after(family, run_id, Continue() if type(message) is Start else message, *rest)

    monkeypatch.setattr(slot, "family_after", without_descent)
    await rig.deploy("chore", "main: {activity: {type: note, input: {what: chore}}}")
    chore, wait = "{workflow: {ref: chore, mode: sync}}", "{wait_for: {event: {}}}"
    await rig.deploy("child", f"main: {{tasks: [{chore}, {wait}, {chore}]}}")
    fail_once = wait + ", {activity: {type: flaky, options: {retry_policy: {max_attempts: 1}}}}"
    await rig.deploy("root", f"main: {{tasks: [{{workflow: {{ref: child, mode: async}}}}, {fail_once}, {wait}]}}")

    @activity
    async def flaky():
        rig.calls["flaky"] += 1
        assert rig.calls["flaky"] > 1

    await rig.start_node(activities=rig.activities | {"flaky": declaration(flaky)})
    root = await rig.board.start("root")
    await until(lambda: rig.board.list(workflow="chore", state="completed"))
    await root.send("fail")
    await until(lambda: rig.board.list(workflow="child", state="cancelled"))

    await root.retry()
    await until(lambda: rig.board.list(workflow="child", state="running"))
    child = rig.board.run((await rig.board.list(workflow="child"))[0].id)
    await child.send("go")

    assert (await child.outcome()).failure is None
    assert rig.calls["chore"] == 2
