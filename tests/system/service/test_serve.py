"""`callboard serve` as a process, the servers that it can use, and the verbs about them."""

import asyncio
import os
import re
import shutil
import signal

import pytest
from support.counterparts import certificate
from support.outsider import ECHO, Outsider, triggered

import callboard

SLOW_CHARGE = """
    import pathlib, time
    import callboard

    @callboard.activity
    def charge():
        with open("charges", "a") as charges:
            charges.write("x")
        while not pathlib.Path("go").exists():
            time.sleep(0.01)
        return "charged"
"""


async def test_a_node_says_when_it_is_ready_and_url_lets_other_clients_in(cli, serve):
    node = serve(triggered(cli, "echo", ECHO, "{topic: jobs}"))
    url = node("url").out.strip()

    assert url == node.url
    assert re.fullmatch(r"ready on nats://\*\*\*@127\.0\.0\.1:\d+, with 1 workflow deployed\n", node.command.out)
    assert await (await Outsider.of(node)).ask("jobs.due", {"n": 1}) == 1
    assert {finding["check"]: finding["status"] for finding in node("doctor").output}["fsync"] == "ok"
    assert "credentials" in cli("list", "--nats", re.sub("//.*@", "//", url)).refusal
    assert "in use by process" in node("serve", "--nats-port", 0).refusal
    assert "is in use" in cli("serve", "--nats-port", url.rpartition(":")[2]).refusal

    node.stop()
    assert node.command.err == "deployed echo 1 from echo.yaml\n"
    for verb in ("url", "doctor", "list"):
        done = node(verb)
        assert (done.code, done.out) == (3, "")
        assert "callboard serve" in done.err


async def test_a_node_that_is_told_to_stop_lets_its_activities_finish(cli, serve, until):
    body = "output: '{{ all }}'\nmain: {loop: {in: [1, 2], do: {activity: {type: charge}}}, output: {as: all}}"
    node = serve(cli.workflow(body), cli.write("shop.py", SLOW_CHARGE))
    await (await node.board()).start("flow", id="order")
    await until((cli.folder / "charges").exists)

    node.command.process.send_signal(signal.SIGTERM)
    await asyncio.sleep(0.3)  # So that it is usually stopping by then. The outcome is the same if it is not.
    cli.write("go", "")
    assert node.command.code == 0
    node.start()

    assert node("result", "order").output == ["charged", "charged"]
    assert (cli.folder / "charges").read_text() == "xx"


@pytest.mark.parametrize(
    ("authorization", "secret"), [("token: s3cret", "s3cret"), ("user: shop, password: s3cret", "shop:s3cret")]
)
def test_a_token_or_password_goes_in_the_url_and_is_never_printed(cli, serve, nats_server, authorization, secret):
    server = nats_server(f"authorization {{ {authorization} }}")
    node = serve(triggered(cli, "echo", ECHO), on=server.url.replace("//", f"//{secret}@"))

    assert node("run", "echo", "--input", '{"n": 3}').output == 3
    refusal = cli("serve", "--nats", node.url.replace("s3cret", "s3cret-not")).refusal
    assert "credentials" in refusal
    assert "s3cret" not in refusal + node.command.out + node.command.err


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
async def test_tls_is_set_by_flags_by_variables_or_by_arguments(cli, serve, nats_server, monkeypatch):
    cert, key = certificate(cli.folder)
    server = nats_server(f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}')
    node = serve(triggered(cli, "echo", ECHO), "--tls-ca", cert, "--tls-cert", cert, "--tls-key", key, on=server)

    assert "--tls-ca" in node("list").refusal
    assert await (await node.board(tls_ca=cert, tls_cert=cert, tls_key=key)).execute("echo", {"n": 1}) == 1
    for name, path in {"CA": cert, "CERT": cert, "KEY": key}.items():
        monkeypatch.setenv(f"CALLBOARD_TLS_{name}", str(path))
    assert node("list", "--count").output == 1


async def test_two_prefixes_share_a_server_with_a_domain_and_nothing_else(cli, serve, nats_server):
    server = nats_server(jetstream="domain: hub")
    nodes = {}
    for prefix in ("shop", "shop_test"):
        flow = triggered(cli, "echo", ECHO.replace("{{ n }}", prefix), "{topic: jobs, workflow_id: same}")
        nodes[prefix] = serve(flow, "--prefix", prefix, "--js-domain", "hub", on=server)

    for prefix, node in nodes.items():
        script = await Outsider.of(node, prefix)
        await script.publish("jobs.due", {})
        assert node("result", "same", "--prefix", prefix).output == prefix
    assert all("shop" in stream.config.name for stream in await script.js.streams_info())


def test_a_node_whose_local_server_dies_ends_and_the_next_one_has_its_runs(cli, serve):
    node = serve(triggered(cli, "echo", ECHO))
    assert node("start", "echo", "--id", "kept").code == 0

    os.kill(int(re.match(r"\[(\d+)\]", (node.data / "nats-server.log").read_text())[1]), signal.SIGKILL)

    assert node.command.code == 3
    assert "local NATS server has stopped" in node.command.err
    assert "Traceback" not in node.command.err
    assert node.start()("result", "kept").output == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.yaml"], "missing.yaml"),
        (["--partitions", "0"], "partitions"),
        (["--dedupe", "soon"], "--dedupe"),
        (["--replicas", "3"], "--nats"),
        (["--prefix", "a.b"], "prefix"),
    ],
)
def test_a_mistaken_serve_is_refused(cli, arguments, complaint):
    assert complaint in cli("serve", "--nats-port", 0, *arguments).refusal


async def test_a_node_inside_a_program_serves_other_processes_too(cli):
    data, flow = cli.folder / "data", cli.folder / triggered(cli, "echo", ECHO, "{topic: jobs, workflow_id: job}")

    async with callboard.serve(flow, data=data) as board:
        sent = await asyncio.to_thread(cli, "emit", "jobs", "due", "--data", '{"n": 4}', "--data", data)
        assert sent.code == 0, sent.err
        assert await board.run("job").result() == 4
    async with callboard.serve(data=data) as board:
        assert await board.run("job").result() == 4


def test_a_wait_that_times_out_doubts_the_node_only_if_there_is_none(cli, serve, nats_server):
    node = serve(cli.workflow("main: {wait_for: {timeout_sec: 3600}}"), on=nats_server())
    assert node("start", "flow", "--id", "slow").code == 0
    assert "though a node is running; `callboard status slow` says" in node("result", "slow", "-t", "2").err

    node.stop()
    assert "is `callboard serve` running?" in node("result", "slow", "-t", "0.2").err


def test_start_takes_a_name_with_the_ending_of_a_file_for_a_file(serve):
    assert serve()("start", "absent.yaml").refusal.startswith("absent.yaml: No such file")


def test_deploy_says_that_a_python_workflow_stays_behind(cli, serve):
    code = cli.write("idle.py", "import callboard\n@callboard.workflow\nasync def idle(ctx): ...")
    done = serve()("deploy", code)
    assert done.output[0]["name"] == "idle"
    assert "idle.py: its code is not published" in done.err
