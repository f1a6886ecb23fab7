"""Triggers on streams that users already have."""

import asyncio
from datetime import UTC, datetime
from functools import partial

from support.outsider import ECHO, RECORDER, Outsider, dead_letters, outputs, recorded, triggered


def into_log(key, more=""):
    named = "as: {topic: log, event_type: add}"
    return f"{{stream: TILL, {named}, action: start_or_deliver, workflow_id: 'log:{key}', {more}}}"


async def with_till(node):
    script = await Outsider.of(node)
    await script.js.add_stream(name="TILL", subjects=["till.>"])
    return script, await node.board()


async def sell(script, numbers, subject="till.sold"):
    for n in numbers:
        await script.store(subject, {"n": n})


async def test_each_trigger_begins_where_its_start_from_says(cli, serve, until):
    node = serve()
    script, board = await with_till(node)
    await sell(script, [1, 2, 3])
    moment = datetime.now(UTC).isoformat()
    await sell(script, [4])
    firsts = {"new": 5, "all": 1, 2: 2, f'"{moment}"': 4, "2001-02-03T04:05:06Z": 1, "2001-02-03": 1, 6: 6}

    for index, start_from in enumerate(firsts):
        trigger = into_log(index, f"start_from: {start_from}")
        await board.deploy(cli.folder / triggered(cli, f"log{index}", RECORDER, trigger))
    await sell(script, [5, 6])

    for index, first in enumerate(firsts.values()):
        assert await until(partial(recorded, board, index, 7 - first)) == list(range(first, 7))


async def test_without_as_a_message_comes_on_the_default_topic_with_its_subject_as_its_type(cli, serve):
    body = "output: '{{ got }}'\nmain: {wait_for: {event: {}}, output: {as: got}}"
    node = serve()
    script, board = await with_till(node)
    trigger = "{stream: TILL, subject: till.*.sold, action: start_or_deliver, workflow_id: sink}"
    await board.deploy(cli.folder / triggered(cli, "sink", body, trigger))

    await script.store("till.7.opened", b"not for us, and no JSON")
    await script.store("till.7.sold", {"n": 1})

    event = await board.run("sink").result()
    assert (event["topic"], event["event_type"], event["data"]) == ("default", "till.7.sold", {"n": 1})
    assert (event["metadata"]["nats"]["stream"], event["metadata"]["nats"]["sequence"]) == ("TILL", 2)
    assert await dead_letters(board) == []
    assert (await script.js.stream_info("TILL")).state.messages == 2


async def test_a_stream_that_cannot_be_followed_is_refused_at_deployment(cli, serve):
    node = serve()
    await (await Outsider.of(node)).js.add_stream(name="WORK", subjects=["work"], retention="workqueue")

    for stream, complaint in {"WORK": "work queue", "NONE": "no stream", "callboard_mail_1": "Callboard's own"}.items():
        refusal = node("deploy", triggered(cli, "echo", ECHO, f"{{stream: {stream}}}")).refusal
        assert refusal.startswith("echo.yaml:6:")
        assert complaint in refusal
    assert node("trigger", "list").output == []


async def test_new_versions_take_over_the_cursor_under_a_flow_and_during_an_outage(cli, serve, nats_server, until):
    node = serve(on=nats_server())
    script, board = await with_till(node)

    async def deploy(version, subject):
        triggers = f"{{stream: TILL, subject: '{subject}', start_from: all}}", "{topic: jobs}"
        await board.deploy(cli.folder / triggered(cli, "echo", f"{ECHO}    # {version}\n", *triggers))

    async def flow(numbers):
        for n in numbers:
            await (script.publish("jobs.due", {"n": n}) if n % 2 else sell(script, [n]))

    await deploy(1, "till.sold")
    flowing = asyncio.create_task(flow(range(200)))
    for version, subject in enumerate(["till.*", "till.sold", "till.>"], 2):
        await until(partial(outputs, board, "echo", 10 * version))
        await deploy(version, subject)
    await flowing
    await until(lambda: outputs(board, "echo", 200))
    node.stop()
    await flow(range(200, 210))
    await deploy(5, "till.sold")
    assert [(row["version"], row["stream"], row["lag"]) for row in node("trigger", "list").output] == [
        ("5", "TILL", 5),
        ("5", "callboard_events", 5),
    ]
    node.start()

    assert await until(lambda: outputs(board, "echo", 210)) == list(range(210))
    assert (await board.list(limit=1))[0].version == "5"
    assert [trigger.lag for trigger in await board.triggers()] == [0, 0]


async def test_a_stream_that_is_made_again_is_read_from_its_beginning_once(cli, serve, nats_server, until):
    node = serve(on=nats_server())
    script, board = await with_till(node)
    await board.deploy(cli.folder / triggered(cli, "log", RECORDER, into_log("k")))

    async def make_again(numbers):
        await script.js.delete_stream("TILL")
        await script.js.add_stream(name="TILL", subjects=["till.>"])
        await sell(script, numbers)

    await sell(script, range(2))
    await until(lambda: recorded(board, "k", 2))
    await make_again(range(2, 8))
    assert await until(lambda: recorded(board, "k", 8)) == list(range(8))
    node.kill()
    await make_again([8])
    node.start()
    assert await until(lambda: recorded(board, "k", 9)) == list(range(9))


async def test_a_stream_that_is_only_edited_between_restarts_is_not_read_again(cli, serve, until):
    """The server then reports another time of creation."""
    node = serve()
    script, board = await with_till(node)
    await sell(script, ["before the trigger"])
    await board.deploy(cli.folder / triggered(cli, "log", RECORDER, into_log("k")))
    await sell(script, [1])
    node.restart()
    script, board = await Outsider.of(node), await node.board()
    await script.js.update_stream(name="TILL", subjects=["till.>", "refunds.>"])
    await sell(script, [2])
    await until(lambda: recorded(board, "k", 2))

    node.restart()
    await sell(await Outsider.of(node), [3])

    assert await until(partial(recorded, await node.board(), "k", 3)) == [1, 2, 3]


async def test_the_named_parts_of_a_subject_are_in_the_event_for_the_trigger_and_the_run(cli, serve):
    body = """output: '{{ got["params"] }}'\nmain: {wait_for: {event: {}}, output: {as: got}}"""
    node = serve()
    script, board = await with_till(node)
    triggers = [
        f"""{{stream: TILL, subject: 'till.{subject}.>', action: start_or_deliver,
        match_expression: '{{{{ event["params"]["shop"] == "{shop}" }}}}',
        workflow_id: 'till:{{{{ event["params"]["shop"] }}}}',
        labels: {{till: '{{{{ event["params"]["till"] }}}}'}}}}"""
        for subject, shop in (("{shop}.{till}", "a"), ("{shop}.{till}", "b"), ("{till}.{shop}", "c"))
    ]
    await board.deploy(cli.folder / triggered(cli, "sink", body, *triggers))

    for subject in ("till.b.7.sold.out", "till.8.c.sold", "till.x.y.sold", "till.a.9"):
        await script.store(subject, {})

    assert await board.run("till:b").result() == {"shop": "b", "till": "7"}
    assert await board.run("till:c").result() == {"shop": "c", "till": "8"}
    assert {run.id: run.labels for run in await board.list()} == {"till:b": {"till": "7"}, "till:c": {"till": "8"}}
    assert await dead_letters(board) == []
