"""Three real nats-servers on loopback, started from the configuration that docker-compose.yml uses."""

import http.client
import json
import os
import random
import re
import secrets
import signal
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

from support.waiting import PATIENCE_SEC, wait_until

CONFIG = Path(__file__).parents[3] / "deploy" / "nats.conf"
_POLL_SEC = 0.05
_ELECTED = re.compile(r"(\S+ \S+) \[INF\] JetStream cluster new (?:stream|metadata) leader")


class Server:
    """It comes back on the same ports, with the same files."""

    def __init__(self, name, folder, ports):
        self.name = name
        self.port, self.route_port, self.monitor_port = ports
        self.store = folder / name
        self.log = folder / f"{name}.log"
        self.environment = {}
        self.flags = []
        self.process = None
        self.is_frozen = False

    @property
    def is_up(self):
        return self.process is not None and self.process.poll() is None and not self.is_frozen

    def start(self):
        """Returns once it listens, which is before it has caught up: see `NatsCluster.wait_until_healthy`."""
        binary = os.environ.get("CALLBOARD_NATS_SERVER") or "nats-server"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [binary, "-c", CONFIG, *self.flags], env=os.environ | self.environment, stderr=log
            )
        wait_until(lambda: "Server is ready" in self.log.read_text() or not self.is_up)
        assert self.is_up, self.log.read_text()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        self.is_frozen = False

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        self.is_frozen = True

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
        self.is_frozen = False

    def has_caught_up(self):
        """After a fault, a 2.10 server can go on complaining of a consumer that nobody uses any more."""
        health = self.report("/healthz?details=true")
        faults = {fault["type"] for fault in health.get("errors", ())}
        return health.get("status") == "ok" or faults == {"CONSUMER"}

    def report(self, path):
        """A page of its monitoring, or an empty one if it does not answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.monitor_port, timeout=5)
        try:
            connection.request("GET", path)
            return json.load(connection.getresponse())
        except (OSError, http.client.HTTPException):
            return {}
        finally:
            connection.close()


class NatsCluster:
    """`with NatsCluster(folder) as cluster:` gives it healthy, and kills its servers afterwards. Its methods block."""

    def __init__(self, folder, network=None):
        """With a network, the servers reach one another only through its links."""
        ports = _free_ports(9)
        self.servers = [Server(f"nats-{n + 1}", Path(folder), ports[3 * n : 3 * n + 3]) for n in range(3)]
        self.token, password = secrets.token_hex(16), secrets.token_hex(16)
        self._network = network
        self._routes = {
            (server, peer): network.link_to(peer.route_port) if network else peer.route_port
            for server in self.servers
            for peer in self.servers
            if peer is not server or not network
        }
        for server in self.servers:
            if network:  # Or else the servers would tell each other of a way round the links.
                server.flags = ["--cluster_advertise", f"127.0.0.1:{network.dead_port}"]
            ports = [port for (caller, _), port in self._routes.items() if caller is server]
            settings = {
                "NATS_NAME": server.name,
                "NATS_LISTEN": f"127.0.0.1:{server.port}",
                "NATS_MONITOR": f"127.0.0.1:{server.monitor_port}",
                "NATS_STORE": str(server.store),
                "NATS_TOKEN": self.token,
                "NATS_ROUTE_LISTEN": f"127.0.0.1:{server.route_port}",
                "NATS_ROUTE_PASSWORD": password,
                "NATS_ROUTES": [f"nats://route:{password}@127.0.0.1:{port}" for port in ports],
            }
            server.environment = {name: json.dumps(value, ensure_ascii=False) for name, value in settings.items()}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    @property
    def urls(self):
        return [self.url_at(server.port) for server in self.servers]

    @property
    def url(self):
        """For `--nats`: all three, with the token."""
        return ",".join(self.urls)

    def url_at(self, port):
        return f"nats://{self.token}@127.0.0.1:{port}"

    def cut_off(self, server, *, can_send=False, can_hear=False):
        """From the other servers, until the network heals. Its clients still reach it."""
        for (caller, callee), link in self._routes.items():
            if server in (caller, callee):
                out, back = ("up", "down") if server is caller else ("down", "up")
                self._network.drop(link, [out] * (not can_send) + [back] * (not can_hear))

    def start(self):
        for server in self.servers:
            server.start()
        self.wait_until_healthy()
        return self

    def kill(self):
        for server in self.servers:
            server.kill()

    def wait_until_healthy(self):
        """Until every server that is up has caught up, and JetStream's leader can place streams on each of them."""
        wait_until(lambda: not self.laggards(), _POLL_SEC)

    def laggards(self):
        leader = self.leader()
        peers = leader.report("/jsz").get("meta_cluster", {}).get("replicas", ())
        current = {leader.name, *(peer["name"] for peer in peers if peer["current"] and not peer.get("offline"))}
        return [
            server
            for server in self.servers
            if server.is_up and not (server.name in current and server.has_caught_up())
        ]

    def last_election(self):
        """When a stream, or JetStream itself, last got a leader, by the servers' logs."""
        stamps = (stamp for server in self.servers for stamp in _ELECTED.findall(server.log.read_text()))
        return datetime.strptime(max(stamps), "%Y/%m/%d %H:%M:%S.%f").timestamp()  # noqa: DTZ007 - it is local time.

    def check_replicas(self):
        """Each gets as far as the others were. One that has gone astray says that it is current, and stands still."""

        def last_sequences():
            return [
                (server.name, stream["name"], stream["state"]["last_seq"])
                for server in self.servers
                for account in server.report("/jsz?streams=true").get("account_details", ())
                for stream in account.get("stream_detail", ())
            ]

        highest = {stream: last for _, stream, last in sorted(last_sequences(), key=lambda found: found[2])}
        deadline = time.monotonic() + PATIENCE_SEC / 3
        while behind := [found for found in last_sequences() if found[2] < highest.get(found[1], 0)]:
            assert time.monotonic() < deadline, f"replicas have gone astray: {behind}, of {highest}"
            time.sleep(_POLL_SEC)

    def leader(self, stream=None):
        """The server that leads that stream (KV_name for a bucket), or else JetStream. Waits out an election."""

        def leads(server):
            if stream is None:
                return server.report("/jsz").get("meta_cluster", {}).get("leader") == server.name
            accounts = server.report("/jsz?streams=true").get("account_details", ())
            return any(
                found["name"] == stream and found.get("cluster", {}).get("leader") == server.name
                for account in accounts
                for found in account.get("stream_detail", ())
            )

        def sole_leader():
            # A thawed leader believes in itself until it hears from the new one.
            claimants = [server for server in self.servers if server.is_up and leads(server)]
            return claimants[0] if len(claimants) == 1 else None

        return wait_until(sole_leader, _POLL_SEC)


def _free_ports(count):
    """From below the range that the system hands out, so that no connection takes one while its server is down."""
    ports = []
    for port in random.SystemRandom().sample(range(10_000, 32_000), 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError("there are no free ports")
