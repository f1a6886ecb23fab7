"""Gives the shell blocks of the manual to a shell. Only installing, Docker and the default ports are left out."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from support.manual import ROOT, block, blocks, runs
from support.nodes import Node
from support.waiting import PATIENCE_SEC, wait_until


def values_in(printed):
    """JSON values, with or without lines between them."""
    values = []
    while printed := printed.lstrip():
        value, end = json.JSONDecoder().raw_decode(printed)
        values.append(value)
        printed = printed[end:]
    return values


@pytest.fixture
def shell(cli, fork_servers, tmp_path_factory):
    """Runs a script beside a link to the examples, stops at the first command that fails, and gives what it printed."""
    (cli.folder / "examples").symlink_to(ROOT / "examples")
    program = tmp_path_factory.mktemp("bin") / "callboard"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(fork_servers[0].python())} -m callboard "$@"\n')
    program.chmod(0o755)
    environment = os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}

    def shell(script, **variables):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=cli.folder,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SEC,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return shell


@pytest.fixture
def serve_here(cli, cleanup):
    """A node on the folder that commands look in by default, unless it is given another."""
    return lambda *arguments, data=".callboard": Node(cli, cleanup, arguments, None, cli.folder / data).start()


@runs(script=block("examples/README.md", "kill -9"))
def test_the_countdown_that_is_killed_counts_on(cli, shell, script):
    # On a busy machine, no length of sleep is sure to end between the first number and the last.
    sleep = "sleep() { until grep -q '_left: 5' progress; do command sleep 0.05; done; }"

    assert json.loads(shell(f"exec 2>progress\n{sleep}\n{script.text}")) == [6, 5, 4, 3, 2, 1]
    before, after = (cli.folder / "progress").read_text().split("Picking up launch")
    assert "_left: 6" in before
    assert "_left: 6" not in after


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl on PATH")
@runs(script=block("docs/reference/http.md", "curl"))
def test_the_calls_over_http_get_leave_granted(shell, serve_here, script):
    url = re.search(r"http://[\d.:]+", serve_here("--http", "127.0.0.1:0").command.out)[0]

    published, started, _, ended = values_in(shell(script.text, URL=url))

    assert (published["name"], started["run_id"]) == ("approval", "leave-1")
    assert ended["output"] == {"decision": "granted", "decided_by": "manager", "reminders": 0}


@runs(script=block("docs/guides/schedules.md", "schedule create"))
def test_the_weekly_schedule_is_created(cli, shell, serve_here, script):
    cli.write("report.yaml", block("docs/guides/schedules.md", "workflow_name: report", "yaml").text)
    serve_here()

    _, created, described = values_in(shell(script.text))

    assert created == {"schedule_id": "sales/weekly", "action": "created"}
    assert (described["spec"]["timezone"], described["input_data"]) == ("Europe/Oslo", {"region": "north"})


@runs(
    uploading=block("docs/guides/secrets.md", "secret upload"),
    restoring=block("docs/guides/cluster.md", "callboard backup"),
)
def test_a_secret_is_uploaded_backed_up_and_read_in_the_restored_store(cli, shell, serve_here, uploading, restoring):
    measure = "import callboard\n@callboard.activity\ndef measure(): return len(callboard.activity.secret('CRM_TOKEN'))"
    code = cli.write("measure.py", measure)
    serve_here(code, cli.workflow("output: '{{ n }}'\nmain: {activity: {type: measure}, output: {as: n}}"))
    cli.write("token.txt", "twelve chars\n")
    *copying, serving = restoring.text.splitlines()

    shell(uploading.text + "\n".join(copying))
    restored = serve_here(*shlex.split(serving, comments=True)[2:], code, data="new")

    assert restored("run", "flow").output == 12
    assert len(restored("nodes").output[0]["partitions"]) == 16


@runs(command=block("docs/guides/cluster.md", "callboard worker"))
def test_the_worker_takes_the_calls_of_its_queue(cli, serve_here, command):
    cli.write("render.py", "import callboard\n@callboard.activity(queue='gpu')\ndef render(): return 'frame'")
    node = serve_here()
    node.begin(*shlex.split(command.text)[1:]).ready()

    assert node("activity", "run", "render").output == "frame"


@runs(
    steps=block("docs/reference/steps.md", "callboard send"), routes=block("docs/reference/routes.md", "callboard send")
)
def test_the_events_in_the_pages_on_steps_and_routes_are_taken(shell, serve_here, steps, routes):
    node = serve_here("examples/returns", "examples/signing")
    node("start", "returns", "--id", "march", "--input", "@examples/returns/march.json")
    node("start", "signature", "--id", "buyer", "--input", '{"party": "buyer"}')

    shell(steps.text.replace("RUN", "march"))
    shell(routes.text.replace("RUN", "buyer"))

    assert node("result", "march").output["goodwill"] == []
    assert node("result", "buyer").output == {"proof": {"seal": "b7e1"}, "reminded": 0}


@runs(guide=block("docs/guides/testing.md", "callboard test"), examples=block("examples/README.md", "callboard test"))
def test_the_suites_of_the_examples_pass(shell, guide, examples):
    assert examples.text.startswith(guide.text)
    assert json.loads(shell(guide.text))["passed"] == 5


@pytest.fixture
def follow(cli, shell, serve_here):
    """Saves a page's titled blocks, types its console blocks, and checks the output. Gives the nodes' exit codes."""
    only_our_plugin = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "callboard.testing.plugin"}
    (cli.folder / "examples").unlink()  # These pages must also work outside a clone.

    def follow(page):
        nodes = []
        for part in page:
            if part.title:
                cli.write(part.title, part.text)
            for command, shown in part.commands:
                if command.startswith("callboard serve "):
                    nodes.append(serve_here(*shlex.split(command)[2:]))
                elif command == "pytest":  # It fails if it finds no test.
                    shell(f"{shlex.quote(sys.executable)} -m pytest", **only_our_plugin)
                else:
                    assert shell(command) == shown or not shown, command
        return [node.command.process.poll() for node in nodes]

    return follow


@pytest.mark.parametrize(
    "page",
    [
        pytest.param([part for part in blocks(page) if part.title or part.language == "console"], id=page)
        for page in ("README.md", "docs/tutorial/first-monitor.md")
    ],
)
def test_a_new_user_gets_what_the_page_shows_before_and_after_a_kill(follow, page):
    assert follow(page) == [-signal.SIGKILL, None]


@runs(script=block("docs/guides/install.md", "callboard server install"))
def test_the_guide_to_installing_finds_the_server_that_is_there(shell, script):
    assert os.access(shell(script.text).strip(), os.X_OK)


@runs(script=block("docs/guides/install.md", "callboard init"))
def test_the_new_project_in_the_guide_to_installing_passes_its_tests(shell, script):
    assert json.loads(shell(script.text).splitlines()[-1])["passed"] == 3


@runs(
    serving=block("docs/guides/cluster.md", "callboard serve shop="),
    checking=block("docs/guides/cluster.md", "callboard replay"),
)
def test_two_namespaces_are_served_and_a_release_is_checked_against_a_live_run(
    cli, shell, serve_here, serving, checking
):
    waiting = "import callboard\n@callboard.workflow\nasync def order(ctx): await ctx.receive('paid')"
    for team in ("shop", "depot"):
        (cli.folder / team).mkdir()
        cli.write(f"{team}/flows.py", waiting)
    cli.write("flows.py", waiting)
    node = serve_here(*shlex.split(serving.text)[2:])
    for team in ("shop", "depot"):
        assert node("start", f"/{team}/order").code == 0

    report = json.loads(shell(checking.text, CALLBOARD_NAMESPACE="shop"))

    assert (report["checked"], report["misfits"]) == (1, {})


@pytest.mark.skipif(not shutil.which("openssl"), reason="there is no openssl on PATH")
@runs(script=block("docs/guides/deploy.md", "docker compose up"))
def test_the_secrets_that_compose_asks_for_are_written_privately(cli, shell, script):
    shell(script.text.partition("docker compose up")[0])

    written = dict(line.split("=") for line in (cli.folder / ".env").read_text().splitlines())
    assert written.keys() == set(re.findall(r"\$\{(\w+):\?", (ROOT / "docker-compose.yml").read_text("utf-8")))
    assert len(set(written.values())) == len(written)
    assert (cli.folder / ".env").stat().st_mode & 0o077 == 0


def test_the_program_with_a_node_inside_it_greets(cli, shell):
    for folder in ("flows", "app"):
        (cli.folder / folder).mkdir()
    cli.write("flows/approval.yaml", (ROOT / "examples/approval.yaml").read_text("utf-8"))
    cli.write("app/billing.py", "import callboard\n@callboard.activity\ndef bill(): pass")
    program = block("docs/reference/python.md", "async def greet", "python").text.replace(":8470", ":0")
    cli.write("program.py", f"{program}\nimport asyncio\nasyncio.run(main())")

    assert shell(f"{shlex.quote(sys.executable)} program.py") == "Hello, Ada\n"


@runs(script=block("docs/guides/people.md", "callboard token create"))
def test_a_named_token_is_made_revoked_and_audited(shell, serve_here, script):
    node = serve_here()

    printed = shell(script.text)

    assert "finance" in printed
    assert len(node("audit", "--action", "token").output) == 2


@runs(script=block("docs/guides/namespaces.md", "callboard token create"))
def test_a_workflow_and_a_token_are_given_a_namespace(cli, shell, serve_here, script):
    cli.workflow("output: placed\nmain: {set: []}", "order")
    node = serve_here()

    shell(script.text)

    assert node("run", "/shop/order").output == "placed"
    assert "shop" in node("token", "list").out


@runs(script=block("docs/guides/flow-control.md", "callboard queues"))
def test_the_queue_of_a_limited_workflow_is_listed(cli, shell, serve_here, script):
    header = "header: {schema_version: 2.0.0, workflow_name: export, metadata: {limit: {running: 1}}}"
    node = serve_here(cli.write("export.yaml", f"{header}\nmain: {{wait_for: {{event: {{}}}}}}"))
    for _ in range(3):
        assert node("start", "export").code == 0

    [queue] = wait_until(lambda: [queue for queue in json.loads(shell(script.text)) if queue["queued"] == 2])

    assert queue["running"] == 1


@runs(script=block("docs/guides/labels.md", "callboard list"))
def test_the_filters_leave_out_a_pump_whose_alarm_is_new(cli, shell, serve_here, script):
    machine = "main: {state_machine: {initial_state: alarm, states: [{name: alarm}], transitions: []}}"
    node = serve_here(cli.workflow(machine, "pump"))
    assert node("start", "pump", "--id", "north", "--label", "site=north").code == 0

    assert json.loads(shell(script.text)) == []
    assert len(json.loads(shell(script.text.replace("1h", "0s")))) == 1
