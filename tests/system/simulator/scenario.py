"""One seed: a workload on a cluster, havoc, and then the promises checked from outside.

Everything reports to a few tallies, each report with its sender and number. So a loss, a repeat or a swap anywhere
shows as a tally that does not count 0, 1, 2 for some sender. Events that nothing can take must each be one dead letter.
"""

import asyncio
import json
import logging
import random
import sqlite3
import traceback
from collections import Counter
from contextlib import closing
from unittest import mock

from system.simulator import family
from system.simulator.cluster import SKEW_SEC, Cluster
from system.simulator.havoc import Havoc
from system.simulator.loop import simulated
from system.simulator.streams import DOOR, PREFIX, TILL

from callboard.actors.behaviours import gate
from callboard.actors.runtime.backup import backup_file
from callboard.actors.runtime.backup.backup import Backup
from callboard.actors.runtime.backup.restore import Restore
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.node.event_intake import EventIntake
from callboard.actors.runtime.node.gateway import Gateway
from callboard.actors.runtime.partition import fold, passivation
from callboard.actors.runtime.protocol.mail import CatchUp
from callboard.actors.runtime.run import snapshot_policy
from callboard.actors.runtime.storage import cleaner, directory_store, run_store, run_writer, timer_buckets
from callboard.bus.outside import Incoming
from callboard.bus.store.store import Store
from callboard.spec.errors import Unavailable
from callboard.spec.program.refs import DEFAULT_NAMESPACE

TALLIES = ("tally-a", "tally-b", "vault")
PROGRESS_SEC = 120
"""Once the havoc is over, all work has to be done within this."""
CLOCKS_STEP, OWN_CLOCKS_AHEAD, ALL_CLOCKS_AHEAD, BLACKOUT, LATE_SNAPSHOTS = (range(n, 10**9, 8) for n in range(5))
"""The seeds that have each of these on top of the usual havoc. By chance alone they would be too rare to test for."""
UPGRADE = range(5, 10**9, 8)
"""These begin with a store that has to be migrated."""
KILLER = range(7, 10**9, 16)
"""These end with an activity that crashes its node."""

_PATIENCE_SEC = 3
_APPROVALS = ("approval", "approval", "door-approval")
_BELL = Publication(
    DEFAULT_NAMESPACE,
    "bell",
    None,
    "bell",
    """
    header:
      schema_version: 2.0.0
      workflow_name: bell
      metadata: {triggers: [{topic: bell, action: deliver, workflow_id: doorman}]}
    main: {set: []}
    """,
    "bell.yaml",
)


class Violation(AssertionError):
    pass


class Scenario:
    def __init__(self, seed, dice, faults):
        self.seed = seed
        self.dice = dice
        self.faults = faults
        self.violation = asyncio.get_running_loop().create_future()
        self.clusters = []
        self.expected = {}
        """For each sender, how many reports it will make."""
        self.acknowledged = Counter()
        self.verdict = None
        """What the approval must come to, and from when to when it was open. None if that is too close to call."""
        self.strays = []
        """The events that must become dead letters."""
        self.naps = {}
        self._blackout = None
        self._is_in_the_new_format = asyncio.Event()
        """What is under a limit cannot be rewritten in format 1. The stored formats' tests have real queues of that."""
        self.is_gentle = dice.random() < 0.2 and not any(seed in each for each in (BLACKOUT, LATE_SNAPSHOTS, UPGRADE))

    def complain(self, cause):
        if not self.violation.done():
            self.violation.set_result(cause)

    async def play(self):
        dice, cluster = self.dice, self._new_cluster()
        await cluster.deploy(dice.randint(1, 4))
        self._staff(cluster, dice.randint(1, 3))
        await cluster.as_client(lambda board: asyncio.gather(*(board.start("tally", id=name) for name in TALLIES)))
        # Each seed takes some of the work, so that there can be more seeds.
        some = dice.sample((self._send, self._emit, self._publish, self._sell, self._order, self._mix, self._ask), 3)
        some += dice.sample((self._collect, lambda board: family.start_and_terminate(board, dice)), 1)
        some += dice.sample((self._walk_in, self._walk_in, lambda _: asyncio.sleep(0)), 1)
        some += [self._move_the_door] * (dice.random() < 0.4)
        clients = [cluster.as_client(work) for work in (*some, self._start_relays, self._approve)]
        havoc = Havoc(cluster, self.faults)
        if self.seed in UPGRADE:
            await havoc.upgrade()
        self._is_in_the_new_format.set()
        backup = asyncio.create_task(self._back_up(cluster)) if dice.random() < 0.2 else None
        kinds_of_step = {
            CLOCKS_STEP: havoc.step_clocks,
            OWN_CLOCKS_AHEAD: havoc.set_own_clocks_ahead,
            ALL_CLOCKS_AHEAD: havoc.set_all_clocks_ahead,
        }
        steps = [self._nap_through(cluster, step()) for seeds, step in kinds_of_step.items() if self.seed in seeds]
        cluster.server.has_late_snapshots = self.seed in LATE_SNAPSHOTS
        await asyncio.gather(havoc.wreak(is_gentle=self.is_gentle), *steps)
        cluster.server.has_late_snapshots = False
        async with asyncio.timeout(PROGRESS_SEC):
            await asyncio.gather(*clients)
            copy = backup and await backup
            reports = await cluster.as_client(lambda board: self._final_reports(cluster, board))
            if sum(map(len, reports.values())) < sum(self.expected.values()):
                await asyncio.sleep(10)  # Two lists in a row can each fall between two of a limit's runs.
                reports = await cluster.as_client(lambda board: self._final_reports(cluster, board))
        assert {name: len(made) for name, made in reports.items()} == self.expected, reports
        self._check_calls(cluster, reports)
        self._check_timers(cluster, reports)
        if copy:
            await self._restore(cluster, *copy)
        elif self.seed in KILLER:
            await cluster.killer.hunt()
            self.faults["crash by an activity"] += cluster.killer.crashes

    def _new_cluster(self):
        self.clusters.append(Cluster(self.dice, self.faults, self.complain))
        return self.clusters[-1]

    def _staff(self, cluster, nodes):
        for role in ["node"] * nodes + ["worker"] * (cluster.has_workers * self.dice.randint(1, 2)):
            cluster.start(role)

    # The workload

    async def _dawdle(self):
        await asyncio.sleep(self.dice.choice((0, 0, 0.05, 0.5, 1.5)))

    async def _report(self, name, deliver):
        """Without waiting for each answer, so that order is the engine's to keep."""

        async def one(number):
            await deliver({"from": name, "number": number, "to": TALLIES[0], "padding": "x" * padding})
            self.acknowledged[name] = max(self.acknowledged[name], number + 1)

        self.expected[name], padding, calls = 8, self.dice.choice((0, 300)), []
        for number in range(8):
            calls.append(asyncio.create_task(one(number)))
            await self._dawdle()
        await asyncio.gather(*calls)

    async def _send(self, board):
        await self._report("sender", lambda data: board.run(TALLIES[0]).send("add", data))

    async def _emit(self, board):
        await self._report("emitter", lambda data: board.emit("default", "add", data))

    async def _mix(self, board):
        """One client's events and calls are in one order."""
        ways = lambda data: board.emit("default", "add", data), lambda data: board.run(TALLIES[0]).send("add", data)
        await self._report("mixer", lambda data: self.dice.choice(ways)(data))

    async def _ask(self, board):
        """A request from a plain client sees the event that was acknowledged before it, or says why it cannot."""
        gateway, self.expected["asker"] = Gateway(board.session, board.catalog, board.clock), 3
        ours = f"{PREFIX}.events.default.add", f"{PREFIX}.emit.default.add"
        subject = self.dice.choice((None, *ours, "till.sold", "door.paid", "door.paid"))
        tally = TALLIES[2 if subject == "door.paid" else 1]
        request = Incoming(f"{PREFIX}.request.default.tell", {"Callboard-Target": tally}, b"")
        await board.catalog.refresh()
        for number in range(3):
            report = {"from": "asker", "number": number, "to": tally}
            if subject:
                await self._store(board, subject, report)
            else:
                await self.clusters[0].as_client(lambda other, report=report: other.emit("default", "add", report))
            self.acknowledged["asker"] += 1
            while isinstance(seen := await _response_to(gateway, request), dict):
                assert seen["error"]["code"] == 503, seen
            assert report in seen, f"a request has missed {report}"
            await self._dawdle()

    async def _store(self, board, subject, data, headers=None):
        """Mostly without an id, by which a run would hide an event that was routed twice."""
        key = self.dice.randbytes(8).hex()
        headers = (headers or {}) | ({"Nats-Msg-Id": key} if self.dice.random() < 0.2 else {})
        body = data if isinstance(data, bytes) else json.dumps(data).encode()
        if subject.startswith(f"{PREFIX}.emit."):  # Each by way of another process, as a queue group shares them out.
            await self.clusters[0].as_client(lambda other: _emit_through(other, Incoming(subject, headers, body)))
        else:
            await board.store.outside.store(key, subject, headers, body)

    async def _store_reports(self, board, name, subject, other_subject, headers=None):
        self.expected[name] = 6
        for number in range(6):
            await self._store(board, subject, {"from": name, "number": number, "to": TALLIES[1]}, headers)
            self.acknowledged[name] += 1
            if self.dice.random() < 0.3:
                stray = f"{name}/{number}"
                is_unreadable = self.dice.random() < 0.5
                await self._store(board, *((subject, stray.encode()) if is_unreadable else (other_subject, stray)))
                if is_unreadable or other_subject.startswith(PREFIX):  # A user's other subjects are not ours to keep.
                    self.strays.append(stray)
            await self._dawdle()

    async def _publish(self, board):
        headers = self.dice.choice((None, {"Callboard-Target": TALLIES[1]}))
        events = f"{PREFIX}.{self.dice.choice(('events', 'emit'))}"
        await self._store_reports(board, "publisher", f"{events}.default.add", f"{events}.nowhere.add", headers)

    async def _collect(self, board):
        await self._store_reports(board, "collected", f"{PREFIX}.events.tray.put", f"{PREFIX}.events.nowhere.put")

    async def _sell(self, board):
        await self._store_reports(board, "till", "till.sold", "till.opened")

    async def _walk_in(self, board):
        await self._store_reports(board, "door", "door.opened", "door.shut")

    async def _move_the_door(self, board):
        """A topic that could reach the doorman takes the door's stream to the router, and its withdrawal away again."""
        for _ in range(self.dice.randint(1, 3)):
            await self._dawdle()
            try:
                (bell,) = await board.catalog.publish([_BELL])
            except Unavailable:
                continue
            await self._dawdle()
            await board.catalog.withdraw(bell)

    async def _order(self, board):
        await self._is_in_the_new_format.wait()
        for name in ("order-1", "order-2", "order-3", "order-4", "order-5"):
            self.expected[name] = 1
            subject = "till.ordered" if self.dice.random() < 0.2 else f"{PREFIX}.events.shop.ordered"
            await self._store(board, subject, {"name": name, "to": self.dice.choice(TALLIES)})
            self.acknowledged[name] = 1
            await self._dawdle()

    async def _nap_through(self, cluster, clock_steps):
        await asyncio.gather(cluster.as_client(self._nap), clock_steps)
        await cluster.as_client(self._nap)

    async def _nap(self, board):
        name = f"napper-{len(self.naps)}"
        naps = self.naps[name] = [self.dice.choice((0.3, 2, 3)) for _ in range(3)]
        await board.start("napper", {"name": name, "naps": naps}, id=name)

    async def _start_relays(self, board):
        for name in ("relay-1", "relay-2"):
            rounds = self.expected[name] = self.dice.randint(1, 3)
            given = {"to": self.dice.choice(TALLIES), "rounds": rounds, "pause": self.dice.choice((0.01, 4))}
            await board.start("relay", {"name": name, **given}, id=name)
            self.acknowledged[name] = rounds
            await self._dawdle()

    async def _approve(self, board):
        loop, name = asyncio.get_running_loop(), "approval"
        await self._dawdle()
        self.expected[name], began, run_id = 1, loop.time(), self.dice.choice(_APPROVALS)
        await board.start("approval", {"name": name, "to": TALLIES[1], "patience": _PATIENCE_SEC}, id=run_id)
        self.acknowledged[name] = 1
        delay_sec = self.dice.uniform(0, (0.3 if self.seed in BLACKOUT else 1.3) * _PATIENCE_SEC)
        await asyncio.sleep(delay_sec)
        if self.seed in BLACKOUT:  # The nodes come back after the deadline, and find the approval behind a backlog.
            self._blackout = asyncio.create_task(Havoc(self.clusters[0], self.faults).black_out(_PATIENCE_SEC))
            for number in range(12):
                self.strays.append(stray := f"backlog/{number}")
                await self._store(board, f"{PREFIX}.events.nowhere.add", stray)
        if run_id != name:
            await self._store(board, "door.yes", name)
        elif self.seed not in BLACKOUT and self.dice.random() < 0.5:
            await board.emit("desk", "yes", name)
        else:
            await self._store(board, f"{PREFIX}.events.desk.yes", name)
        is_late = delay_sec > _PATIENCE_SEC + 2 * SKEW_SEC
        if is_late or loop.time() < began + _PATIENCE_SEC - 2 * SKEW_SEC:
            self.verdict = not is_late, began, loop.time() + _PATIENCE_SEC

    # The checks

    async def _final_reports(self, cluster, board):
        """Each sender's, once only the tallies run and the partitions are shared out."""
        partitions, was_settled = range(len(board.session.mail_senders)), False
        while True:
            await asyncio.gather(*(board.session.call_partition(index, CatchUp()) for index in partitions))
            runs = await board.list()
            await family.end_what_is_left(board, runs)
            runs = [run for run in runs if run.workflow not in family.WORKFLOWS or run.state == "running"]
            # No node can tell this from a run that is poison. It takes an operator, and must lose nothing.
            if cluster.struck_at_a_mark >= 2 and (parked := [run.id for run in runs if run.state == "parked"]):
                assert (await board.run(parked[0]).status()).reason.startswith("node after node has died")
                await board.run(parked[0]).retry()
                cluster.struck_at_a_mark -= 2
                self.faults["retry of a run that was taken for poison"] += 1
                continue
            odd = [run for run in runs if run.state not in ("queued", "running", "completed")]
            assert not odd, [(run.state, await board.run(run.id).status()) for run in odd]
            owned = [index for member in cluster.members if member.node for index in member.node.drivers]
            is_shared = sorted(owned) == list(partitions)
            is_settled = is_shared and sorted(run.id for run in runs if run.state != "completed") == list(TALLIES)
            if is_settled and was_settled:  # A start may still be on its way from a trigger.
                break
            was_settled = is_settled
            await asyncio.sleep(0.5 if is_settled else 2)
        reports = {}
        for tally in TALLIES:
            for report in await board.run(tally).request("tell"):
                reports.setdefault(report["from"], []).append(report)
        for name, made in reports.items():
            assert [report["number"] for report in made] == list(range(len(made))), (name, made)
        letters = [letter async for letter in board.dead_letters]
        letters = [
            letter for letter in letters if letter.run not in _APPROVALS and "client that asked" not in letter.reason
        ]
        dead = Counter(letter.event and letter.event["data"] for letter in letters)
        is_restored = cluster is not self.clusters[0]  # It lacks what came after the backup.
        assert dead <= Counter(self.strays) if is_restored else dead == Counter(self.strays), (letters, self.strays)
        for member in cluster.members:
            for driver in member.node.drivers.values() if member.node else ():
                assert not driver.partition.waiting_queues()
        return reports

    def _check_calls(self, cluster, reports):
        for what, times in cluster.calls.items():
            assert times == 1 or (what.endswith("/safe") and not self.is_gentle), f"{what} ran {times} times"
        for name in ("relay-1", "relay-2"):
            for number, report in enumerate(reports[name]):
                assert cluster.calls[f"{name}/{number}/errand/safe"] >= 1
                for result, what in zip(
                    report["charged"], (f"{name}/{number}", f"{name}/{number}/errand"), strict=True
                ):
                    assert (result == what and cluster.calls[what]) or (result is None and not self.is_gentle), report

    def _check_timers(self, cluster, reports):
        if self.verdict is not None:
            is_in_time, since, until = self.verdict
            if not cluster.was_misled(since, until):
                assert reports["approval"][0]["approved"] == is_in_time, f"the approval came in time: {is_in_time}"
        for name, naps in self.naps.items():
            for number, nap_sec in enumerate(naps):
                before, after = (
                    cluster.first_called_at.get(f"{name}/{number}/{when}/safe") for when in ("before", "after")
                )
                if before and after and not cluster.was_misled(before, after):
                    assert after - before >= nap_sec - 2 * SKEW_SEC, f"{name}'s timer {number} fired early"

    # Backups

    async def _back_up(self, cluster):
        await asyncio.sleep(self.dice.uniform(0, 6))
        acknowledged, database = self.acknowledged.copy(), sqlite3.connect(":memory:")
        file = backup_file.BackupFile.new(database)
        process, link = cluster.connect("backup")
        return database, file, await process.spawn(Backup(Store(link), file).take(5)), acknowledged

    async def _restored(self, old, database, file, manifest):
        self.faults["restore"] += 1
        for process in old.processes:
            process.freeze()
        cluster = self._new_cluster()
        for name in (TILL, DOOR):
            stream = cluster.server.streams[name] = old.server.streams[name]
            stream.feeds.clear()
        with closing(database):
            restore = Restore(Store(cluster.connect("restore")[1]), file, manifest, self.dice.randint(1, 5))
            await restore.run(is_paused=False)
        self._staff(cluster, 1)
        if old.has_workers and not cluster.has_workers:
            cluster.start("worker")
        return cluster

    async def _restore(self, old, database, file, manifest, acknowledged):
        cluster = await self._restored(old, database, file, manifest)
        async with asyncio.timeout(PROGRESS_SEC):
            reports = await cluster.as_client(lambda board: self._final_reports(cluster, board))
        for name, count in self.expected.items():
            made = len(reports.get(name, ()))
            assert acknowledged[name] <= made <= count, (name, made)
            assert name in ("sender", "emitter", "publisher", "mixer", "asker", "collected", "door") or made in (
                0,
                count,
            ), (
                name,
                made,
            )
        assert all(times == 1 for what, times in cluster.calls.items() if not what.endswith("/safe"))


async def _emit_through(board, event):
    intake = EventIntake(PREFIX, board.catalog, board.session.troubles, print)
    while "error" in (answer := await _response_to(intake, event)):
        assert "the store is full" in answer["error"]["description"], answer
        await asyncio.sleep(0.1)
    await intake.drain()


async def _response_to(gateway, request):
    responses = asyncio.Queue()
    gateway.receive(request, lambda body, _: responses.put(body))
    return json.loads(await responses.get())


class _Errors(logging.Handler):
    def __init__(self, complain):
        super().__init__(logging.ERROR)
        self.emit = lambda record: complain(record.exc_info[1] if record.exc_info else record.getMessage())


async def _judge(kind, seed, dice, faults):
    loop, scenario = asyncio.get_running_loop(), kind(seed, dice, faults)
    loop.set_exception_handler(lambda _, details: scenario.complain(details.get("exception") or details["message"]))
    with (
        mock.patch.multiple(logging.getLogger("callboard"), handlers=[_Errors(scenario.complain)], propagate=False),
        mock.patch.object(Store, "report_damage", lambda _, *what: scenario.complain(f"taken for damaged: {what}")),
    ):
        play = asyncio.create_task(scenario.play())
        await asyncio.wait([play, scenario.violation], return_when=asyncio.FIRST_COMPLETED)
        cause = scenario.violation.result() if scenario.violation.done() else play.exception()
        course = loop.callbacks, loop.time()
        await end_all(scenario.clusters)
    return cause, course


async def end_all(clusters):
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    for process in (process for cluster in clusters for process in cluster.processes):
        process.fuse = None
        process.thaw()
    while tasks := asyncio.get_running_loop().unfinished_tasks():
        for task in tasks:
            task.cancel()
        await asyncio.sleep(0)


def simulate(seed, faults=None, kind=Scenario):
    """Raises Violation, or gives a fingerprint of the course that the seed took."""
    dice = random.Random(seed)
    # So that a few runs, and timers of a few seconds, take the ways of many and of distant ones.
    with (
        mock.patch.object(fold, "DISTANT_US", 2_000_000),
        mock.patch.object(timer_buckets, "_LEAD_US", 500_000),
        mock.patch.object(snapshot_policy, "SMALL_SNAPSHOT", dice.choice((0, 4096))),
        mock.patch.object(run_writer, "RIDING_BYTES", dice.choice((0, 16_000, 16_000))),
        mock.patch.object(run_store, "SMALLEST_CACHE_BYTES", 0),
        mock.patch.multiple(cleaner, _FEWEST_TO_MERGE=dice.choice((3, 5)), _RETENTIONS_UNTIL_COPIED=1),
        mock.patch.object(passivation, "_KEPT_AWAKE", dice.choice((0, 64))),
        mock.patch.object(directory_store, "_FEWEST_CHANGES", dice.choice((100, 20_000))),
        mock.patch.object(gate, "_BYTES_PER_TASK", dice.choice((0.01, 0.01, 1, 256))),
        simulated(dice) as loop,
    ):
        cause, course = loop.run_until_complete(_judge(kind, seed, dice, Counter() if faults is None else faults))
    if cause is not None:
        told = "".join(traceback.format_exception(cause)) if isinstance(cause, BaseException) else cause
        raise Violation(f"seed {seed} fails at {course[1]:.3f} s; repeat it with `make simulate ARGS={seed}`\n{told}")
    return course
