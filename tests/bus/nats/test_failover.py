"""Connections to a real cluster, one of whose servers is cut off, frozen or out of reach."""

import asyncio
from contextlib import closing, suppress

import pytest
from system.faults.nats_cluster import NatsCluster
from system.faults.network import Network

from callboard.bus.address import ServerAddress
from callboard.bus.broker import NoAnswer
from callboard.bus.nats import connection as connection_module
from callboard.bus.nats import failover, server_probe
from callboard.bus.nats.calls import Calls
from callboard.bus.nats.connecting import known_urls
from callboard.bus.nats.connection import Connection


@pytest.fixture(scope="module")
def network():
    with closing(Network()) as network:
        yield network


@pytest.fixture(scope="module")
def cluster(network, tmp_path_factory):
    with NatsCluster(tmp_path_factory.mktemp("cluster"), network) as cluster:
        yield cluster


@pytest.fixture
def links(network, cluster, monkeypatch):
    monkeypatch.setattr(failover, "LOOK_SEC", 0.01)
    monkeypatch.setattr(server_probe, "ROUND_SEC", 0.03)
    # Neither the library's pings nor the usual timeout can come to the rescue.
    monkeypatch.setattr("callboard.bus.nats.connecting.PING_INTERVAL_SEC", 3600)
    monkeypatch.setattr(connection_module, "TICK_SEC", 3600)
    return [network.link_to(server.port) for server in cluster.servers]


@pytest.fixture
def open_on(cluster, links, cleanup, network):
    async def open_on(index, beside=None):
        connection = await Connection.open(ServerAddress(",".join(map(cluster.url_at, links))), beside)
        cleanup.push_async_callback(connection.close)
        cleanup.callback(network.heal)
        cleanup.callback(cluster.servers[0].thaw)
        await connection.move_to(cluster.url_at(links[index]))
        return connection

    return open_on


async def echo_on(connection, subject):
    def respond(message):
        connection.client.publish_now(message.reply, message.data)

    return await connection.listen(subject, respond)


async def is_answered(connection, subject):
    with suppress(NoAnswer):
        return await connection.request(subject, b"?")


FAULTS = {
    "frozen": lambda cluster, network, link: cluster.servers[0].freeze(),
    "link loses what is sent": lambda cluster, network, link: network.drop(link, ["up"]),
    "link loses what comes back": lambda cluster, network, link: network.drop(link, ["down"]),
    "cut off": lambda cluster, network, link: cluster.cut_off(cluster.servers[0]),
    "cut off one way": lambda cluster, network, link: cluster.cut_off(cluster.servers[0], can_hear=True),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_busy_and_an_idle_connection_both_leave_a_bad_server(cluster, network, links, open_on, until, fault):
    busy, far = await open_on(0), await open_on(1)
    idle = await open_on(0, beside=busy)
    await echo_on(far, "far")
    await far.listen("silent", lambda _: None)
    moves = []
    (await echo_on(idle, "idle")).on_move = lambda: moves.append("moved")
    await until(lambda: is_answered(busy, "far"))
    call = asyncio.create_task(Calls(busy).request("silent", b"", {}))
    await asyncio.sleep(0)

    FAULTS[fault](cluster, network, links[0])

    async def have_left():
        ports = [url.port if (url := each.client.connected_url) else links[0] for each in (busy, idle)]
        return await is_answered(busy, "far") and await is_answered(far, "idle") and links[0] not in ports

    await until(have_left)
    assert moves
    with pytest.raises(ConnectionError):
        await call


async def test_a_connection_stays_on_a_good_server_while_another_is_frozen(cluster, open_on, monkeypatch):
    connection = await open_on(1)
    connection.failover.stop()
    monkeypatch.setattr(server_probe, "ROUND_SEC", 0.05)
    monkeypatch.setattr(server_probe, "_SILENT_ROUNDS", 30)
    cluster.servers[0].freeze()

    assert await server_probe.ServerProbe(connection).better_url() is None


async def test_a_lost_request_is_given_up_early_but_a_slow_answer_gets_its_time(open_on, until):
    connection = await open_on(1)
    await connection.listen("silent", lambda _: None)
    loop = asyncio.get_running_loop()
    await connection.listen("slow", lambda asked: loop.call_later(0.3, connection.client.publish_now, asked.reply, b""))

    with pytest.raises(NoAnswer, match="no answer"):
        await connection.request("silent", b"")
    assert await until(lambda: is_answered(connection, "slow"))


async def test_a_server_that_the_cluster_announces_is_given_the_credentials(link, cleanup):
    link.tamper = lambda frame: frame.replace(b"INFO {", b'INFO {"connect_urls":["127.0.0.1:%d"],' % link.server.port)
    connection = await Connection.open(ServerAddress(link.url))
    cleanup.push_async_callback(connection.close)

    await connection.move_to(known_urls(connection.client)[-1])

    assert connection.client.connected_url.port == link.server.port
