"""Publishing files, folders and packages to a node that is running."""

import json

import pytest
from support.outsider import ECHO, Outsider, triggered

import callboard


def says(cli, word, name="flow"):
    return cli.workflow(f"output: {word}\nmain: {{wait_for: {{event: {{}}, timeout_sec: 0}}}}", name)


def package(cli, version, word):
    (cli.folder / "shop" / "src").mkdir(parents=True, exist_ok=True)
    manifest = {"wfspec_package_name": "shop", "wfspec_package_version": version, "sources": ["src/*.yaml"]}
    cli.write("shop/moco.json", json.dumps(manifest))
    entry = cli.workflow("output: '{{ said }}'\nmain: {workflow: {ref: part}, output: {as: said}}", "shop")
    for name in (entry, says(cli, word, "part")):
        (cli.folder / name).rename(cli.folder / "shop" / "src" / name)
    return "shop"


def versions(command):
    return {row["name"]: row["version"] for row in command.output}


async def test_a_file_gets_the_next_number_only_when_its_content_is_new(cli, serve):
    node = serve(says(cli, "first"))
    board = await node.board()

    assert versions(node("deploy", "flow.yaml")) == {"flow": "1"}
    assert versions(node("deploy", says(cli, "second"), "--dry-run")) == {"flow": "2"}
    assert await board.execute("flow") == "first"
    assert versions(node("publish")) == {"flow": "2"}
    assert [await board.execute(name) for name in ("flow", "1/flow")] == ["second", "first"]
    assert versions(node("deploy", says(cli, "first"))) == {"flow": "3"}


async def test_a_package_is_versioned_whole_and_a_published_version_never_changes(cli, serve):
    node = serve(package(cli, "1.9.0", "old"))
    board = await node.board()

    assert "new version" in node("deploy", package(cli, "1.9.0", "changed")).refusal
    assert versions(node("deploy", package(cli, "1.10.0", "new"))) == {"shop": "1.10.0", "part": "1.10.0"}
    assert versions(node("deploy", package(cli, "1.9.1", "mended"))) == {"shop": "1.9.1", "part": "1.9.1"}

    assert await board.execute("shop") == "new"
    assert [await board.execute(f"shop/{pin}/part") for pin in ("1.9.0", "1.9.*", "1.*")] == ["old", "mended", "new"]


async def test_namespaces_keep_workflows_of_one_name_apart(cli, serve, monkeypatch):
    node = serve(says(cli, "ours"))
    board = await node.board()

    assert node("deploy", says(cli, "theirs"), "--namespace", "lab").output[0]["namespace"] == "lab"

    assert [await board.execute(name) for name in ("flow", "/lab/flow")] == ["ours", "theirs"]
    monkeypatch.setenv("CALLBOARD_NAMESPACE", "lab")
    assert [node("run", name).output for name in ("flow", "/default/flow")] == ["theirs", "ours"]
    assert "namespace" in node("deploy", "flow.yaml", "--namespace", "a/b").refusal


async def test_one_mistake_keeps_all_files_of_a_deployment_out(cli, serve):
    node = serve()
    board = await node.board()
    good = says(cli, "fine", "good")

    refusal = node("deploy", good, cli.workflow("main: {activity: {type: builtin.dely}}")).refusal

    assert "flow.yaml:2:" in refusal
    assert "builtin.delay" in refusal
    with pytest.raises(callboard.Refused, match="no workflow 'good'"):
        await board.start("good")


def test_a_deployment_is_checked_against_the_activities_that_the_node_has(cli, serve):
    code = "import callboard\n\n@callboard.activity\ndef {}(kilos):\n    return kilos\n"
    node = serve(cli.write("loaded.py", code.format("weigh")))
    calls = "main: {{activity: {{type: {}, input: {{{}: 1}}}}}}"

    assert node("deploy", cli.workflow(calls.format("weigh", "kilos"))).code == 0
    assert "kilos" in node("deploy", cli.workflow(calls.format("weigh", "kilo"))).refusal
    done = node("deploy", cli.workflow(calls.format("ship", "kilos")), cli.write("new.py", code.format("ship")))
    assert done.code == 0
    assert "the node has not loaded 'ship'" in done.err


async def test_triggers_are_live_once_deployed_and_go_with_the_version_that_drops_them(cli, serve):
    node = serve()
    script, board = await Outsider.of(node), await node.board()

    for n in range(5):
        await board.deploy(cli.folder / triggered(cli, "echo", ECHO, f"{{topic: jobs{n}, workflow_id: 'job {n}'}}"))
        await script.publish(f"jobs{n}.due", {"n": n})
        assert await board.run(f"job {n}").result() == n
    assert [row["subject"] for row in node("trigger", "list").output] == ["callboard.events.jobs4.>"]

    await board.deploy(cli.folder / triggered(cli, "echo", ECHO))
    assert await board.triggers() == []
    assert (await script.ask("jobs4.due"))[0] == 404


def test_a_restart_undoes_neither_a_deploy_nor_an_undeploy_but_publishes_an_edited_file(cli, serve, nats_server):
    def rate(value):
        return f"output: {value}\nmain: {{set: []}}"

    files = cli.workflow(rate("old"), "rate"), cli.workflow("main: {set: []}", "gone")
    node = serve(*files, on=nats_server())
    node("deploy", cli.write("next.yaml", (cli.folder / files[0]).read_text().replace("old", "new")))
    assert node("undeploy", "gone").output["name"] == "gone"

    node.restart()

    assert node("run", "rate").output == "new"
    assert "no workflow 'gone'" in node("start", "gone").refusal
    assert "rate stays at version 2" in node.command.err
    assert "gone stays undeployed" in node.command.err

    cli.workflow(rate("edited"), "rate")
    node.restart()

    assert node("run", "rate").output == "edited"
    assert "deployed rate 3 from" in node.command.err
