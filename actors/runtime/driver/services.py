"""What the partitions of one node share."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from msgspec import Struct, field

from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.cluster.membership import HEARTBEATS_PER_LEASE
from callboard.actors.runtime.driver.broker_reader import ReadBroker
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.execution.result_sender import ResultSender
from callboard.actors.runtime.partition.environment import QueueOf
from callboard.actors.runtime.partition.ready import Ready, TakenStep
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import AnswerBatch
from callboard.actors.runtime.protocol.settings import Settings
from callboard.bus.store.store import Store

StepListener = Callable[[TakenStep], None]
"""Called once a step is stored, and never for a replay."""


class Counters(Struct):
    """What this node has committed since it started."""

    commits: int = 0
    commit_sec: float = 0.0
    steps: int = 0
    attempts: int = 0
    runs_started: int = 0
    dead_letters: int = 0
    takeovers: int = 0
    runs_stopped: Counter[tuple[str | None, str]] = field(default_factory=Counter)
    """By workflow, and the state in which they ended or were parked."""

    def count(self, ready: Ready, commit_sec: float) -> None:
        assert ready.record is not None
        self.commits += 1
        self.commit_sec += commit_sec
        self.steps += ready.step_count
        self.attempts += len(ready.attempts)
        self.runs_started += ready.runs_started
        self.dead_letters += len(ready.record.dead_letters)
        for run in ready.stopped:
            self.runs_stopped[run.about.workflow, run.state] += 1

    def totals(self) -> dict[str, int]:
        totals = Counter(steps=self.steps, attempts=self.attempts, started=self.runs_started)
        for (_, state), count in self.runs_stopped.items():
            totals[state] += count
        return dict(totals)


class BackupWatch(Struct):
    is_running: bool = False
    """Nothing that it may have copied is to be pruned."""
    holds_still: bool = False


class Services(Struct, frozen=True):
    partitions: int
    store: Store
    catalog: Catalog
    executor: Executor
    result_sender: ResultSender
    clock: Clock
    """What the partitions go by, which may be a checked one."""
    settings: Settings
    observer: Callable[[], Observer]
    queue_of: QueueOf
    silence_sec: Callable[[str], float]
    """Of a node or a worker."""
    brokers_time_us: Callable[[], int | None]
    answer: Callable[[str, AnswerBatch], Awaitable[None]]
    wakeup: asyncio.Event
    counters: Counters
    read_broker: ReadBroker
    step_listeners: list[StepListener] = []
    backup: BackupWatch = field(default_factory=BackupWatch)
    compacting: set[object] = set()
    isolation_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    trial_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    has_left: Callable[[str], bool] = lambda _: False
    """Whether that node or worker stopped in order."""
    is_short_of_room: Callable[[], bool] = lambda: False
    """Whether the store is nearly full. Published events then wait in their streams."""

    @property
    def heartbeat_sec(self) -> float | None:
        """None for a node that is on its own."""
        return None if self.settings.lease_sec is None else self.settings.lease_sec / HEARTBEATS_PER_LEASE
