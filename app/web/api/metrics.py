"""Prometheus metrics. All are read when they are asked for, from counts that the node keeps in any case."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from aiohttp import web
from msgspec import structs
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from callboard.actors.behaviours.messages import printable
from callboard.actors.runtime.node.node import Node
from callboard.actors.runtime.protocol.trouble import TroubleKind
from callboard.bus.broker import Keyspace
from callboard.client.board import Board
from callboard.client.inbox import KINDS
from callboard.client.members import Member
from callboard.spec.errors import CallboardError
from callboard.spec.program.callers import about_the_whole_store
from callboard.web.api.declaring import Routes
from callboard.web.keys import NODE, RESPONSES, WORKFLOW_LABELS
from callboard.web.roles import needs

route = Routes("health")

MOST_WORKFLOWS = 200
"""Further names share the label `other`, so that generated names cannot flood a metrics server."""

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STORE_PATIENCE_SEC = 5
_MOST_DEAD_LETTERS = 10_000


class _Collected(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


@route("GET /metrics", sets_own_deadline=True)
@needs("viewer")
async def get_metrics(board: Board, request: web.Request) -> web.Response:
    """In Prometheus's text format."""
    with about_the_whole_store("the metrics"):
        return await _metrics(board, request)


async def _metrics(board: Board, request: web.Request) -> web.Response:
    node = request.app[NODE]
    labelled = request.app[WORKFLOW_LABELS]
    responses: Counter[tuple[str, str]] = Counter()
    for (resource, status), count in request.app[RESPONSES].items():
        responses["unknown" if resource is None else resource.canonical, str(status)] += count
    damaged_reads = {(keyspace.value,): board.store.damaged_reads[keyspace] for keyspace in Keyspace}
    metrics = [
        *_of_node(node, labelled),
        *await _of_store(board, labelled),
        _counter("damaged_reads", "Reads that met a damaged item.", ("keyspace",), damaged_reads),
        _counter("http_responses", "Responses of this process.", ("route", "status"), responses),
        *PROCESS_COLLECTOR.collect(),
    ]
    return web.Response(body=generate_latest(_Collected(metrics)), headers={"Content-Type": _TEXT_FORMAT})


def _label(workflow: str | None, labelled: set[str]) -> str:
    name = printable(workflow or "")[:128]
    if len(labelled) < MOST_WORKFLOWS:
        labelled.add(name)
    return name if name in labelled else "other"


def _of_node(node: Node, labelled: set[str]) -> Iterator[Metric]:
    counts = node.counters
    stopped: Counter[tuple[str, ...]] = Counter()
    for (workflow, state), count in counts.runs_stopped.items():
        stopped[_label(workflow, labelled), state] += count
    yield _counter("runs_started", "Runs started by this process.", (), {(): counts.runs_started})
    yield _counter("runs_stopped", "Runs that ended or were parked here.", ("workflow", "state"), stopped)
    yield _counter("steps", "Messages applied to runs.", (), {(): counts.steps})
    yield _counter("attempts", "Attempts of activities ordered.", (), {(): counts.attempts})
    yield _counter("dead_letters_made", "Events that became dead letters.", (), {(): counts.dead_letters})
    yield _counter("takeovers", "Partitions taken over.", (), {(): counts.takeovers})
    yield SummaryMetricFamily("callboard_commit_seconds", "Appends to journals.", counts.commits, counts.commit_sec)
    yield _gauge("attempts_in_flight", "Attempts under way.", (), {(): len(node.executor.attempts)})
    queued = sum(driver.partition.attempts_queued for driver in node.drivers.values())
    yield _gauge("attempts_queued", "Attempts that wait under a rate or a concurrency.", (), {(): queued})
    failures = {(name,): count for name, count in node.executor.failures.items()}
    yield _counter("attempts_failed", "Attempts that failed or timed out in this process.", ("activity",), failures)
    threads = {
        (name, state): count
        for name, use in node.executor.threads.use().items()
        for state, count in structs.asdict(use).items()
    }
    yield _gauge("blocking_calls", "Calls that hold a thread, or wait for one.", ("activity", "state"), threads)
    yield _gauge("partitions", "Partitions of the store.", (), {(): node.partitions})
    yield _gauge("partitions_owned", "Partitions that this process owns.", (), {(): len(node.drivers)})
    yield _gauge("runs_in_memory", "Runs that are loaded.", (), {(): node.runs_in_memory})
    found = node.trouble and node.trouble.kind
    troubles = {(kind,): kind == found for kind in get_args(TroubleKind)}
    yield _gauge("store_trouble", "Whether the store is full, frozen or stalled.", ("kind",), troubles)
    dropped = {(): node.monitor.events_dropped if node.monitor else 0}
    yield _counter("events_dropped", "Refused events whose publisher asked for no answer.", (), dropped)


def _of_members(members: list[Member], labelled: set[str]) -> Iterator[Metric]:
    """Also of the processes that serve no HTTP."""
    roles = {(role,): sum(member.role == role for member in members) for role in ("node", "worker")}
    yield _gauge("members", "Live processes of the cluster.", ("role",), roles)
    owned = {(member.id,): len(member.partitions) for member in members if member.role == "node"}
    yield _gauge("member_partitions", "Partitions that each node owns.", ("member",), owned)
    lacking = {(member.id,): len(member.lacks) for member in members if member.takes_partitions}
    yield _gauge("member_missing_code", "Workflows and activities that a node stands by for.", ("member",), lacking)
    misfits: Counter[tuple[str, str]] = Counter()
    for member in members:
        for found in member.misfits:
            misfits[member.id, _label(found.workflow, labelled)] += found.count
    yield _gauge("misfit_runs", "Live runs that a node's code would park.", ("member", "workflow"), misfits)
    unchecked = {(): sum(member.unchecked_runs for member in members)}
    yield _gauge("unchecked_runs", "Live runs that changed code has yet to be checked against.", (), unchecked)
    totals = {(member.id, what): count for member in members for what, count in member.totals.items()}
    yield _counter("member_work", "Each member's steps, attempts, starts and ends.", ("member", "what"), totals)


async def _of_store(board: Board, labelled: set[str]) -> list[Metric]:
    """The process's own figures matter most just when the store does not answer."""
    metrics: list[Metric] = []
    with suppress(TimeoutError, CallboardError):
        async with asyncio.timeout(_STORE_PATIENCE_SEC):
            census = await board.listing.census(with_ended=False, fresh=False)
            oldest_waits = await board.listing.oldest_waits()
            dead_letters = await board.dead_letters.count(most=_MOST_DEAD_LETTERS)
            triggers, members = await board.triggers(), await board.nodes()
        runs: Counter[tuple[str, ...]] = Counter()
        asking: Counter[tuple[str, ...]] = Counter()
        for kind, count in census.kinds.items():
            runs[_label(kind.workflow, labelled), kind.state] += count
            asking.update({(asked,): count for asked in kind.asks if asked in KINDS})
        lag: Counter[tuple[str, ...]] = Counter()
        states: Counter[tuple[str, ...]] = Counter()
        for trigger in triggers:
            states[_label(trigger.workflow, labelled), trigger.state] += 1
            lag[(_label(trigger.workflow, labelled),)] += trigger.lag or 0
        waits = {
            (_label(name, labelled),): oldest_waits[name] for name in sorted(oldest_waits, key=oldest_waits.__getitem__)
        }
        metrics = [
            *_of_members(members, labelled),
            _gauge("runs", "Runs in the store that have not ended.", ("workflow", "state"), runs),
            _gauge("runs_asking", "Runs that wait for a person.", ("kind",), asking),
            _gauge("oldest_wait_seconds", "The longest wait among a workflow's runs.", ("workflow",), waits),
            _gauge("dead_letters", f"Dead letters kept, up to {_MOST_DEAD_LETTERS}.", (), {(): dead_letters}),
            _gauge("trigger_lag", "Messages that a workflow's triggers have yet to look at.", ("workflow",), lag),
            _gauge("triggers", "Triggers that are live, or that something has stopped.", ("workflow", "state"), states),
        ]
    return [*metrics, _gauge("store_up", "Whether the store answered this scrape.", (), {(): bool(metrics)})]


def _counter(name: str, meaning: str, labels: tuple[str, ...], samples: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"callboard_{name}", meaning, labels=labels), samples)


def _gauge(name: str, meaning: str, labels: tuple[str, ...], samples: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"callboard_{name}", meaning, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Mapping[Any, float]) -> Metric:
    for labels, value in samples.items():
        family.add_metric(labels, value)
    return family
