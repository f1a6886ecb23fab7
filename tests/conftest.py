"""Finds the checkout's nats-server, lets a test be a coroutine, and runs the command line as real processes."""

import asyncio
import gc
import inspect
import itertools
import json
import os
import shutil
import sys
import tempfile
import textwrap
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from unittest import mock

import pytest
from support.fork_server import ForkServer, new_interpreter
from support.own_server import NatsServer
from support.waiting import PATIENCE_SEC, eventually, wait_until

from callboard.bus.binary.installing import CURRENT, OLDEST
from callboard.spec.expressions.guards.budget import BUDGET
from callboard.spec.limits import EXPRESSION_WORK

_SYSTEM_TESTS = Path(__file__).parent / "system"
for _variable, _series in (("CALLBOARD_NATS_SERVER", CURRENT), ("CALLBOARD_OLDEST_NATS_SERVER", OLDEST)):
    if _series.path.is_file():
        os.environ.setdefault(_variable, str(_series.path))
# The developer's own profile may point at a real server.
os.environ["CALLBOARD_CONFIG"] = f"{os.devnull}/config.json"
os.environ.pop("CALLBOARD_PROFILE", None)
# The many small servers would otherwise spend much of their time on spinning threads and on collecting garbage.
os.environ.setdefault("GOMAXPROCS", "1")
os.environ.setdefault("GOGC", "400")
_MEMORY_DISK = Path("/dev/shm")
_ROOM_FOR_ALL_TESTS = 4 * 2**30


def _memory_disk_will_do():
    return (
        os.access(_MEMORY_DISK, os.W_OK)
        and shutil.disk_usage(_MEMORY_DISK).free > _ROOM_FOR_ALL_TESTS
        and not os.statvfs(_MEMORY_DISK).f_flag & os.ST_NOEXEC
    )


# The servers sync each write. No test cuts the power, so none gains by waiting for a disk. TMPDIR names another place.
if "TMPDIR" not in os.environ and _memory_disk_will_do():
    os.environ["TMPDIR"] = tempfile.tempdir = str(_MEMORY_DISK)


@pytest.fixture
def runner():
    """The event loop that a test shares with its fixtures."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than there are cores, since a test of real processes spends much of its time waiting."""
    return (os.cpu_count() or 1) + 3


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"any_server", "oldest_server"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("both_servers")
    # Workers take whole files, in this order. The longest go first, so that none is left alone with one at the end.
    items.sort(key=lambda item: not item.path.is_relative_to(_SYSTEM_TESTS))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """By default, the garbage collector takes a fifth of the time, walking the same objects again and again."""
    gc.disable()
    try:
        with mock.patch.object(sys, "dont_write_bytecode", False):  # So that the next run need not rewrite assertions.
            return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(200_000, 2, 2)  # As in a node.
        gc.enable()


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


@pytest.fixture(autouse=True)
def full_expression_budget():
    """Only an evaluation refills it, so a test that calls a guard directly would get what an earlier one has left."""
    BUDGET.left = EXPRESSION_WORK.value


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

    def __init__(self, popen, arguments, folder, logs, environment, stdout, stderr):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err, Path(os.devnull).open("rb") as nothing:
            self.process = popen(
                ["-m", "callboard", *map(str, arguments)],
                cwd=folder,
                env=environment,
                stdin=nothing,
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
    def __init__(self, folder, logs, fork_servers):
        self.folder = folder
        self.commands = []
        self._logs = logs
        self._numbers = itertools.count()
        # A verb takes them in turn, so that a node's successor has another hash seed.
        self._fork_servers = defaultdict(lambda: itertools.cycle(fork_servers))

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return name

    def workflow(self, body, name="flow"):
        """Writes a document whose header is line 1, so that a body's line numbers are as they look in the test."""
        header = f"header: {{schema_version: 2.0.0, workflow_name: {name}}}\n"
        return self.write(f"{name}.yaml", header + textwrap.dedent(body).removeprefix("\n"))

    def start(self, *arguments, folder=None, stdout=None, stderr=None, fresh=False, **variables):
        """With `fresh`, or on a terminal, it gets a new interpreter, and not one that has made its imports already."""
        environment = os.environ | {"no_proxy": "127.0.0.1", "CALLBOARD_HTTP": "off"} | variables
        popen = new_interpreter if fresh or stdout or stderr else next(self._fork_servers[arguments[:1]]).popen
        logs = self._logs / str(next(self._numbers))
        command = Command(popen, arguments, folder or self.folder, logs, environment, stdout, stderr)
        self.commands.append(command)
        return command

    def __call__(self, *arguments, **options):
        command = self.start(*arguments, **options)
        command.process.wait(PATIENCE_SEC)
        return command


@pytest.fixture(scope="session")
def fork_servers():
    with ForkServer(os.environ) as one, ForkServer(os.environ) as other:
        yield one, other


@pytest.fixture
def cli(tmp_path, tmp_path_factory, fork_servers):
    command_line = CommandLine(tmp_path, tmp_path_factory.mktemp("printed"), fork_servers)
    yield command_line
    for command in command_line.commands:
        command.kill()
