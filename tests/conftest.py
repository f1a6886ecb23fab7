"""Finds the checkout's nats-server, lets a test be a coroutine, and runs the command line as real processes."""

import asyncio
import gc
import inspect
import json
import os
import subprocess
import sys
import textwrap
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from support.own_server import NatsServer
from support.waiting import eventually, wait_until

_TOOLS = Path(__file__).parent.parent / ".tools"
for _variable, _fetched in (
    ("CALLBOARD_NATS_SERVER", _TOOLS / "nats-server"),
    ("CALLBOARD_OLDEST_NATS_SERVER", _TOOLS / "oldest" / "nats-server"),
):
    if _fetched.is_file():
        os.environ.setdefault(_variable, str(_fetched))
# The developer's own profile may point at a real server.
os.environ["CALLBOARD_CONFIG"] = f"{os.devnull}/config.json"
os.environ.pop("CALLBOARD_PROFILE", None)


@pytest.fixture
def runner():
    """The event loop that a test shares with its fixtures."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since a test of real processes spends much of its time waiting."""
    return (os.cpu_count() or 1) + 1


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"any_server", "oldest_server"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("both_servers")
    # The longest tests go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.path.parent.name not in ("faults", "simulator"))


def pytest_collection_finish():
    """Or else each full garbage collection would walk all the tests and every library that they import."""
    gc.collect()
    gc.freeze()


def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    run = pyfuncitem.funcargs["runner"].run if "runner" in pyfuncitem.funcargs else asyncio.run
    run(test(**arguments))
    return True


@pytest.fixture(autouse=True)
def _no_secrets_from_earlier_tests():
    if (access := sys.modules.get("callboard.activities.secrets.access")) is not None:
        access._given_to_users = None


@pytest.fixture
def cleanup(runner):
    stack = AsyncExitStack()
    yield stack
    runner.run(stack.aclose())


@pytest.fixture
def until():
    return eventually


@pytest.fixture
def oldest_server():
    """The path of the oldest nats-server that is supported."""
    if not (binary := os.environ.get("CALLBOARD_OLDEST_NATS_SERVER")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("CALLBOARD_OLDEST_NATS_SERVER names no server")
    return binary


@pytest.fixture(params=["current", "oldest"])
def any_server(request, monkeypatch):
    """Runs a test on both servers, and gives the word for each. Ask for it before any fixture that starts a server."""
    if request.param == "oldest":
        monkeypatch.setenv("CALLBOARD_NATS_SERVER", request.getfixturevalue("oldest_server"))
    return request.param


@pytest.fixture
def server_with(cleanup, tmp_path):
    """Starts a nats-server with settings of the test's own, and gives its host and port."""

    def server_with(settings, jetstream=""):
        server = NatsServer(tmp_path, settings, jetstream).start()
        cleanup.callback(server.kill)
        return f"127.0.0.1:{server.port}"

    return server_with


class Command:
    """One `callboard` process. What it prints goes to files, so that it can be read while the process runs."""

    def __init__(self, arguments, folder, logs, environment, stdout, stderr):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "callboard", *map(str, arguments)],
                cwd=folder,
                env=os.environ | {"no_proxy": "127.0.0.1", "CALLBOARD_HTTP": "off"} | environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout or out,
                stderr=stderr or err,
            )

    @property
    def out(self):
        return self._out.read_text(encoding="utf-8")

    @property
    def err(self):
        return self._err.read_text(encoding="utf-8")

    @property
    def code(self):
        return self.process.wait()

    @property
    def output(self):
        """The result of a run that must have completed."""
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def failure(self):
        assert self.code == 1, self.err
        assert "Traceback" not in self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        assert self.code == 2, self.err
        assert self.out == ""
        assert "Traceback" not in self.err
        return self.err

    def ready(self):
        """Waits until a node or a worker says that it is."""
        wait_until(lambda: "ready" in self.out or self.process.poll() is not None)
        assert "ready" in self.out, self.err
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class CommandLine:
    def __init__(self, folder, logs):
        self.folder = folder
        self.commands = []
        self._logs = logs

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return name

    def workflow(self, body, name="flow"):
        """Writes a document whose header is line 1, so that a body's line numbers are as they look in the test."""
        header = f"header: {{schema_version: 2.0.0, workflow_name: {name}}}\n"
        return self.write(f"{name}.yaml", header + textwrap.dedent(body).removeprefix("\n"))

    def start(self, *arguments, folder=None, stdout=None, stderr=None, **environment):
        logs = self._logs / str(len(self.commands))
        self.commands.append(Command(arguments, folder or self.folder, logs, environment, stdout, stderr))
        return self.commands[-1]

    def __call__(self, *arguments, **options):
        command = self.start(*arguments, **options)
        command.process.wait()
        return command


@pytest.fixture
def cli(tmp_path, tmp_path_factory):
    command_line = CommandLine(tmp_path, tmp_path_factory.mktemp("printed"))
    yield command_line
    for command in command_line.commands:
        command.kill()
