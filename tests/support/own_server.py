"""A nats-server that a test configures, kills and restarts."""

import os
import re
import subprocess

from support.waiting import wait_until


class NatsServer:
    """A server that is not the node's. It comes back on the same port, with the same files.

    `settings` and `jetstream` are lines for its configuration. With `jetstream=None` it has no JetStream.
    """

    def __init__(self, folder, settings, jetstream):
        self._folder = folder
        storage = "" if jetstream is None else f'jetstream {{ store_dir: "{folder}"\n{jetstream} }}'
        self._settings = f"{settings}\n{storage}\n"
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
