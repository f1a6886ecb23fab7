"""docker-compose.yml as Compose reads it, and its NATS configuration on real servers. No container is started."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys

import nats
import pytest
from support.waiting import eventually, wait_until
from system.faults.nats_cluster import CONFIG, NatsCluster

from callboard.bus.address import ServerAddress
from callboard.bus.nats.jetstream import connect

ROOT = CONFIG.parents[1]
SECRETS = {
    "NATS_TOKEN": "12e4",
    "NATS_ROUTE_PASSWORD": "7k",
    "CALLBOARD_HTTP_TOKEN": "h" * 32,
    "CALLBOARD_SECRETS_KEY": "s" * 32,
}


@pytest.fixture(scope="module")
def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            break
    else:
        pytest.skip("Docker Compose is not installed")

    def compose(secrets):
        arguments = [*command, "--env-file", os.devnull, "config", "--format", "json"]
        environment = {name: value for name, value in os.environ.items() if name not in SECRETS} | secrets
        return subprocess.run(arguments, cwd=ROOT, env=environment, capture_output=True, text=True)

    return compose


@pytest.fixture(scope="module")
def services(compose):
    done = compose(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_for_a_secret(compose, missing):
    done = compose({name: value for name, value in SECRETS.items() if name != missing})
    assert done.returncode != 0
    assert missing in done.stderr


def test_every_service_has_a_health_check_a_user_other_than_root_and_ports_on_loopback_only(services):
    stages = dict(re.findall(r" AS (\w+)\n(.*?)(?=^FROM|\Z)", (ROOT / "Dockerfile").read_text(), re.M | re.S))
    assert sorted(services) == ["nats-1", "nats-2", "nats-3", "node-1", "node-2"]
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert service["healthcheck"]["test"]
        assert re.search(r"^USER [1-9]", stages[service["build"]["target"]], re.M)


def test_nats_accepts_the_environment_of_each_server_even_with_secrets_that_look_like_numbers(services):
    binary = os.environ.get("CALLBOARD_NATS_SERVER") or "nats-server"
    for name in ("nats-1", "nats-2", "nats-3"):
        environment = os.environ | services[name]["environment"]
        done = subprocess.run([binary, "-t", "-c", CONFIG], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert [(volume["source"], volume["target"]) for volume in services[name]["volumes"]] == [(name, "/data")]


def test_the_cluster_syncs_each_write_wants_its_token_and_keeps_a_stream_whose_leader_is_killed(tmp_path):
    async def publish(url, create):
        async with await nats.connect(
            url, allow_reconnect=False, max_reconnect_attempts=1, reconnect_time_wait=0
        ) as client:
            jetstream = client.jetstream(timeout=30)
            if create:
                await jetstream.add_stream(name="notes", subjects=["notes"], num_replicas=3)
            return (await jetstream.publish("notes", b"note")).seq

    with NatsCluster(tmp_path) as cluster:
        assert all(server.report("/jsz")["config"]["sync_always"] for server in cluster.servers)
        with pytest.raises(nats.errors.Error, match="Authorization Violation"):
            asyncio.run(publish(f"nats://127.0.0.1:{cluster.servers[0].port}", create=True))
        assert asyncio.run(publish(cluster.urls[0], create=True)) == 1

        cluster.leader("notes").kill()

        successor = cluster.servers.index(cluster.leader("notes"))
        assert asyncio.run(publish(cluster.urls[successor], create=False)) == 2


def test_raising_the_replicas_reaches_every_stream_even_those_left_from_more_partitions(tmp_path):
    names = [f"callboard_{keyspace}_{partition}" for keyspace in ("mail", "journal") for partition in (0, 1)]

    async def replicas_after_raising(url):
        broker = await connect(ServerAddress(url))

        async def copies():
            streams = await broker.connection.client.jetstream(timeout=30).streams_info()
            found = {stream.config.name: stream.config.num_replicas for stream in streams}
            return found if found.keys() >= set(names) else None  # One is left out while it elects a leader.

        try:
            for replicas, partitions in ((1, 2), (3, 1)):
                await broker.provision(replicas)
                await broker.provision_partitions(partitions)
            return await eventually(copies)
        finally:
            await broker.close()

    with NatsCluster(tmp_path) as cluster:
        found = asyncio.run(replicas_after_raising(cluster.url))

    assert [name for name, replicas in found.items() if replicas != 3] == []


def test_a_nodes_command_serves_on_the_cluster_and_passes_its_health_check(services, cli, tmp_path):
    node = services["node-1"]
    with NatsCluster(tmp_path) as cluster, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        here = {"/flows": node["volumes"][0]["source"], "0.0.0.0:8470": "127.0.0.1:0"}
        environment = node["environment"] | {"CALLBOARD_NATS": cluster.url}
        serving = cli.start(*(here.get(word, word) for word in node["command"]), **environment)
        wait_until(lambda: "ready on" in serving.out or serving.process.poll() is not None)
        assert "ready on" in serving.out, serving.err

        def is_healthy(port):
            check = [sys.executable, "-c", node["healthcheck"]["test"][-1].replace("8470", str(port))]
            return subprocess.run(check, env=os.environ | environment, capture_output=True).returncode == 0

        wait_until(lambda: is_healthy(re.search(r"http://127.0.0.1:(\d+)", serving.out)[1]))
        assert not is_healthy(unused.getsockname()[1])
