from system.faults.nats_cluster import NatsCluster

from callboard.bus.nats import trim_delay


async def test_a_store_without_replicas_is_trimmed_at_once(any_server, server, open_broker):
    assert (await open_broker(server.url)).trim_delay_sec == 0


async def test_trims_are_late_until_a_rolling_upgrade_has_reached_every_replica(
    oldest_server, tmp_path, monkeypatch, cleanup, open_broker, until
):
    monkeypatch.setattr(trim_delay, "_ANSWERS_SEC", 0.5)
    monkeypatch.setattr(trim_delay, "_ASK_EVERY_SEC", 0.5)
    cluster = NatsCluster(tmp_path)
    cleanup.callback(cluster.kill)
    *upgraded, last = cluster.servers
    for server in upgraded:
        server.start()
    with monkeypatch.context() as patch:
        patch.setenv("CALLBOARD_NATS_SERVER", oldest_server)
        last.start()
    cluster.wait_until_healthy()
    broker = await open_broker(cluster.urls[0], provision=False)
    await broker.provision(3)

    assert await until(lambda: trim_delay._holders(broker.api)) >= {server.name for server in cluster.servers}
    assert not await trim_delay.has_only_safe_replicas(broker.connection)
    assert broker.trim_delay_sec == trim_delay.DELAY_SEC

    last.restart()
    await until(lambda: broker.trim_delay_sec == 0)

    last.kill()  # It may come back as any version.
    await until(lambda: broker.trim_delay_sec == trim_delay.DELAY_SEC)
