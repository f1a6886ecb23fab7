"""A loopback HTTP service that records its calls, and a way to wait for other processes."""

import json
import socket
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from waiting import wait_until


@pytest.fixture
def until():
    """Blocks, and looks often: these tests kill a process as soon as it has got somewhere."""
    return partial(wait_until, longest_pause_sec=0.002)


class Service(ThreadingHTTPServer):
    """Answers `/N` with the square of N, once `may_answer` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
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


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # Tests kill the client.
            super().handle()

    def do_GET(self):
        number = int(self.path[1:])
        self.server.calls.append(number)
        self.server.may_answer.wait()
        body = json.dumps(number * number).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()
