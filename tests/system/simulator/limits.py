"""One seed of work under limits: two nodes, havoc, and an operator who cancels, pauses and retries at random.

The times are the simulator's own. A result that a run has taken was made while that run, and that attempt, held a
place. So each run reports such times, and the spans between them must never overlap by more than a limit.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from system.simulator.cluster import SKEW_SEC
from system.simulator.havoc import Havoc
from system.simulator.scenario import PROGRESS_SEC, Scenario

from callboard import Refused, RunFilter
from callboard.actors.behaviours.quotas import GATE_PREFIX
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.storage.journal import Journal
from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import ActivityType, RetryPolicy, Terms
from callboard.spec.program.flow_control import CallLimit
from callboard.spec.program.refs import DEFAULT_NAMESPACE

_JOBS = 12
_SLACK_SEC = 4 * SKEW_SEC
"""Of a rate's second: a queue may move to a node with another clock, and work begins a little after it is stored."""

_JOB = """
    header:
      schema_version: 2.0.0
      workflow_name: job
      metadata:
        limit: {key: '{{ input["tenant"] }}', running: %(runs)d, per_sec: %(starts)d, max_queued: %(room)d}
        triggers:
          - {topic: jobs, event_type: plain, workflow_id: '{{ event["data"]["name"] }}'}
          - {topic: jobs, event_type: limited, workflow_id: '{{ event["data"]["name"] }}', limit: {running: 2}}
    input: {name: '', tenant: '', is_flaky: false}
    main:
      tasks:
        - activity: {type: mark, input: {name: '{{ name }}', began: '{{ now().timestamp() }}', of: '{{ tenant }}'}}
        - &work
          tasks:
            - {activity: {type: mark, input: {}}, output: {as: since}}
            - wait_for: {timeout_sec: 0.3}
            - {activity: {type: mark, input: {}}, output: {as: until}}
            - activity: {type: mark, input: {of: '{{ tenant }}', run: '{{ [name, since, until] }}'}}
            - loop:
                foreach: once
                in: [true, false]
                execute_mode: parallel
                do:
                  tasks:
                    - {activity: {type: look_over, input: {once: '{{ once }}'}}, output: {as: span}}
                    - activity: {type: mark, input: {call: '{{ span }}'}}
        - activity: {type: mark, input: {name: '{{ name }}', fails_once: '{{ is_flaky }}'}}
        - *work
"""
_BOSS = """
    header: {schema_version: 2.0.0, workflow_name: boss}
    input: {job: {}}
    main: {workflow: {ref: job, mode: sync, input: '{{ job }}'}}
"""
_DIGEST = """
    header:
      schema_version: 2.0.0
      workflow_name: digest
      metadata:
        triggers: [{topic: news, batch: {quiet_sec: 0.4, max_events: 3}, limit: {running: 1}}]
    input: {events: []}
    output: '{{ [each["data"] for each in events] }}'
    main: {set: []}
"""


def most_at_once(spans):
    """Each is who, since and until. Those of one holder count once."""
    return max((len({who for who, since, until in spans if since <= at < until}) for _, at, _ in spans), default=0)


def most_in_a_second(times):
    return most_at_once([(number, at, at + 1 - _SLACK_SEC) for number, at in enumerate(times)])


class LimitsScenario(Scenario):
    def __init__(self, seed, dice, faults):
        super().__init__(seed, dice, faults)
        self.most = {"runs": dice.randint(1, 3), "starts": dice.choice((1, 2, 100)), "room": dice.choice((2, 100))}
        self.most |= {"calls": dice.randint(1, 2), "rate": dice.choice((2, 3, 100))}
        self.only_kills = dice.random() < 0.6
        """If not, a process that was taken for gone may wake, and go on with an attempt that is no longer counted."""
        self.run_spans, self.starts = defaultdict(list), defaultdict(dict)
        self.call_spans, self.calls, self.has_failed = set(), [], set()

    async def play(self):
        cluster = self._new_cluster()
        await cluster.deploy(self.dice.randint(2, 4))
        texts = {"job": _JOB % self.most, "boss": _BOSS, "digest": _DIGEST}
        drafts = [
            Publication(DEFAULT_NAMESPACE, name, None, name, text, f"{name}.yaml") for name, text in texts.items()
        ]
        cluster.keep_finished_sec = 1e6
        self._staff(cluster, 2)
        await cluster.as_client(lambda board: board.catalog.publish(drafts))
        clients = [cluster.as_client(work) for work in (self._start_jobs, self._meddle, self._spread_news)]
        backup = asyncio.create_task(self._back_up(cluster)) if self.dice.random() < 0.2 else None
        for _ in range(2):
            await Havoc(cluster, self.faults).wreak(is_gentle=False, only_kills=self.only_kills)
        async with asyncio.timeout(3 * PROGRESS_SEC):
            await asyncio.gather(*clients)
            copy = backup and await backup
            await cluster.as_client(self._drain)
            await cluster.as_client(self._check_batches)
        self._check_limits()
        if copy:
            restored = await self._restored(cluster, *copy[:3])
            async with asyncio.timeout(3 * PROGRESS_SEC):
                await restored.as_client(self._drain)

    def _new_cluster(self):
        cluster, policy = super()._new_cluster(), RetryPolicy(max_attempts=1, timeout_sec=None)
        limits = CallLimit(running=self.most["calls"]), CallLimit(per_sec=self.most["rate"])
        for name, terms, execute in (
            ("mark", lambda _: Terms(policy), self._mark),
            ("look_over", lambda given: Terms(policy, given.get("once", False), limits=limits), self._look_over),
        ):
            cluster.add_activity(ActivityType(name=name, fields=None, terms=terms, execute=execute))
        return cluster

    # The activities

    async def _mark(self, given, _):
        if given.get("fails_once") and given["name"] not in self.has_failed:
            self.has_failed.add(given["name"])
            raise WorkflowError("it fails once", "Flaky")
        if "began" in given:
            self.starts[given["of"]][given["name"]] = given["began"]
        if "run" in given:
            self.run_spans[given["of"]].append(given["run"])
        if "call" in given:
            number, began, ended, once = given["call"]
            if once or self.only_kills:
                self.call_spans.add((number, began, ended))
        return asyncio.get_running_loop().time()

    async def _look_over(self, given, _):
        loop, number = asyncio.get_running_loop(), len(self.calls)
        self.calls.append(began := loop.time())
        await asyncio.sleep(self.dice.choice((0.01, 0.01, 0.3, 1)))
        return [number, began, loop.time(), given["once"]]

    # The workload

    async def _start_jobs(self, board):
        dice = self.dice
        for number in range(_JOBS):
            name = f"job-{number}"
            job = {"name": name, "tenant": dice.choice("aab"), "is_flaky": dice.random() < 0.4}
            with suppress(Refused):
                match dice.choice(("start", "start", "plain", "limited", "child")):
                    case "start":
                        await board.start("job", job, id=name, priority=dice.randint(0, 2))
                    case "child":
                        await board.start("boss", {"job": job}, id=name)
                    case event_type:
                        await board.emit("jobs", event_type, job)
            await asyncio.sleep(dice.choice((0, 0, 0, 0.5)))

    async def _meddle(self, board):
        for _ in range(25):
            await self._dawdle()
            run = board.run(f"job-{self.dice.randrange(_JOBS)}")
            with suppress(Refused):
                state = (await run.status()).state
                verbs = {"failed": ("retry",), "paused": ("resume", "resume", "cancel")}
                verb = self.dice.choice(verbs.get(state, ("cancel", "terminate", "pause", "pause", "status")))
                await getattr(run, verb)()
                self.faults[f"{verb} of a {state} run"] += verb != "status"

    async def _spread_news(self, board):
        for number in range(8):
            await board.emit("news", "item", number)
            await self._dawdle()

    async def _drain(self, board):
        """Ends only if every run gets its turn, and every queue finds that it has nothing left to remember."""
        everything, quiet_rounds = RunFilter(), 0
        while quiet_rounds < 3:
            await asyncio.sleep(2)
            rows, _ = await board.listing.rows(everything, is_wanted=lambda kind: kind.state != "completed")
            left = [row for row in rows if row.state not in ("cancelled", "terminated")]
            for row in left:
                # A child is retried by way of its parent, if that still wants it.
                if row.id.startswith("job-") or row.state == "parked":
                    with suppress(Refused):
                        verb = {"failed": "retry", "parked": "retry", "paused": "resume"}.get(row.state, "status")
                        await getattr(board.run(row.id), verb)()
            is_quiet = all(row.state == "failed" and not row.id.startswith(("job-", GATE_PREFIX)) for row in left)
            quiet_rounds = quiet_rounds + 1 if is_quiet else 0
        for partition in range(len(board.session.mail_senders)):
            assert (await Journal.read(board.store, partition)).fold.state.throttled == {}

    # The checks

    async def _check_batches(self, board):
        batches = [await board.run(run.id).result() for run in await board.list(workflow="digest")]
        assert [number for batch in sorted(batches) for number in batch] == list(range(8)), batches
        assert max(map(len, batches)) <= 3

    def _check_limits(self):
        most = self.most
        assert most_at_once(self.call_spans) <= most["calls"], sorted(self.call_spans)
        for tenant, spans in self.run_spans.items():
            assert most_at_once(spans) <= most["runs"], spans
            assert most_in_a_second(self.starts[tenant].values()) <= most["starts"], self.starts
        if self.only_kills:
            assert most_in_a_second(self.calls) <= most["rate"], self.calls
