"""Runs in the store: leaving memory, coming back, distant timers, large values, and damage."""

import asyncio
from contextlib import suppress

import pykka
import pytest
from msgspec import structs
from support.rig import COUNTER, EAGER, until
from support.stored import LARGE, Filed

import callboard
from callboard.actors.behaviours.messages import Settled
from callboard.actors.runtime.protocol.formats import dump, encoded
from callboard.actors.runtime.protocol.mail import Flush, partition_of
from callboard.actors.runtime.protocol.records import decode_entry
from callboard.actors.runtime.protocol.settings import Pace
from callboard.actors.runtime.run import watchdog
from callboard.actors.runtime.run.run_actor import RunActor
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.bus.broker import Keyspace, NoAnswer

DAY = 86400


async def test_a_run_is_a_pykka_actor_that_stays_out_of_the_global_registry(rig, monkeypatch):
    await rig.deploy("counter", COUNTER)
    await rig.start_node()
    told, receive = [], RunActor.on_receive
    monkeypatch.setattr(RunActor, "on_receive", lambda actor, message: told.append(actor) or receive(actor, message))
    run = await rig.board.start("counter", id="a")
    await run.status()

    assert len(told) == 2
    assert told[0] is told[1]
    assert isinstance(told[0], pykka.Actor)
    assert pykka.ActorRegistry.get_all() == []


async def test_a_short_run_costs_one_write_and_no_read(rig):
    await rig.deploy("flow", "main: {activity: {type: note, input: {what: x}}}")
    node = await rig.start_node()
    asked = []

    def count(name, keyspace, call):
        if keyspace in (Keyspace.RUNS, Keyspace.LOG):
            asked.append((name, keyspace))
        return call()

    node.link.meddle = count
    await rig.board.execute("flow", id="chosen")
    await node.stop()

    assert asked == [("append", Keyspace.RUNS)]


async def test_an_idle_run_leaves_memory_and_its_next_event_brings_it_back(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node(EAGER)
    run = await rig.board.start("counter", id="a")

    for number in range(12):
        await until(lambda: not node.has_in_memory("a"))
        await run.send("add", number)

    assert await run.request("tell") == list(range(12))


async def test_idle_runs_with_distant_timers_add_nothing_to_a_partitions_state(rig):
    await rig.deploy("sleeper", "input: {days: 0}\nmain: {wait_for: {timeout_sec: '{{ days * 86400 }}'}}")
    node = await rig.start_node()
    runs = await asyncio.gather(*(rig.board.start("sleeper", {"days": 10 + n % 2 * 20}) for n in range(1000)))
    await rig.board.list()
    await node.stop()
    assert len((await rig.store.read_last(Keyspace.META, "partition.1")).data) < 500

    for ahead_days, ended in ((9.9, 0), (10.1, 500), (29.9, 500), (30.1, 1000)):
        rig.clock.ahead_sec = ahead_days * DAY
        node = await rig.start_node(EAGER)
        await asyncio.gather(*(run.result() for run in runs[:: 2 if ended == 500 else 1][:ended]))
        await until(lambda node=node: node.node.is_quiet)
        assert len(await rig.board.list(state="running")) == 1000 - ended
        await node.crash()
    await rig.start_node(EAGER)
    await until(lambda: _is_empty(rig, "timers"))


async def test_a_timer_that_is_put_off_is_not_filed_again_and_still_fires(rig):
    await rig.deploy(
        "watch",
        """
main:
  state_machine:
    initial_state: alive
    states: [{name: alive, timeout_sec: 86400}, {name: silent, is_terminal: true}]
    transitions:
      - {to_state: silent, trigger: {event_type: sys.timer}}
      - {to_state: alive, trigger: {event_type: ping}}
""",
    )
    node = await rig.start_node(EAGER)
    run = await rig.board.start("watch")
    for hours in range(1, 13):
        await rig.board.list()
        rig.clock.ahead_sec = hours * 3600
        await run.send("ping")
    await rig.board.list()
    assert len(await rig.items(Keyspace.LEDGER, "timers")) == 1

    for hours in (25, 35):
        await node.crash()
        rig.clock.ahead_sec = hours * 3600
        node = await rig.start_node(EAGER)
        await until(lambda node=node: node.node.is_quiet)
        assert (await run.status()).state == "running"
    await node.crash()
    rig.clock.ahead_sec = 37 * 3600
    await rig.start_node(EAGER)
    await run.result()


async def test_a_large_input_is_stored_once_while_its_run_makes_its_first_calls(rig):
    await rig.deploy(
        "flow", "input: {text: ''}\noutput: '{{ len(text) }}'\nmain: {activity: {type: note, input: {what: x}}}"
    )
    rig.gates["x"] = asyncio.Event()
    node = await rig.start_node()
    run = await rig.board.start("flow", {"text": "y" * 50_000})
    await rig.board.list()
    filed = await Filed.of(rig, run.id)
    assert (filed.part + await filed.last_piece()).count(b"y" * 50_000) == 1

    await node.crash()
    rig.gates["x"].set()
    await rig.start_node()
    assert await run.result() == 50_000


async def _is_empty(rig, key):
    return not await rig.items(Keyspace.LEDGER, key)


async def test_a_restart_does_not_extend_a_deadline(rig):
    await rig.deploy(
        "flow", "output: '{{ got }}'\nmain: {wait_for: {event: {}, timeout_sec: 172800}, output: {as: got}}"
    )
    node = await rig.start_node()
    run = await rig.board.start("flow")
    await node.crash()
    rig.clock.ahead_sec = 47 * 3600
    node = await rig.start_node()
    assert (await run.status()).state == "running"
    await node.stop()

    rig.clock.ahead_sec = 48 * 3600
    await rig.start_node()

    assert await run.result() is None


@pytest.mark.parametrize(("sent_after_sec", "expected"), [(50, "yes"), (70, None)])
async def test_after_an_outage_an_event_and_a_deadline_keep_their_real_order(rig, sent_after_sec, expected):
    wait = "{wait_for: {event: {}, timeout_sec: 60}, output: {data: '{{ _ and _[\"data\"] }}', as: got}}"
    await rig.deploy("flow", f"output: '{{{{ got }}}}'\nmain: {wait}")
    node = await rig.start_node()
    run = await rig.board.start("flow")
    await node.stop()
    rig.clock.ahead_sec = sent_after_sec
    run.post("approve", "yes", "default", None, None)
    await asyncio.gather(*(mail_sender.drain() for mail_sender in rig.session.mail_senders))

    rig.clock.ahead_sec = 500
    await rig.start_node()

    assert await run.result() == expected


async def test_a_failed_read_never_means_that_a_run_is_absent(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    await rig.board.start("counter", id="a")
    await node.stop()
    failures = iter(range(3))

    async def fail_at_first(name, keyspace, call):
        if keyspace is Keyspace.RUNS and next(failures, None) is not None:
            raise NoAnswer("no leader")
        return await call()

    await rig.start_node(meddle=fail_at_first)

    with pytest.raises(callboard.AlreadyStarted):
        await rig.board.start("counter", id="a")


async def test_a_run_that_is_slow_to_load_holds_up_no_neighbour_and_keeps_its_mail(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    slow = await rig.board.start("counter", id="slow")
    await node.stop()
    node = await rig.start_node(
        meddle=lambda _, keyspace, call: asyncio.Event().wait() if keyspace is Keyspace.RUNS else call()
    )
    sends = asyncio.gather(*(slow.send("add", number) for number in range(5)))

    for _ in range(20):  # Some of these share its partition.
        assert await (await rig.board.start("counter")).request("tell") == []
    assert len((await rig.stored("slow", "held"))["slow"]) == 5

    await node.crash()
    await rig.start_node()
    await sends
    assert await slow.request("tell") == list(range(5))


async def test_values_larger_than_a_message_pass_through_mail_journal_and_snapshot(rig):
    rig.broker.max_item_bytes = 2000
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    large = "0123456789" * 10_000
    await run.send("add", large)
    await node.crash()
    await (await rig.start_node(EAGER)).stop()
    await rig.start_node()

    assert await run.request("tell") == [large]


async def test_a_result_for_an_earlier_run_of_the_same_id_is_ignored(rig):
    await rig.deploy("child", "output: '{{ what }}'\nmain: {activity: {type: note, input: {what: '{{ what }}'}}}")
    await rig.deploy(
        "entity",
        """
        output: '{{ got }}'
        main:
          tasks:
            - {wait_for: {event: {}}, output: {as: order}}
            - {workflow: {ref: child, mode: sync, input: {what: '{{ order["data"] }}'}}, output: {as: got}}
        """,
    )
    opening = "{target_workflow_id: e, data: '{{ what }}', entity_workflow: {ref: entity, mode: detached}}"
    await rig.deploy("opener", f"main: {{emit_event: {opening}}}")
    rig.gates = {"first": asyncio.Event(), "second": asyncio.Event()}
    node = await rig.start_node()
    await rig.board.execute("opener", {"what": "first"})
    await until(lambda: rig.calls["first"])
    (old,) = node.node.executor.attempts
    await rig.board.run("e").terminate()
    await rig.board.execute("opener", {"what": "second"})
    await until(lambda: rig.calls["second"])

    rig.session.call("e", Settled(old.incarnation, old.operation, old.attempt, b"\xa5stale"))
    assert (await rig.board.run("e").status()).state == "running"
    rig.gates["second"].set()
    assert await rig.board.run("e").result() == "second"


async def test_a_corrupt_snapshot_parks_only_its_run_which_resumes_once_repaired(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    hurt, whole = [await rig.board.start("counter", id=name) for name in ("hurt", "whole")]
    await hurt.send("add", 1)
    await node.stop()
    filed = await Filed.of(rig, "hurt")
    await filed.replace_part(b"rubbish")
    node = await rig.start_node(EAGER)

    await hurt.send("add", 2)
    await until(lambda: not node.has_in_memory("hurt"))
    status = await hurt.status()
    assert (status.state, status.kept_event_count) == ("parked", 1)
    assert "cannot be read" in status.reason
    assert await whole.request("tell") == []
    with pytest.raises(callboard.Refused, match="stays parked"):
        await hurt.retry()

    await node.stop()
    await filed.replace_part(filed.part)
    await rig.start_node()
    await hurt.retry()
    assert await hurt.request("tell") == [1, 2]


async def test_a_replay_with_other_effects_parks_the_run(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    run = await rig.board.start("counter", id="a")
    await run.send("add", LARGE)
    await rig.board.list()
    await run.request("tell")
    await rig.board.list()
    await node.crash()
    filed = await Filed.of(rig, "a")
    *_, piece = await filed.pieces()
    altered = encoded(structs.replace(decode_entry(piece.entries[-1]), digest=1))
    await filed.replace_last_piece(dump(structs.replace(piece, entries=[*piece.entries[:-1], altered])))
    await rig.start_node()

    status = await run.status()
    assert status.state == "parked"
    assert "other effects" in status.reason


async def test_a_step_that_faults_loses_its_effects_and_keeps_its_message(rig):
    await rig.deploy(
        "flow",
        """
        main:
          tasks:
            - wait_for: {event: {}}
            - props: {execute_mode: parallel}
              tasks: [{activity: {type: note, input: {what: x}}}, {activity: {type: charge, input: {what: y}}}]
        """,
    )
    node = await rig.start_node(activities={"note": rig.activities["note"]})
    run = await rig.board.start("flow")
    await run.send("go")
    assert (await run.status()).state == "parked"
    await node.crash()
    assert not rig.calls

    await rig.start_node()

    assert await run.result() == {}
    assert rig.calls == {"x": 1, "y": 1}


async def test_an_endless_loop_and_a_runaway_expression_stop_no_neighbour(rig, monkeypatch):
    monkeypatch.setattr(watchdog, "COMPUTE_TIME", structs.replace(watchdog.COMPUTE_TIME, value=300))
    await rig.deploy("counter", COUNTER)
    await rig.deploy("spin", "main: {loop: {in: '{{ range(10**15) }}', do: {set: []}}}")
    await rig.deploy("regex", """main: {set: [{x: '{{ bool(re.match("(a+)+$", "a" * 60 + "b")) }}'}]}""")
    await rig.start_node()

    spinners = [await rig.board.start("spin") for _ in range(4)]
    runaway = await rig.board.start("regex")

    assert "CALLBOARD_MAX_COMPUTE_MS" in (await runaway.status()).reason
    for _ in range(4):
        assert await (await rig.board.start("counter")).request("tell") == []
    await spinners[0].cancel()
    assert (await spinners[0].status()).state == "cancelled"


async def test_a_checkpoint_that_was_cut_short_leaves_no_ended_run_listed_as_running(rig):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    node.link.meddle = lambda *what: asyncio.Event().wait() if what[:2] == ("append", Keyspace.META) else what[2]()
    run = await rig.board.start("counter", id="a")
    rig.session.call_partition(partition_of("a", 2), Flush()).cancel()
    await until(lambda: rig.items(Keyspace.LEDGER, "live"))
    await node.crash()
    await rig.start_node()

    await run.send("shut")

    assert await rig.board.list(state="running") == []


@pytest.mark.parametrize("is_filed_first", [False, True])
async def test_a_flood_of_new_waiting_runs_leaves_memory_before_it_is_filed(rig, is_filed_first):
    await rig.deploy("counter", COUNTER)
    node = await rig.start_node()
    runs = await asyncio.gather(*(rig.board.start("counter") for _ in range(400)))
    await rig.board.run(runs[-1].id).status()

    assert sum(node.has_in_memory(run.id) for run in runs) <= 2 * 64
    if is_filed_first:
        assert len(await rig.board.list(in_state="open")) == 400
    await asyncio.gather(*(run.send("add", run.id) for run in runs[::2]))
    await node.stop()
    await rig.start_node()
    assert [await run.request("tell") for run in runs] == [seen for run in runs[::2] for seen in ([run.id], [])]


@pytest.mark.parametrize("woken_by", ["events", "timers"])
async def test_a_flood_for_runs_that_are_not_in_memory_is_taken_as_they_are_loaded(rig, woken_by):
    count, loads_may_end = 3000, asyncio.Event()
    await rig.deploy("flow", "output: done\nmain: {wait_for: {event: {}, timeout_sec: 100}}")
    node = await rig.start_node()
    runs = await asyncio.gather(*(rig.board.start("flow", id=f"run-{number}") for number in range(count)))
    await node.stop()
    rig.clock.ahead_sec = 101 if woken_by == "timers" else 0

    async def hold_loads(name, keyspace, call):
        if keyspace is Keyspace.RUNS:
            await loads_may_end.wait()
        return await call()

    node = await rig.start_node(meddle=hold_loads)
    sends = asyncio.gather(*(run.send("end") for run in runs if woken_by == "events"))
    partition = node.partition_of("run-0")
    await until(lambda: partition.loads_wanted > 450 and node.node.drivers[0].is_asleep and not partition.has_work)
    held = len(await rig.stored("run-0", "held"))
    loads_may_end.set()
    await sends

    assert 500 < held < 1100
    assert await asyncio.gather(*(run.result() for run in runs)) == ["done"] * count


async def test_a_run_whose_listing_was_cut_short_is_not_left_as_running_when_it_expires(rig, monkeypatch):
    await rig.deploy("flow", "main: {wait_for: {event: {}, timeout_sec: 100}}")
    node = await rig.start_node()
    run = await rig.board.start("flow", id="a")
    await rig.board.list()
    await run.send("end")
    append, is_cut_short = RunIndex._append, asyncio.Event()

    async def stop_before_the_live_list(index, key, rows, now_us):
        if key.startswith("live") and rows:
            is_cut_short.set()
            await asyncio.Event().wait()
        await append(index, key, rows, now_us)

    with monkeypatch.context() as patch:
        patch.setattr(RunIndex, "_append", stop_before_the_live_list)
        listing = asyncio.create_task(rig.board.list())
        await is_cut_short.wait()
        listing.cancel()
        await node.crash()
    rig.clock.ahead_sec = 31 * 86400
    node = await rig.start_node(Pace(interval_sec=0.3))

    async def is_forgotten():
        with suppress(callboard.NoSuchRun):
            return not await run.status()
        return True

    await until(is_forgotten)
    assert await rig.board.list(state="running") == []
