"""The same readings at the same times give a monitor the same alarms, whether or not a node was up when they came.

Readings come on whole ticks. Each timer is a whole number of ticks and a bit, so no two things are ever tied.
"""

import asyncio
import json
import random
from collections import Counter

import pytest
from system.simulator.cluster import Cluster
from system.simulator.loop import EPOCH_SEC, simulated
from system.simulator.scenario import end_all
from system.simulator.streams import DOOR, PREFIX

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.partition import stepper
from callboard.bus.store.store import Store
from callboard.sources.files import Sources
from callboard.spec.program.activities import ActivityType, RetryPolicy, Terms

TICK_SEC = 4
TICKS = 14
FIRST_TICK_SEC = 8
READINGS = ("low", "high", "spike")
SEEDS_PER_TEST = 12


def random_states(dice):
    """Timers lead only onward, since one that repeats does not make up its rounds. A state that pages has none."""
    names = [f"s{index}" for index in range(dice.randint(2, 4))]
    states = {}
    for index, name in enumerate(names):
        on = {reading: dice.choice(names) for reading in READINGS if dice.random() < 0.7}
        has_timer = index + 1 < len(names) and dice.random() < 0.8
        if has_timer:
            on["sys.timer"] = dice.choice(names[index + 1 :])
        timeout_sec = dice.randint(0, 2) * TICK_SEC + 0.9 if has_timer else None
        states[name] = {"on": on, "timeout_sec": timeout_sec, "pages": index and not has_timer and dice.random() < 0.7}
    return states


def as_wfspec(name, states, stream):
    def state(name, row):
        tasks = [{"set": [{"_x": f'{{{{ alarms.append(["{name}", now().timestamp()]) }}}}'}]}]
        tasks += [{"activity": {"type": "page"}}] if row["pages"] else []
        timer = {"timeout_sec": row["timeout_sec"]} if row["timeout_sec"] else {}
        return {"name": name, "on_enter": {"tasks": tasks}, **timer}

    transitions = [
        {"from_state": origin, "to_state": to, "trigger": {"event_type": event_type}}
        for origin, row in states.items()
        for event_type, to in row["on"].items()
    ]
    tell = {"emit_event": {"reply_to": "{{ event }}", "data": "{{ alarms }}"}}
    machine = {
        "event_source_topic": name,
        "initial_state": "s0",
        "states": [state(*each) for each in states.items()],
        "transitions": [*transitions, {"trigger": {"event_type": "tell", "action": tell}}],
    }
    sources = [{"topic": name}]
    if stream:
        sources = [
            {"stream": stream, "subject": f"{stream.lower()}.{reading}", "as": {"topic": name, "event_type": reading}}
            for reading in READINGS
        ]
    triggers = [source | {"action": "start_or_deliver", "workflow_id": name} for source in sources]
    header = {"schema_version": "2.0.0", "workflow_name": name, "metadata": {"triggers": triggers}}
    return {"header": header, "context": {"alarms": []}, "main": {"state_machine": machine}}


class Plant:
    """Three monitors and their readings, and when the nodes are down."""

    def __init__(self, seed, folder):
        dice = random.Random(seed)
        self.partitions = dice.randint(1, 3)
        self.monitors = {topic: random_states(dice) for topic in ("boiler", "pump", "watch")}
        self.streams = {"pump": dice.choice((None, DOOR, DOOR))}
        """Another partition than the router's reads it, if there is one."""
        for name in ("boiler", "pump"):
            (folder / f"{name}.yaml").write_text(
                json.dumps(as_wfspec(name, self.monitors[name], self.streams.get(name)))
            )
        self.publications = list(Sources.of([folder / "boiler.yaml", folder / "pump.yaml"]).publications.values())
        self.readings = [
            {topic: dice.choice(READINGS) for topic in self.monitors if not tick or dice.random() < 0.55}
            for tick in range(TICKS)
        ]
        moments = sorted(dice.uniform(1, FIRST_TICK_SEC + (TICKS + 2) * TICK_SEC) for _ in range(dice.choice((2, 4))))
        self.outages = [(*moments[at : at + 2], dice.random() < 0.5) for at in range(0, len(moments), 2)]

    def alarms(self, seed, outages):
        dice = random.Random(seed)
        with simulated(dice) as loop:
            return loop.run_until_complete(self._run(dice, outages))

    async def _run(self, dice, outages):
        complaints = []
        cluster = Cluster(dice, Counter(), complaints.append)
        cluster.has_workers = False
        cluster.add_activity(ActivityType(name="page", fields=None, terms=lambda _: Terms(RetryPolicy()), execute=page))
        await cluster.deploy(self.partitions)
        await Catalog(Store(cluster.connect("deployer")[1]), {}).publish(self.publications)
        try:
            await asyncio.gather(cluster.as_client(self._publish), self._keep_a_node(cluster, outages))
            await asyncio.sleep(10 * TICK_SEC)
            alarms = await asyncio.wait_for(cluster.as_client(self._ask), 60)
            assert not complaints
            return alarms
        finally:
            await end_all([cluster])

    async def _publish(self, board):
        for tick, readings in enumerate(self.readings):
            await sleep_until(FIRST_TICK_SEC + tick * TICK_SEC)
            for topic, reading in readings.items():
                body = json.dumps({"states": self.monitors[topic]}).encode()
                stem = stream.lower() if (stream := self.streams.get(topic)) else f"{PREFIX}.events.{topic}"
                await board.store.outside.store(f"{topic}{tick}", f"{stem}.{reading}", {}, body)

    async def _keep_a_node(self, cluster, outages):
        node = cluster.start("node")
        for since_sec, until_sec, is_crash in outages:
            await sleep_until(since_sec)
            if not is_crash:
                node.told_to_stop.set()
                await asyncio.wait([node.task])
            node.process.freeze()
            await sleep_until(until_sec)
            node = cluster.start("node")

    async def _ask(self, board):
        """Each state that was entered, and in which tick."""
        entered = {topic: await board.run(topic).request("tell", topic=topic) for topic in self.monitors}
        return {
            topic: [(state, (at - EPOCH_SEC + 0.3) // TICK_SEC) for state, at in states]
            for topic, states in entered.items()
        }


async def page(*_):
    await asyncio.sleep(0.05)


async def sleep_until(time_sec):
    await asyncio.sleep(time_sec - asyncio.get_running_loop().time())


def differs(seed, folder):
    plant = Plant(seed, folder)
    expected, found = plant.alarms(seed, []), plant.alarms(seed, plant.outages)
    return None if found == expected else f"seed {seed}, down {plant.outages}:\n{found}\nwith no outage:\n{expected}"


@pytest.mark.parametrize("first", range(0, 3 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_outages_change_no_alarm(first, tmp_path):
    for seed in range(first, first + SEEDS_PER_TEST):
        assert differs(seed, tmp_path) is None


def test_they_do_if_events_do_not_wait_for_a_late_call(tmp_path, monkeypatch):
    monkeypatch.setattr(stepper, "_lag_after", lambda *_: None)

    assert any(differs(seed, tmp_path) for seed in range(3 * SEEDS_PER_TEST))
