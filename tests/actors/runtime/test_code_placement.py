"""Runs go to the nodes that have their code, also in the middle of a deploy."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from support.rig import until

from callboard import Refused
from callboard.actors.runtime.cluster.code import Code
from callboard.actors.runtime.cluster.eligibility import eligible
from callboard.actors.runtime.cluster.membership import Heartbeat
from callboard.actors.runtime.protocol.formats import dump
from callboard.bus.broker import Keyspace
from callboard.host.admission import admit

LEASE_SEC = 20
ORDER = """
    @workflow
    async def order(ctx):
        await ctx.receive("paid")
        %s
        await ctx.receive("shipped")
        return "done"
"""
REFUND = """
    @workflow
    async def refund(ctx):
        return "refunded"
"""
PLAIN, PATCHED = ORDER % "pass", ORDER % 'ctx.patched("nap") and await ctx.sleep(0)'


def code(*workflows, namespace="default", **activities):
    return Code(namespace, {(namespace, name): "" for name in workflows}, activities)


def nodes_with(*codes):
    return [Heartbeat(str(age), "node", "elsewhere", 1, age, code=each) for age, each in enumerate(codes)]


@pytest.mark.parametrize(
    ("codes", "owners"),
    [
        ([code("a"), code("a")], "01"),
        ([code("a"), code("a", "b"), code("a", "b")], "12"),
        ([code("a", "b"), code("a"), code()], "0"),
        ([code("a", "old"), code("a", "new")], "0"),
        ([code("a"), code("b"), code("a", "c")], "2"),
        ([code("a"), code("a", namespace="other")], "0"),
        ([code(charge="1"), code(charge="2"), code()], "01"),
        ([code(charge="1"), code(namespace="other", charge="1"), code(namespace="other", charge="2")], "01"),
        ([code(render="1"), Code(delegated=frozenset({"render"}))], "01"),
    ],
)
def test_the_owners_have_all_the_code_of_the_oldest_node(codes, owners):
    assert "".join(node.member for node in eligible(nodes_with(*codes))) == owners


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sets(st.sampled_from("abcd")), min_size=2, max_size=6))
def test_a_newcomer_never_takes_code_out_of_service(names):
    nodes = nodes_with(*(code(*each) for each in names))
    before, after = eligible(nodes[:-1]), eligible(nodes)

    assert after
    assert all(new.code.covers(old.code) for new in after for old in before)
    assert eligible(nodes[::-1]) == after


@pytest.mark.parametrize(
    ("one", "other", "is_foreign"),
    [
        (code("a"), code("b"), True),
        (code("a", log="1"), code("a", namespace="other", log="1"), True),
        (code(charge="1"), code(namespace="other", charge="2"), True),
        (code("a", charge="1"), code("b", charge="2"), False),
        (code("a", "b"), code("a", "c"), False),
        (code("a"), code(), False),
    ],
)
def test_two_applications_are_told_from_two_releases(one, other, is_foreign):
    assert one.is_foreign_to(other) == other.is_foreign_to(one) == is_foreign


async def start(rig, source, **more):
    return await rig.start_node(lease_sec=LEASE_SEC, functions=await rig.deploy_code(source), **more)


async def shares(rig, *expected):
    """Of the nodes that have not stopped, oldest first."""
    await until(lambda: tuple(len(each.node.drivers) for each in rig.nodes if each.node.phase == "serving") == expected)


async def paid_orders(rig, prefix):
    """Enough for each partition to have some."""
    runs = [await rig.board.start("order", id=f"{prefix}-{n}") for n in range(6)]
    await asyncio.gather(*(run.send("paid") for run in runs))
    return runs


async def states(runs):
    return {(await run.status()).state for run in runs}


async def test_one_name_is_another_function_in_each_namespace(rig):
    named = "@workflow\nasync def order(ctx): return %r"
    shop, depot = await rig.deploy_code(named % "shop's", "shop"), await rig.deploy_code(named % "depot's", "depot")
    await rig.deploy_code(named % "nobody's", "idle")
    await rig.start_node(functions=shop | depot)

    for rig.board.namespace in ("shop", "depot"):
        assert await rig.board.execute("order") == f"{rig.board.namespace}'s"
    rig.board.namespace = "idle"
    assert "'order' of namespace 'idle' is not loaded" in (await (await rig.board.start("order")).status()).reason


async def test_a_release_that_adds_a_workflow_and_its_rollback_park_nothing(rig, caplog):
    old = await start(rig, PLAIN)
    runs = await paid_orders(rig, "early")

    new = await start(rig, PLAIN + REFUND)
    assert [await rig.board.execute("refund") for _ in range(6)] == ["refunded"] * 6
    await old.stop()
    back = await start(rig, PLAIN)
    await shares(rig, 2, 0)
    assert [(node.state, node.lacks) for node in await rig.board.nodes()] == [
        ("serving", []),
        ("standing_by", ["the Python workflow 'refund'"]),
    ]
    assert "it lacks the Python workflow 'refund'" in caplog.text
    await new.stop()
    await asyncio.gather(*(run.send("shipped") for run in runs))

    assert [await run.result() for run in runs] == ["done"] * 6
    assert not any(each.node.counters.totals().get("parked") for each in (old, new, back))


async def test_a_workflow_that_replaces_another_is_parked_only_until_the_roll_is_over(rig, caplog):
    old = await start(rig, PLAIN + REFUND.replace("refund(", "repay("))
    await start(rig, PLAIN + REFUND)
    run = await rig.board.start("refund")
    assert (await run.status()).parked_for == "missing_code"
    assert "that node lacks the Python workflow 'refund'" in caplog.text

    await old.stop()

    await until(lambda: rig.board.list(workflow="refund", state="completed"))


async def test_runs_that_took_a_new_branch_outlast_a_spell_on_an_old_node(rig):
    new = await start(rig, PATCHED)
    runs = await paid_orders(rig, "patched")
    old = await start(rig, PLAIN)
    await shares(rig, 1, 1)
    await asyncio.gather(*(run.send("shipped") for run in runs))
    assert await states(runs) == {"completed", "parked"}

    await old.stop()

    await until(lambda: new.node.counters.totals().get("completed") == 6)


async def test_a_rollback_resumes_the_runs_that_a_bad_release_parked_at_their_timers(rig):
    napping = "@workflow\nasync def nap(ctx):\n    %s\n    await ctx.sleep(60)"
    good = await start(rig, napping % "pass")
    run = await rig.board.start("nap")
    await good.stop()
    bad = await start(rig, napping % 'await ctx.emit("audit")')
    rig.clock.ahead_sec = 61
    await until(lambda: rig.board.list(state="parked"))

    await start(rig, napping % "pass")
    await bad.stop()

    await until(lambda: rig.board.list(state="completed"))
    assert await run.result() is None


async def test_a_rollback_leaves_no_idle_run_listed_as_parked(rig):
    good = await start(rig, PLAIN)
    await paid_orders(rig, "unfiled")
    await good.crash()
    bad = await start(rig, ORDER % 'await ctx.emit("audit")')
    assert len(await rig.board.list(state="parked")) == 6

    await start(rig, PLAIN)
    await bad.stop()

    async def all_are_running():
        return len(await rig.board.list(state="running")) == 6

    await until(all_are_running)


async def test_code_that_is_loaded_later_brings_the_partitions_and_resumes_runs(rig):
    first, _ = await start(rig, PLAIN), await start(rig, PLAIN)
    functions = await rig.deploy_code(REFUND)
    await asyncio.gather(*(rig.board.start("refund", id=f"refund-{n}") for n in range(6)))

    first.node.catalog.functions.update(functions)
    first.node.membership.heartbeat_soon()

    await until(lambda: first.node.counters.totals().get("completed") == 6)


async def test_a_node_without_partitions_takes_none_even_when_it_is_alone(rig):
    idle = await start(rig, PLAIN + REFUND, takes_partitions=False)
    owner = await start(rig, PLAIN)

    await shares(rig, 0, 2)
    assert not owner.node.has_successors
    await owner.stop()
    await until(lambda: len(idle.node.nodes) == 1)
    assert not idle.node.drivers


async def test_only_a_living_node_keeps_another_application_out(rig):
    [dead] = nodes_with(code("theirs"))
    await rig.store.append(Keyspace.MEMBERS, "beats", dump(structs.replace(dead, number=1)))
    await admit(rig.store, code("ours"), 0.05)

    admitting = asyncio.create_task(admit(rig.store, code("ours"), 2))
    for number in range(2, 10_000):
        await rig.store.append(Keyspace.MEMBERS, "beats", dump(structs.replace(dead, number=number)))
        if (await asyncio.wait([admitting], timeout=0.01))[0]:
            break

    with pytest.raises(Refused, match="lacks the Python workflow 'theirs'"):
        await admitting
