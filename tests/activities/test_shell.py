import asyncio
import json
import sys

import psutil
import pytest
from msgspec import structs
from support.waiting import eventually, wait_until

from callboard.activities.catalog import builtin_activities
from callboard.activities.shell import activities as shell

HOSTILE = 'a b\'; touch made; "$(touch made)" `touch made`\n*'


@pytest.fixture
def run(caller, monkeypatch, tmp_path):
    monkeypatch.setenv("CALLBOARD_ALLOW_SHELL", "1")
    return caller("shell.run", cwd=str(tmp_path))


def has_ended(pid):
    try:
        return wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def test_it_is_off_until_the_operator_allows_it(caller, tmp_path):
    error = caller("shell.run").failure(command=["touch", str(tmp_path / "made")])

    assert error.kind == ("PermissionError", "permanent")
    assert "CALLBOARD_ALLOW_SHELL=1" in str(error)
    assert not (tmp_path / "made").exists()


def test_an_exit_code_is_a_result_unless_it_is_checked(run):
    line = "echo out; echo err >&2; exit 4"
    error = run.failure(command=line, check=True)

    assert run(command=line) == error.error_detail == {"return_code": 4, "stdout": "out\n", "stderr": "err\n"}
    assert (error.error_type, str(error)) == ("CalledProcessError", "the command ended with the code 4: err")


def test_hostile_text_stays_text_in_a_list_and_in_the_environment(run, tmp_path):
    assert run(command=["printf", "%s|%s", HOSTILE, 7], shell=True)["stdout"] == f"{HOSTILE}|7"
    assert run(command='printf %s "$TEXT"', env={"TEXT": HOSTILE})["stdout"] == HOSTILE
    assert run(command="echo '$HOME' ; touch made", shell=False)["stdout"] == "$HOME ; touch made\n"
    assert not (tmp_path / "made").exists()


def test_only_three_of_the_nodes_variables_are_inherited_and_a_secret_one_is_masked(run, secret, monkeypatch):
    secret("TOKEN", "t-0f93b1aa")
    for name in ("HOME", "LANG"):
        monkeypatch.setenv(name, "C")

    lines = run(command=["env"], env={"HOME": "/else", "N": 2}, secret_env={"KEY": "TOKEN"})["stdout"].splitlines()

    assert sorted(line for line in lines if not line.startswith("PATH=")) == ["HOME=/else", "KEY=***", "LANG=C", "N=2"]
    assert run(command='echo "${#KEY}"', secret_env={"KEY": "TOKEN"})["stdout"] == "10\n"


@pytest.mark.parametrize(
    ("fields", "stdout"),
    [({}, "\ufffd"), ({"encoding": "latin-1"}, "é"), ({"text": False}, b"\xe9"), ({"capture_output": False}, None)],
)
def test_output_is_text_bytes_or_nothing(run, fields, stdout):
    assert run(command=r"cat; printf '\351'", **fields)["stdout"] == stdout


def test_a_command_past_its_timeout_fails(run):
    assert run.failure(command="sleep 600", timeout=0.05).kind == ("TimeoutError", "retried")


def test_a_cancelled_command_is_killed_with_its_children(runner, run, tmp_path):
    async def cancel_once_started():
        attempt = asyncio.ensure_future(run.attempt(command="sleep 600 & echo [$$,$!] > new; mv new pids; wait"))
        await eventually((tmp_path / "pids").exists)
        attempt.cancel()
        await asyncio.wait([attempt])

    runner.run(cancel_once_started())

    assert all(map(has_ended, json.loads((tmp_path / "pids").read_text())))


def test_a_command_that_is_cancelled_while_it_starts_is_killed_with_its_children(runner, run, tmp_path, monkeypatch):
    loop, pids = runner.get_loop(), tmp_path / "pids"
    connect, attempts = loop.connect_read_pipe, []

    def cancel_before_connecting(*arguments):
        wait_until(pids.exists)
        if attempts:
            attempts.pop().cancel()
        return connect(*arguments)

    async def start():
        attempts.append(asyncio.ensure_future(run.attempt(command="sleep 60 & echo [$$,$!] > new; mv new pids; wait")))
        return (await asyncio.wait(attempts.copy(), timeout=30))[0]

    monkeypatch.setattr(loop, "connect_read_pipe", cancel_before_connecting)

    assert [attempt.cancelled() for attempt in runner.run(start())] == [True]
    assert all(map(has_ended, json.loads(pids.read_text())))


def test_endless_output_is_refused(run, monkeypatch):
    monkeypatch.setattr(shell, "VALUE_SIZE", structs.replace(shell.VALUE_SIZE, value=5000))

    assert "over the limit of 5,000" in str(run.failure(command=["yes"]))


@pytest.mark.parametrize(
    ("fields", "error_type"),
    [
        ({"command": []}, "ValueError"),
        ({"command": ["echo", {"a": 1}]}, "ValueError"),
        ({"command": ["echo", None]}, "ValueError"),
        ({"command": ["echo", "a\0b"]}, "ValueError"),
        ({"command": "echo 'open", "shell": False}, "ValueError"),
        ({"command": "true", "env": {"A=B": "c"}}, "ValueError"),
        ({"command": "true", "encoding": "hex"}, "ValueError"),
        ({"command": ["no-such-program"]}, "FileNotFoundError"),
        ({"command": [sys.executable], "cwd": "no-such-folder"}, "FileNotFoundError"),
    ],
)
def test_bad_input_is_not_retried(run, fields, error_type):
    assert run.failure(**fields).kind == (error_type, "permanent")


def test_the_default_time_limit_gives_way_to_a_longer_timeout():
    terms = builtin_activities()["shell.run"].terms

    assert [terms({"timeout": timeout}).policy.timeout_sec for timeout in (None, 5, 300, "x")] == [60, 60, 301, 60]


def test_a_command_and_its_children_end_with_a_node_that_is_killed(cli):
    # It can write that much only once the node is waiting for it.
    script = "head -c 2000000 /dev/zero; sleep 60 & echo $$ $! > pids.tmp; mv pids.tmp pids; wait"
    given = json.dumps({"command": script})
    node = cli.start("activity", "run", "shell.run", "--in-memory", "-i", given, CALLBOARD_ALLOW_SHELL="1")
    wait_until((cli.folder / "pids").exists)

    node.kill()

    assert all(has_ended(int(pid)) for pid in (cli.folder / "pids").read_text().split())
