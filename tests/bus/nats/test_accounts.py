"""A store in an account with limits, as a hosted NATS gives."""

import asyncio
from functools import partial

import msgspec
import pytest
from support.waiting import eventually
from system.faults.nats_cluster import NatsCluster

import callboard
from callboard.actors.runtime.catalog import catalog
from callboard.actors.runtime.protocol.settings import Settings
from callboard.bus.address import ServerAddress
from callboard.bus.broker import Keyspace
from callboard.bus.nats import trim_delay
from callboard.bus.nats.account import Usage, allowance_in
from callboard.bus.nats.quotas import MIB, Existing, Quota
from callboard.bus.outside import Incoming
from callboard.bus.store.store import Store
from callboard.host.doctor import diagnose
from callboard.host.node_settings import fitted_to
from callboard.spec.program.refs import parse_ref

CURRENT = (2, 15, 1)
ECHO = """
header: {schema_version: 2.0.0, workflow_name: echo}
input: {text: ""}
output: "{{ text }}"
main: {wait_for: {timeout_sec: 0}}
"""


@pytest.fixture
def account(any_server, server_with):
    def account(limits, server_limits=""):
        users = "users: [{user: a, password: p}]"
        return f"nats://a:p@{server_with(f'accounts {{ A: {{jetstream: {{{limits}}}, {users}}} }}', server_limits)}"

    return account


@pytest.fixture
def flow(tmp_path):
    (tmp_path / "echo.yaml").write_text(ECHO)
    return tmp_path / "echo.yaml"


@pytest.fixture
def client_of(open_broker):
    async def client_of(url):
        return (await open_broker(url, provision=False)).connection.client.jetstream()

    return client_of


async def sizes(client):
    return {info.config.name: info.config.max_bytes for info in await client.streams_info()}


async def finding(url):
    return next(found for found in await diagnose(ServerAddress(url), None) if found.check == "account")


async def test_most_of_what_is_unreserved_is_shared_out_once_and_a_raised_limit_stays(account, client_of, flow):
    url = account("max_file: 300MB, max_bytes_required: true")
    client = await client_of(url)
    await client.add_stream(name="theirs", max_bytes=100 * MIB)

    async def use():
        async with callboard.serve(flow, nats=url) as board:
            assert await board.execute("echo", {"text": "x" * 900_000}) == "x" * 900_000

    await asyncio.gather(use(), use())
    made = await sizes(client)
    assert len(made) == 18
    assert sum(made.values()) - 100 * MIB == pytest.approx(180 * MIB, abs=1000)
    assert {info.config.discard for info in await client.streams_info() if info.config.name != "theirs"} == {"new"}

    made["callboard_events"] += 10 * MIB
    await client.update_stream(
        (await client.stream_info("callboard_events")).config, max_bytes=made["callboard_events"]
    )
    async with callboard.serve(nats=url, dedupe=7):  # Which updates that stream.
        pass
    assert await sizes(client) == made
    assert (await finding(url)).status == "ok"


async def test_the_smallest_journal_is_trimmed_before_it_fills_up(account, client_of, open_broker, flow):
    url = account("max_file: 1GB, max_bytes_required: true")
    client = await client_of(url)
    subjects = ["callboard.journal.0"]
    await client.add_stream(name="callboard_journal_0", subjects=subjects, max_bytes=5 * MIB, discard="new")

    async def execute(board):
        for _ in range(10):
            await board.execute("echo", {"text": "x" * 50_000})

    async with callboard.serve(flow, nats=url, partitions=1) as board, asyncio.timeout(60):
        await asyncio.gather(*(execute(board) for _ in range(20)))
    assert (await fitted_to(await open_broker(url), Settings())).pace.most_journal_bytes * 8 < 2 * MIB

    await client.update_stream((await client.stream_info("callboard_journal_0")).config, max_bytes=MIB)
    assert (found := await finding(url)).status == "problem"
    assert "5.0 MiB" in found.advice


async def test_with_no_total_the_server_says_how_much_there_is(account, client_of):
    url = account("max_bytes_required: true", "max_file_store: 300MB")
    async with callboard.connect(url):
        made = await sizes(await client_of(url))
    assert len(made) == 17
    assert 128 * MIB <= sum(made.values()) <= 300 * MIB


async def test_no_stream_is_larger_than_the_account_allows(any_server, account, client_of):
    url = account("max_file: 1GB, disk_max_stream_bytes: 100MB, max_bytes_required: true")
    async with callboard.connect(url):
        made = (await sizes(await client_of(url))).values()
    # The oldest server holds all streams together to that limit.
    assert max(made) == 100 * MIB if any_server == "current" else sum(made) <= 100 * MIB


async def test_refilled_events_keep_their_limit(account, client_of, open_broker):
    url = account("max_file: 100MB, max_bytes_required: true")
    async with callboard.connect(url):
        made = await sizes(client := await client_of(url))
    await (await open_broker(url)).outside.refill_events(6, [Incoming("callboard.events.a.b", {}, b"1")])
    assert (await client.stream_info("callboard_events")).state.last_seq == 7
    assert await sizes(client) == made


@pytest.mark.parametrize(
    ("limits", "lack", "fitting"),
    [
        ("max_streams: 14", "needs 17 streams, and the NATS account allows 14, of which 1 is in other use", 2),
        ("max_file: 41MB, max_bytes_required: true", "needs 46.0 MiB, and the NATS account has 40.0 MiB", 3),
    ],
)
async def test_a_small_account_is_refused_before_anything_is_made(account, client_of, flow, limits, lack, fitting):
    url = account(limits)
    client = await client_of(url)
    await client.add_stream(name="theirs", max_bytes=MIB)
    for opening in (callboard.serve(flow, nats=url), callboard.connect(url)):
        with pytest.raises(callboard.Refused, match=f"{lack}.* --partitions {fitting},"):
            await opening.__aenter__()
    found = await finding(url)
    assert (found.status, lack in found.detail, f"--partitions {fitting}," in found.advice) == ("problem", True, True)
    assert list(await sizes(client)) == ["theirs"]

    for partitions in (fitting, None):
        async with callboard.serve(flow, nats=url, partitions=partitions) as board:
            assert await board.execute("echo", {"text": "a"}) == "a"
    assert (await finding(url)).status == "ok"


async def test_a_restore_is_refused_with_the_partitions_that_fit_and_then_works(account, client_of, flow, cli):
    url = account("max_file: 100MB, max_bytes_required: true, max_streams: 13")
    async with callboard.serve(flow, data=cli.folder / "old") as board:
        await board.execute("echo", {"text": "kept"}, id="one")
    assert cli("backup", "copy", "--data", "old").code == 0

    assert "needs 17 streams" in cli("restore", "copy", "--nats", url).refusal
    assert await sizes(await client_of(url)) == {}
    assert cli("restore", "copy", "--nats", url, "--partitions", 2).code == 0
    async with callboard.serve(nats=url) as board:
        assert await board.run("one").result() == "kept"


@pytest.mark.parametrize(("replicas", "is_tiered", "max_bytes"), [(1, False, 900), (3, False, 300), (3, True, 900)])
def test_only_a_tier_counts_one_copy(replicas, is_tiered, max_bytes):
    figures = {"storage": 30, "limits": {"max_storage": 900}}
    usage = msgspec.convert({"tiers": {"R3": figures}} if is_tiered else figures, Usage)
    allowance = allowance_in(usage, replicas, CURRENT)
    assert (allowance.max_bytes, allowance.used_bytes) == (max_bytes, 30 // replicas)


def test_a_store_that_gains_replicas_has_to_fit_its_new_tier():
    usage = msgspec.convert({"tiers": {"R1": {"streams": 17}, "R3": {"limits": {"max_streams": 10}}}}, Usage)
    empty = Quota("c", allowance_in(usage, 1, CURRENT), {}, None)
    existing = {need.stream.name: Existing(1, -1) for need in empty.missing(4)}
    assert Quota("c", allowance_in(usage, 1, CURRENT), existing, None).misfit(4) is None
    assert "needs 17 streams" in Quota("c", allowance_in(usage, 3, CURRENT), existing, None).misfit(4).detail
    with pytest.raises(callboard.Refused, match="its tiers are R1, R3"):
        allowance_in(usage, 2, CURRENT)


async def _all_know(boards, version):
    found = [await board.definitions.find(parse_ref("echo"), fresh=False) for board in boards]
    return {each.version for each in found} == {str(version)}


async def test_clients_need_no_consumer_and_are_told_of_a_deploy(account, cleanup, open_broker, flow, monkeypatch):
    monkeypatch.setattr(catalog, "_FRESH_SEC", 1e6)
    url = account("max_consumers: 1")
    node = await cleanup.enter_async_context(callboard.serve(flow, nats=url))
    boards = [await cleanup.enter_async_context(callboard.connect(url)) for _ in range(20)]
    async with asyncio.timeout(60):
        for version in (1, 2):
            await eventually(partial(_all_know, boards, version))  # The notice may still be on its way.
            runs = await asyncio.gather(*(board.start("echo", {"text": "a"}) for board in boards))
            assert {run.id.split(":")[1] for run in runs} == {str(version)}
            flow.write_text(ECHO + f"# {version}")
            await node.deploy(flow)
        assert {len(runs) for runs in await asyncio.gather(*(board.list() for board in boards))} == {40}

        store = Store(await open_broker(url))  # A long scan likes to have a consumer, and the node holds the only one.
        await asyncio.gather(*(store.append(Keyspace.LEDGER, "many", b"") for _ in range(100)))
        assert len([item async for item in store.scan(Keyspace.LEDGER, "many")]) == 100


async def test_a_replicated_store_keeps_history_as_long_as_its_replicas_need(
    any_server, tmp_path, monkeypatch, cleanup, open_broker
):
    monkeypatch.setattr(trim_delay, "_ANSWERS_SEC", 2 if any_server == "current" else 0.1)
    cluster = NatsCluster(tmp_path)
    cleanup.callback(cluster.kill)
    for server in cluster.servers:
        server.start()
    cluster.wait_until_healthy()
    single = await open_broker(cluster.urls[0], prefix="single")
    await (await open_broker(cluster.urls[0], provision=False)).provision(3)
    replicated = await open_broker(cluster.urls[0])  # As a node without --replicas does.

    brief = Settings(keep_finished_sec=1)
    assert (await fitted_to(single, brief)).keep_finished_sec == 1
    assert (await fitted_to(replicated, brief)).keep_finished_sec == (1 if any_server == "current" else 600)
