"""A real `callboard serve` process, and clients of its server."""

import asyncio
import json
import shlex
import signal

import nats
from support.waiting import PATIENCE_SEC

import callboard
from callboard.bus.nats.local_server import running_url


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
        self.command.ready()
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
        return self._cli(*arguments, **self._environment)

    def follow(self, block):
        """Runs the commands of a console block in the manual, and compares what they print with what it shows."""
        assert block.commands
        for command, shown in block.commands:
            done = self(*shlex.split(command.removeprefix("callboard ")))
            assert done.code == 0, done.err
            assert not shown or done.output == json.loads(shown), command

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
