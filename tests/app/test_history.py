"""What a history says of long steps, children, rules and events."""

import pytest
from msgspec import structs
from support.waiting import eventually

import callboard
from callboard import Context
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.settings import Pace
from callboard.host.hosting import IN_MEMORY, hosting
from callboard.sources.files import Sources
from callboard.spec.program.callers import CALLER, Caller
from callboard.testing import AsyncStage, Stage

LOOP = """
main:
  tasks:
    - task_name: count
      loop: {in: '{{ range(300) }}', do: {task_name: each, tasks: [{set: [{n: 1}]}]}}
    - {task_name: linger, wait_for: {event: {event_type: go}}}
"""
DOOR = """
main:
  state_machine:
    initial_state: shut
    states: [{name: shut}, {name: ajar}]
    transitions: [{from_state: shut, to_state: ajar, trigger: {event_type: push}}]
"""


@callboard.workflow
async def chatter(ctx: Context) -> None:
    await ctx.sleep(1)
    for _ in range(300):
        await ctx.emit("note")
    await ctx.receive("go")


def unfinished(history):
    names = []
    for item in history:
        if item.kind == "task_started":
            names.append(item.name)
        elif item.kind in ("task_completed", "task_failed") and item.name in names:
            names.remove(item.name)
    return names


def test_a_step_that_omits_tasks_still_ends_those_that_it_has_shown_to_start(cli):
    with Stage(cli.folder / cli.workflow(LOOP), chatter) as stage:
        looping, chatting = stage.start("flow"), stage.start(chatter)
        stage.advance(1)

        assert (unfinished(looping.history()), unfinished(chatting.history())) == (["tasks"], [])
        for run in (looping, chatting):
            kinds = [item.kind for item in run.history()]
            assert (kinds.count("tasks_omitted"), len(kinds) < 120) == (1, True)


async def test_a_task_names_the_child_that_it_starts_and_fails_with_and_the_document_of_an_inline_one(cli):
    child = cli.workflow("main: {task_name: snap, raise: {message: broken}}", "child")
    calls = [f"{{workflow: {{ref: child, mode: {mode}}}, on_error: {{catch: true}}}}" for mode in ("sync", "inline")]
    async with AsyncStage(
        cli.folder / child, cli.folder / cli.workflow(f"main: {{tasks: [{', '.join(calls)}]}}")
    ) as stage:
        history = await (await stage.start("flow")).history()

        started, failed = [item for item in history if item.child]
        assert (started.kind, failed.kind, started.child) == ("task_started", "task_failed", failed.child)
        assert (await stage.run(failed.child).status()).workflow == "child"
        [digest] = [found.digest for found in stage.board.definitions.known if found.name == "child"]
        assert [(item.name, item.document) for item in history if item.document] == [("snap", digest)]


@pytest.mark.parametrize(
    ("event_type", "topic", "fate"),
    [("push", "default", "taken"), ("pull", "default", "dropped"), ("push", "x", "kept")],
)
async def test_a_receipt_says_what_the_run_has_done_with_an_event(cli, event_type, topic, fate):
    async with callboard.memory(cli.folder / cli.workflow(DOOR)) as board:
        run = await board.start("flow")

        assert (await run.send_with_receipt(event_type, topic=topic)).fate == fate
        await run.pause()
        assert (await run.send_with_receipt(event_type, topic=topic)).fate == "kept"


async def test_an_expired_runs_history_is_hidden_from_the_namespace_that_takes_its_id_at_once(cli):
    settings = structs.replace(IN_MEMORY, partitions=1, pace=Pace(interval_sec=3600, isolation_sec=0))
    async with hosting(Sources(), Clock(), settings) as hosted:
        board, [driver] = hosted.board, hosted.node.drivers.values()
        for namespace in ("depot", "shop"):
            await board.deploy(cli.folder / cli.workflow(DOOR), namespace=namespace)
        await (await board.start("/depot/flow", {"owner": "depot"}, id="same")).terminate()
        # Expired by hand, since the checkpoint that follows a real expiry would race with the new start.
        driver.partition.runs_expired((await board.listing.rows(callboard.RunFilter()))[0])
        hosted.node.wakeup.set()
        await eventually(lambda: not driver.partition.is_forgetting)
        run = await board.start("/shop/flow", {"owner": "shop"}, id="same")
        await run.send("push")

        everything = (await run.history_page()).items
        assert [item.input["owner"] for item in everything if item.input] == ["depot", "shop"]
        own = everything[[item.kind for item in everything].index("forgotten") + 1 :]
        before = CALLER.set(Caller.of("till", ["viewer"], (), "shop"))
        try:
            whole, earlier = await run.history_page(), await run.history_page(before=own[0].step)
        finally:
            CALLER.reset(before)

    assert (whole.items, whole.before, earlier.items, earlier.before) == (own, None, [], None)
