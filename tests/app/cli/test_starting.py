"""The verbs of the first five minutes."""

import os
import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest
from support.waiting import PATIENCE_SEC, wait_until


def told(demo, pattern):
    wait_until(lambda: re.search(pattern, demo.out) or demo.process.poll() is not None)
    found = re.search(pattern, demo.out)
    assert found, demo.err
    return found[1]


def test_the_demos_approval_survives_a_kill_and_its_answer_clears_the_alarm(cli):
    demo = cli.start("demo")
    turbine, repair = told(demo, r"alarm +(turbine:\d+)"), told(demo, r"approval .* from (\S+)\n")
    with build_opener(ProxyHandler({})).open(told(demo, r"dashboard (http://[\d.:]+)") + "/health/ready") as response:
        assert response.status == 200
    assert told(demo, rf'request +{turbine} answers {{"state": "(\w+)"') == "overheated"
    demo.kill()

    demo = cli.start("demo")
    assert told(demo, r"approval .* from (\S+)\n") == repair
    store = {"CALLBOARD_DATA": ".callboard-demo"}
    assert cli("inbox", "answer", repair, "--data", '{"approve": true}', **store).code == 0

    assert cli("result", repair, **store).output == f"a crew has been to {turbine}"
    assert told(demo, r"cleared +(\S+)") == turbine
    assert cli("list", "--workflow", "turbine", "--count", **store).output == 12
    assert cli("dead-letters", "list", "--count", **store).output == 0


def test_the_demo_ends_by_itself_and_leaves_the_users_own_store_alone(cli, server_with):
    theirs = {"CALLBOARD_NATS": f"nats://{server_with('')}", "CALLBOARD_DATA": "theirs"}

    assert cli("demo", "--for", "0.1s", "--data", "farm", **theirs).code == 0

    assert (cli.folder / "farm" / "jetstream").is_dir()
    assert not (cli.folder / "theirs").exists()


def test_server_install_prints_the_path_of_a_server_that_is_there(cli):
    path = cli("server", "install", "--releases", (cli.folder / "none").as_uri()).out.strip()
    assert subprocess.check_output([path, "--version"], text=True).startswith("nats-server: v2.")


def test_a_new_project_passes_its_tests(cli):
    assert "callboard test --with flows" in cli("init", "books").err
    assert cli("test", "--with", "flows", folder=cli.folder / "books").output["passed"] == 3
    assert ".callboard/" in (cli.folder / "books" / ".gitignore").read_text().splitlines()


def test_a_new_python_project_passes_its_tests(cli):
    assert cli("init", "--language", "python").code == 0
    plugins = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "callboard.testing.plugin"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "pytest", "-q"], cwd=cli.folder, env=plugins, text=True, timeout=PATIENCE_SEC
    )
    assert "3 passed" in printed


@pytest.mark.parametrize(("mine", "code"), [("flows/payments.py", 2), ("tests", 2), (".gitignore", 0)])
def test_init_replaces_no_file_and_writes_no_half_of_a_project(cli, mine, code):
    (cli.folder / "flows").mkdir()
    cli.write(mine, "mine")

    done = cli("init")

    assert (done.code, (cli.folder / mine).read_text()) == (code, "mine")
    assert (cli.folder / "flows" / "expense.yaml").exists() == (code == 0)
    assert (mine in done.err) == (code == 2)
