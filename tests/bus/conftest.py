"""Gives this folder's tests servers, brokers and a link that can misbehave."""

import asyncio
import re
from contextlib import suppress

import pytest

from callboard.bus.address import ServerAddress
from callboard.bus.memory import MemoryBroker
from callboard.bus.nats.jetstream import connect
from callboard.bus.nats.local_server import local_server
from callboard.bus.store.store import Store


@pytest.fixture
def server(runner, cleanup, tmp_path):
    return runner.run(cleanup.enter_async_context(local_server(tmp_path / "data")))


@pytest.fixture
def open_broker(cleanup):
    async def open_broker(url, provision=True, **settings):
        broker = await connect(ServerAddress(url, **settings))
        cleanup.push_async_callback(broker.close)
        if provision:
            await broker.provision()
        return broker

    return open_broker


@pytest.fixture(params=["memory", "jetstream"])
def new_broker(request, open_broker):
    """Makes brokers that all reach the same data."""
    if request.param == "jetstream":
        url = request.getfixturevalue("server").url
        return lambda: open_broker(url)
    shared = MemoryBroker()

    async def same_broker():
        return shared

    return same_broker


@pytest.fixture
def broker(runner, new_broker):
    return runner.run(new_broker())


@pytest.fixture
def store(cleanup, broker):
    store = Store(broker)
    cleanup.push_async_callback(store.close)
    return store


class Link:
    """Stands between clients and a server, and passes each of the server's frames through `tamper`."""

    def __init__(self, server):
        self.server = server
        self.tamper = lambda frame: frame
        self.clients = []

    async def open(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = self.server.url.rpartition(":")[0] + f":{self._listener.sockets[0].getsockname()[1]}"

    def drop_first(self, pattern):
        self.dropped = []

        def tamper(frame):
            if self.dropped or not re.search(pattern, frame):
                return frame
            self.dropped.append(frame)
            return b""

        self.tamper = tamper

    def cut(self):
        for client in self.clients:
            client.close()

    async def close(self):
        self._listener.close()
        self.cut()

    async def _serve(self, from_client, to_client):
        self.clients.append(to_client)
        with suppress(OSError, EOFError, asyncio.CancelledError):
            if self.server:
                await self._carry(from_client, to_client)
        self.clients.remove(to_client)
        to_client.close()

    async def _carry(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.server.port)

        async def upward():
            with suppress(OSError):
                while data := await from_client.read(1 << 16):
                    to_server.write(data)
            to_server.close()

        uploading = asyncio.create_task(upward())
        try:
            while frame := await from_server.readline():
                if frame.startswith((b"MSG", b"HMSG")):
                    frame += await from_server.readexactly(int(frame.split()[-1]) + 2)
                to_client.write(self.tamper(frame))
        finally:
            uploading.cancel()
            to_server.close()


@pytest.fixture
def open_link(cleanup):
    async def open_link(server):
        link = Link(server)
        await link.open()
        cleanup.push_async_callback(link.close)
        return link

    return open_link


@pytest.fixture
def link(runner, open_link, server):
    return runner.run(open_link(server))
