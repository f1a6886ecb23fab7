import asyncio
import re
from datetime import datetime, timedelta

import pytest

from callboard.bus import address as address_module
from callboard.bus.address import ServerAddress
from callboard.bus.broker import Keyspace
from callboard.bus.nats import inspection
from callboard.bus.nats.jetstream import connect
from callboard.bus.nats.local_server import local_server
from callboard.host.doctor import diagnose


def examine(url, prepare=None, local_config=None):
    async def scenario():
        if prepare:
            broker = await connect(ServerAddress(url))
            await broker.provision()
            await broker.provision_partitions(2)
            await broker.outside.provision(1, 60)
            await prepare(broker)
            await broker.close()
        return {finding.check: finding for finding in await diagnose(ServerAddress(url), local_config)}

    return asyncio.run(scenario())


def troubles(findings):
    assert all(finding.advice for finding in findings.values() if finding.status != "ok")
    return {check: finding.status for check, finding in findings.items() if finding.status != "ok"}


def test_the_local_server_is_healthy_and_is_left_as_it_was(tmp_path):
    async def scenario():
        async with local_server(tmp_path) as server:
            broker = await connect(ServerAddress(server.url))
            await broker.provision()
            await broker.provision_partitions(2)
            await broker.outside.provision(1, 60)
            await broker.append(Keyspace.LOG, "a", b"kept", 0)
            streams = broker.connection.client.jetstream().streams_info
            before = [(info.config, info.state) for info in await streams()]
            findings = await diagnose(ServerAddress(server.url), tmp_path / "nats-server.conf")
            assert [(info.config, info.state) for info in await streams()] == before
            await broker.close()
            return findings

    findings = asyncio.run(scenario())
    assert len(findings) == 11
    assert next(finding.detail for finding in findings if finding.check == "streams").startswith("all 13 ")
    assert {finding.check for finding in findings if finding.status != "ok"} <= {"storage"}


def test_what_a_server_does_not_show_is_not_guessed(server_with):
    findings = examine(server_with("", jetstream="sync_interval: always"))
    assert troubles(findings).keys() >= {"fsync", "storage"}
    assert all(findings[check].detail.startswith("cannot tell") for check in ("fsync", "storage"))


@pytest.mark.parametrize(("setting", "status"), [("sync_interval: always", "ok"), ("# sync: always\n", "problem")])
def test_fsync_is_read_from_the_local_file_or_through_the_system_account(
    server_with, tmp_path, monkeypatch, setting, status
):
    monkeypatch.setattr(inspection, "DISCOVERY_SEC", 2)
    accounts = "accounts { A: {jetstream: on, users: [{user: a, password: p}]}, S: {users: [{user: s, password: p}]} }"
    host = server_with(f"{accounts}\nsystem_account: S", jetstream=setting)
    assert examine(f"nats://s:p@{host}")["fsync"].status == status
    monkeypatch.setattr(inspection, "DISCOVERY_SEC", 0)  # Nothing answers an ordinary account.
    assert examine(f"nats://a:p@{host}", local_config=tmp_path / "server.conf")["fsync"].status == status


def test_a_server_without_jetstream_and_with_tiny_messages_has_two_problems(server_with):
    found = troubles(examine(server_with("max_payload: 4096", jetstream=None)))
    assert [check for check, status in found.items() if status == "problem"] == ["jetstream", "max_payload"]


def test_an_old_server_and_wrong_credentials_are_findings(server_with, monkeypatch):
    host = server_with("authorization { token: right }")
    assert troubles(examine(f"nats://wrong@{host}")) == {"connection": "problem"}
    monkeypatch.setattr(address_module, "OLDEST_SERVER", (99, 0, 0))
    assert troubles(examine(f"nats://right@{host}")) == {"version": "problem"}


def test_denied_subjects_are_named(server_with):
    rules = '{publish: {deny: "$KV.callboard_runs.>"}, subscribe: {deny: ["callboard.request.>", "callboard.emit.>"]}}'
    host = server_with(f"authorization {{ users: [{{user: u, password: p, permissions: {rules}}}] }}")
    finding = examine(f"nats://u:p@{host}")["permissions"]
    assert finding.status == "problem"
    assert re.findall(r'(\w+) to "([^"]*)"', finding.detail) == [
        ("publish", "$KV.callboard_runs.any"),
        ("subscription", "callboard.emit.>"),
        ("subscription", "callboard.request.>"),
    ]


@pytest.mark.parametrize(("more", "status"), [("", "warning"), (', "$SYS.REQ.USER.INFO"', "ok")])
def test_the_advised_permissions_suffice_and_are_not_guessed_at(server_with, more, status):
    publish = f'"callboard.>", "$JS.>", "$KV.>", "$O.>", "_INBOX.>"{more}'
    rules = f'{{publish: [{publish}], subscribe: ["callboard.>", "_INBOX.>"]}}'
    host = server_with(f"authorization {{ users: [{{user: u, password: p, permissions: {rules}}}] }}")
    assert examine(f"nats://u:p@{host}")["permissions"].status == status


def test_a_stream_that_drops_messages_and_a_full_account_are_problems(server_with):
    async def spoil(broker):
        jetstream = broker.connection.client.jetstream()
        await jetstream.update_stream((await jetstream.stream_info("callboard_log")).config, max_age=3600)
        await broker.append(Keyspace.LEDGER, "a", bytes(98_000), None)

    host = server_with("accounts { A: {jetstream: {max_file: 100000}, users: [{user: a, password: p}]} }")
    findings = examine(f"nats://a:p@{host}", spoil)
    assert (findings["streams"].status, findings["storage"].status) == ("problem", "problem")
    assert "callboard_log has a max_age" in findings["streams"].detail


def test_a_clock_that_differs_is_reported_with_its_direction(server_with, monkeypatch):
    class Slow(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(zone) - timedelta(hours=1)

    async def skew(_):
        monkeypatch.setattr(inspection, "datetime", Slow)

    finding = examine(server_with(""), skew)["clock"]
    assert (finding.status, "ahead of" in finding.detail) == ("problem", True)
