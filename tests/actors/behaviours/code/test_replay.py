"""Python workflows in the store: kills, changed code, and other languages."""

import asyncio
import json
from pathlib import Path

import pytest
from support.waiting import wait_until

import callboard

SHOP = """
from pathlib import Path
from callboard import Context, activity, workflow

def note(what):
    with Path("calls").open("a") as calls:
        calls.write(what + " ")
    return what

@activity
def charge() -> str:
    return note("charge")

@activity
def reserve() -> str:
    return note("reserve")

@workflow
async def order(ctx: Context) -> list:
    done = []
    BEFORE
    done.append(await ctx.call(charge))
    began = ctx.now()
    await ctx.sleep(NAP)
    done.append(round((ctx.now() - began).total_seconds()))
    return [*done, (await ctx.receive("ship")).data, (await ctx.receive("ship")).data]
"""
PATCHED = 'if ctx.patched("reserve"): done.append(await ctx.call(reserve))'
RUN = ("run", "shop.py", "--data", "data", "--id", "order-17")


def shop(cli, before="pass", nap=0):
    cli.write("shop.py", SHOP.replace("BEFORE", before).replace("NAP", str(nap)))


def events(cli, *data):
    return "--events", cli.write(
        "events.jsonl", "".join(json.dumps({"event_type": "ship", "data": d}) + "\n" for d in data)
    )


def calls(cli):
    return (cli.folder / "calls").read_text().split()


def kill_once_it_waits_for(cli, what):
    running = cli.start(*RUN)
    wait_until(lambda: what in cli("status", "order-17", "--data", "data").out or running.process.poll() is not None)
    assert running.process.poll() is None, running.err
    running.kill()


def test_after_a_kill_no_finished_activity_runs_again_and_a_sleep_keeps_its_deadline(cli):
    shop(cli, nap=3600)
    kill_once_it_waits_for(cli, "a timer")

    shop(cli, nap=5)  # The recorded duration holds.

    assert cli(*RUN, *events(cli, "a", "b"), "--skip-time").output == ["charge", 3600, "a", "b"]
    assert calls(cli) == ["charge"]


@pytest.mark.parametrize("mend", ["pass", PATCHED], ids=["restored", "patched"])
def test_changed_code_parks_the_run_and_code_that_fits_resumes_it_with_its_events(cli, mend):
    shop(cli)
    kill_once_it_waits_for(cli, "the event 'ship'")
    shop(cli, before="await ctx.call(reserve)")

    check = cli("replay", "order-17", "shop.py", "--data", "data")
    parked = cli(*RUN)

    cause = "shop.py:21 calls activity 'reserve', but command 1 in its history calls 'charge'.\n"
    cause += 'The source has changed since the run began. Restore it, or guard the change with ctx.patched("name").'
    assert check.failure == {"id": "order-17", "fits": False, "reason": cause}
    assert parked.failure == {"error_type": "NondeterminismError", "error_message": f"order-17 is parked: {cause}"}

    async def send_while_parked():
        async with callboard.serve(data=cli.folder / "data") as board:
            await board.run("order-17").send("ship", "while parked")
            assert (await board.run("order-17").status()).state == "parked"

    asyncio.run(send_while_parked())
    shop(cli, before=mend)
    assert cli("replay", "order-17", "shop.py", "--data", "data").output["fits"]
    assert cli(*RUN, *events(cli, "later")).output == ["charge", 0, "while parked", "later"]
    assert calls(cli) == ["charge"]


def test_a_new_run_takes_the_patched_branch_and_the_check_can_then_be_deleted(cli):
    shop(cli, before=PATCHED)
    kill_once_it_waits_for(cli, "the event 'ship'")
    shop(cli, before="done.append(await ctx.call(reserve))")

    assert cli(*RUN, *events(cli, 1, 2)).output == ["reserve", "charge", 0, 1, 2]

    shop(cli, before="return []")
    assert "returns, but command 1" in cli("replay", "order-17", "shop.py", "--data", "data").failure["reason"]


def test_a_node_that_starts_with_the_code_resumes_parked_runs_by_itself(tmp_path):
    code = tmp_path / "flow.py"
    code.write_text("from callboard import workflow\n@workflow\nasync def echo(ctx): return (await ctx.receive()).data")

    async def scenario():
        async with callboard.serve(code, data=tmp_path / "data") as board:
            await board.start("echo", id="a")
        async with callboard.serve(data=tmp_path / "data") as board:
            await board.run("a").send("word", "kept")
            assert "is not loaded" in (await board.run("a").status()).reason
        async with callboard.serve(code, data=tmp_path / "data") as board:
            return await board.run("a").result(timeout=60)

    assert asyncio.run(scenario()) == "kept"


def test_a_run_that_continues_as_new_is_rebuilt_from_there_and_not_from_its_start(tmp_path):
    starts = []

    @callboard.workflow
    async def tally(ctx, total: int = 0):
        starts.append(total)
        event = await ctx.receive(None, int)
        if event.event_type != "stop":
            ctx.continue_as_new(total + event.data)
        return total

    async def scenario():
        async with callboard.serve(tally, data=tmp_path) as board:
            run = await board.start(tally, id="a")
            for _ in range(3):
                await asyncio.gather(*(run.send("add", 1) for _ in range(500)))
                await board.list()
        starts.clear()
        async with callboard.serve(tally, data=tmp_path) as board:
            await board.run("a").send("stop", 0)
            return await board.run("a").result()

    assert asyncio.run(scenario()) == 1500
    assert starts[0] > 1000


def test_a_yaml_workflow_and_a_python_one_start_ask_and_answer_each_other(cli):
    desk = """
        output: '{{ [asked["data"], heard["data"], squared] }}'
        main:
          tasks:
            - {wait_for: {event: {event_type: quote}}, output: {as: asked}}
            - {request: {target_workflow_id: '{{ asked["source"] }}', event_type: rate}, output: {as: heard}}
            - {workflow: {ref: Square, input: {side: '{{ heard["data"] }}'}}, output: {as: squared}}
            - emit_event: {reply_to: '{{ asked }}', data: '{{ asked["data"] * squared }}'}
    """
    code = """
        from callboard import workflow

        @workflow(name="Square")
        async def square(ctx, input: dict[str, int]) -> int:
            return input["side"] ** 2

        @workflow
        async def buyer(ctx):
            desk = ctx.child(workflow.named("desk"))
            quote = ctx.request(desk.id, "quote", 2, returns=int)
            ctx.reply(await ctx.receive("rate"), 5)
            return [await quote, await desk]
    """
    done = cli("run", cli.write("buyer.py", code), "--with", cli.workflow(desk, "desk"), "--data", "data")

    assert done.output == [50, [2, 5, 25]]


def test_triggers_start_and_feed_python_workflows_and_a_misfit_is_a_dead_letter():
    trigger = {"topic": "meters", "action": "start_or_deliver", "workflow_id": "{{ event['metadata']['meter'] }}"}

    @callboard.workflow(triggers=[trigger])
    async def meter(ctx, first: int):
        return [first, *[(await ctx.receive(topic="meters")).data for _ in range(2)]]

    async def scenario():
        async with callboard.memory(meter) as board:
            for name, reading in (("b", "high"), ("a", 3), ("a", 4)):
                await board.emit("meters", "reading", reading, metadata={"meter": name})
            return await board.run("a").result(), [letter async for letter in board.dead_letters]

    result, (letter,) = asyncio.run(scenario())
    assert result == [3, 3, 4]
    assert (letter.run, letter.event["data"]) == ("b", "high")


@pytest.mark.parametrize(
    ("definition", "problem"),
    [
        ("@workflow\ndef flow(ctx): ...", "must be an async def"),
        ("@workflow\nasync def flow(ctx, a, b): ...", "must take (ctx) or (ctx, input)"),
        ("@workflow\nasync def flow(ctx, a: 'Missing'): ...", "Missing"),
        ("@workflow(triggers=[{'topik': 'x'}])\nasync def flow(ctx): ...", "did you mean 'topic'"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_file_and_line(cli, definition, problem):
    refusal = cli("run", cli.write("flow.py", f"from callboard import workflow\n{definition}")).refusal

    assert "flow.py:2" in refusal
    assert problem in refusal


def test_a_failure_shows_its_line_and_the_command_waits_for_queued_activities(cli):
    code = """
        import time, pathlib
        from callboard import activity, workflow
        @activity
        def slowly(): time.sleep(0.3); pathlib.Path("done").touch()
        @workflow
        async def flow(ctx):
            ctx.queue(slowly)
            return {}["missing"]
    """
    failed = cli("run", cli.write("flow.py", code))

    assert failed.failure["error_type"] == "KeyError"
    assert "flow.py:9" in failed.err
    assert (cli.folder / "done").exists()


def test_the_trial_example_lapses_or_subscribes(cli):
    trial = ("run", Path(__file__).parents[4] / "examples" / "trial.py", "--skip-time")
    late = cli.write("late.jsonl", json.dumps({"at": 25 * 86400, "event_type": "subscribe", "data": {"cents": 900}}))

    assert cli(*trial).output == {"subscribed": False}
    assert cli(*trial, "--events", late).output == {"subscribed": True, "cents": 900}
