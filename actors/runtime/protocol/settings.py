"""What an operator can set about a node."""

import math

from msgspec import Struct

DEFAULT_PARTITIONS = 4
DEFAULT_LEASE_SEC = 5


class Pace(Struct, frozen=True):
    """A checkpoint is due when any of the first three is reached."""

    interval_sec: float = 2.0
    journal_bytes: int = 1024 * 1024
    runs: int = 1000
    most_journal_bytes: float = math.inf
    """Checkpoints are rarer while a partition's state is large, but never so rare that a limited journal fills."""
    idle_sec: float = 30.0
    """A run that has had no message for this long leaves memory."""
    isolation_sec: float = 2.0
    """How long an owner at first isolates its runs, or tries out suspect attempts.

    0 is never, as suits a store that would die with its node.
    """


class Settings(Struct, frozen=True, kw_only=True):
    partitions: int | None = None
    """Fixed when a store is made. None takes what the store has, or the default."""
    partitions_if_new: int = DEFAULT_PARTITIONS
    keep_finished_sec: float = 30 * 86400
    dedupe_sec: float = 86400
    timer_grace_sec: float = 300
    stop_grace_sec: float | None = 60
    """How long a stopping node waits for attempts in flight. With None it saves nothing, as suits a store in memory."""
    lease_sec: float | None = DEFAULT_LEASE_SEC
    """The silence after which others take over. With None the node sends no heartbeats, and does everything itself."""
    takes_partitions: bool = True
    routes: tuple[tuple[str, str], ...] = ()
    """Patterns of activity types, each with the queue that they go to."""
    memory_bytes: int = 256 * 1024 * 1024
    """For the runs of all its partitions: those that are live, those that are kept encoded, and the directories."""
    pace: Pace = Pace()
