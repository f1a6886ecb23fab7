"""An HTTP server on loopback that answers from threads, for tests that block while they are its client."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    @contextmanager
    def serving(self):
        with self:
            threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
            yield self
            self.shutdown()


class JsonHandler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # Tests kill the client.
            super().handle()

    def reply(self, status, text, headers=None):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
