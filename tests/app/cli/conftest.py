"""A loopback HTTP service that records its calls, and a way to wait for other processes."""

import json
import socket
import threading
from functools import partial

import pytest
from support.threaded_http import JsonHandler, LoopbackServer
from support.waiting import wait_until


@pytest.fixture
def until():
    """Blocks, and looks often: these tests kill a process as soon as it has got somewhere."""
    return partial(wait_until, longest_pause_sec=0.002)


class Service(LoopbackServer):
    """Answers `/N` with the square of N, once `may_answer` is set."""

    def __init__(self):
        super().__init__(_Handler)
        self.calls = []
        self.may_answer = threading.Event()
        self.may_answer.set()
        self._connections = set()

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        super().close_request(request)
        self._connections.discard(request)

    def drain(self):
        """Returns once every call of a dead client is in `calls`. Connections are accepted in order."""
        with socket.create_connection(self.server_address) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        wait_until(lambda: not self._connections)


class _Handler(JsonHandler):
    def answer(self):
        number = int(self.path[1:])
        self.server.calls.append(number)
        self.server.may_answer.wait()
        self.reply(200, json.dumps(number * number))

    do_GET = do_POST = answer  # noqa: N815


@pytest.fixture
def service():
    with Service().serving() as server:
        yield server
        server.may_answer.set()
