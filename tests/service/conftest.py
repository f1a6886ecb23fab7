"""Gives this folder's tests real `callboard serve` processes, on their own local server or on one that outlives them.

A test may be a coroutine, so that it can use the Python client and nats-py beside the command line.
"""

import asyncio
import inspect
import itertools
import os
import re
import signal
import subprocess
import time
from contextlib import AsyncExitStack

import nats
import pytest

import callboard
from callboard.bus.local_server import running_url

PATIENCE_SEC = 60
_POLL_SEC = 0.02


def wait_until(condition):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SEC
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(_POLL_SEC)
    return value


class NatsServer:
    """A server that is not the node's. It comes back on the same port, with the same files."""

    def __init__(self, folder, settings, jetstream):
        self._folder = folder
        self._settings = f'{settings}\njetstream {{ store_dir: "{folder}"\n{jetstream} }}\n'
        self.port = -1

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    def start(self):
        config, log = self._folder / "server.conf", self._folder / "server.log"
        config.write_text(f'listen: "127.0.0.1:{self.port}"\nlog_file: "{log}"\n{self._settings}')
        log.write_text("")
        self.process = subprocess.Popen([os.environ.get("CALLBOARD_NATS_SERVER") or "nats-server", "-c", config])
        wait_until(lambda: "Server is ready" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.port = int(re.search(r"client connections on \S+:(\d+)", log.read_text())[1])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()


class Node:
    """A `callboard serve` process and its successors. Calling it runs a verb against its server."""

    def __init__(self, cli, cleanup, arguments, server_url, data):
        self._cli, self._cleanup, self._server_url = cli, cleanup, server_url
        self.arguments = arguments
        self.data = data
        self._environment = {"CALLBOARD_NATS": server_url} if server_url else {"CALLBOARD_DATA": str(data)}

    @property
    def url(self):
        """A local server has a new port after each start."""
        return self._server_url or running_url(self.data)

    def start(self, *arguments):
        """Returns once it is ready. Arguments, if given, replace those of the last start."""
        self.arguments = arguments or self.arguments
        self.command = self.begin("serve", *self.arguments, *(() if self._server_url else ("--nats-port", 0)))
        wait_until(lambda: "ready" in self.command.out or self.command.process.poll() is not None)
        assert "ready" in self.command.out, self.command.err
        return self

    def kill(self):
        self.command.kill()

    def stop(self):
        self.command.process.send_signal(signal.SIGTERM)
        assert self.command.process.wait(PATIENCE_SEC) == 0, self.command.err

    def restart(self, *arguments):
        """After a kill, not a clean stop."""
        self.kill()
        self.start(*arguments)

    def begin(self, *arguments):
        """Starts a verb and does not wait for it."""
        return self._cli.start(*arguments, **self._environment)

    def __call__(self, *arguments):
        command = self.begin(*arguments)
        command.process.wait(PATIENCE_SEC)
        return command

    async def board(self, **access):
        return await self._cleanup.enter_async_context(callboard.connect(self.url, **access))

    async def nats(self):
        client = await nats.connect(self.url, reconnect_time_wait=0.1, max_reconnect_attempts=-1, error_cb=_ignore)
        self._cleanup.push_async_callback(_close, client)
        return client


async def _close(client):
    # While it is reconnecting, nats-py lets the cancellation of its own task escape.
    await asyncio.gather(client.close(), return_exceptions=True)


async def _ignore(_error):
    """nats-py would log each failed try to reconnect."""


@pytest.fixture(autouse=True)
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    pyfuncitem.funcargs["runner"].run(asyncio.wait_for(test(**arguments), 3 * PATIENCE_SEC))
    return True


@pytest.fixture
def until():
    """`await until(condition)` gives the condition's first true value. The condition may be a coroutine function."""

    async def until(condition):
        deadline = time.monotonic() + PATIENCE_SEC
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            assert time.monotonic() < deadline, "the condition never held"
            await asyncio.sleep(_POLL_SEC)

    return until


@pytest.fixture
def nats_server(tmp_path_factory):
    """`nats_server()` starts one, with more lines for its configuration if given."""
    servers = []

    def nats_server(settings="", jetstream=""):
        servers.append(NatsServer(tmp_path_factory.mktemp("nats"), settings, jetstream))
        return servers[-1].start()

    yield nats_server
    for server in servers:
        server.kill()


@pytest.fixture
def serve(cli, runner, nats_server):
    """`serve(*arguments)` gives a ready node: on a local server, or with `on=` a NatsServer or a URL.

    It depends on `nats_server` so that clients are closed while their server is still there.
    """
    cleanup = AsyncExitStack()
    numbers = itertools.count()

    def serve(*arguments, on=None):
        url = on.url if isinstance(on, NatsServer) else on
        return Node(cli, cleanup, arguments, url, cli.folder / f".data-{next(numbers)}").start()

    serve.cleanup = cleanup
    yield serve
    runner.run(cleanup.aclose())
