"""What the watchdog does short of parking a run, and the limit that covers the engine's own work."""

import asyncio
import inspect

import pytest
from msgspec import structs
from support.rig import COUNTER, until

from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.partition_records import load_journal_record
from callboard.actors.runtime.run import stacks, watchdog
from callboard.bus.broker import Keyspace
from callboard.spec.expressions import expression
from callboard.spec.expressions.libraries import re as re_library

SLOW = "{set: [{_sum: '{{ sum(k * k for k in range(50_000)) }}'}]}"


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(watchdog, "_SAMPLE_SEC", 0.001)


async def entries_by_record(rig, run_id):
    items = await rig.items(Keyspace.JOURNAL, str(partition_of(run_id, rig.partitions)))
    touches = (load_journal_record(item.data).touches.get(run_id) for item in items)
    return [touch.entries for touch in touches if touch]


async def test_a_slow_turn_is_cut_short_and_its_replay_is_cut_at_the_same_task(rig, monkeypatch):
    monkeypatch.setattr(watchdog, "_TURN_SEC", 0.005)
    call = "{activity: {type: note, input: {what: '{{ item }}'}, options: {async_mode: true}}}"
    rounds = f"{{loop: {{in: '{{{{ range(30) }}}}', do: {{tasks: [{SLOW}, {call}]}}}}}}"
    await rig.deploy("slow", f"main: {{tasks: [{rounds}, {{wait_for: {{event: {{event_type: go}}}}}}]}}")
    node = await rig.start_node()
    run = await rig.board.start("slow", id="slow")
    await until(lambda: len(rig.calls) == 30)
    assert any(entry.yielded_after for entries in await entries_by_record(rig, "slow") for entry in entries)

    await node.crash()
    await rig.start_node()
    await run.send("go")

    assert (await run.status()).state == "completed"


async def test_slow_steps_do_not_all_go_into_one_batch(rig, monkeypatch):
    monkeypatch.setattr(watchdog, "_TASKS_PER_SEC", 10**8)
    monkeypatch.setattr(watchdog.Watch, "slowness", 0)  # As for steps that each end within one sample.
    await rig.deploy("slow", COUNTER.replace("{set: [{_x: '{{ seen.append(event[\"data\"]) }}'}]}", SLOW))
    await rig.start_node()
    run = await rig.board.start("slow", id="slow")

    await asyncio.gather(*(run.send("add") for _ in range(30)))

    assert max(map(len, await entries_by_record(rig, "slow"))) < 15


async def test_copying_values_counts_against_the_step_and_not_against_what_a_task_computes(rig, monkeypatch):
    monkeypatch.setattr(watchdog, "COMPUTE_TIME", structs.replace(watchdog.COMPUTE_TIME, value=100))
    monkeypatch.setattr(watchdog, "STEP_TIME", structs.replace(watchdog.STEP_TIME, value=0.4))
    copies = ", ".join(["{copy: '{{ pairs }}'}"] * 2000)
    await rig.deploy("copier", f"input: {{pairs: []}}\nmain: {{set: [{copies}]}}")
    await rig.start_node()

    run = await rig.board.start("copier", {"pairs": [[1, 2]] * 10_000})

    assert "CALLBOARD_MAX_STEP_SECONDS" in (await run.status()).reason


@pytest.mark.parametrize(
    ("module", "function", "is_authors"),
    [
        (expression, "evaluate", True),
        (re_library, "drain", True),
        (expression, "drain", False),
        (watchdog, "evaluate", False),
    ],
)
def test_the_time_of_an_expression_and_of_what_it_left_lazy_is_the_authors(module, function, is_authors):
    names = {"__name__": module.__name__, "here": inspect.currentframe}
    exec(f"def {function}(): return here()", names)

    assert stacks.is_authors_code(names[function]()) is is_authors
