"""What an operator can set about a node."""

from msgspec import Struct

DEFAULT_PARTITIONS = 4


class Pace(Struct, frozen=True):
    """A checkpoint is due when any of the first three is reached."""

    interval_sec: float = 2.0
    journal_bytes: int = 1024 * 1024
    runs: int = 1000
    idle_sec: float = 30.0
    """A run that has had no message for this long leaves memory."""
    residents: int = 4096
    """Per partition. Past this, the runs that were used longest ago leave sooner."""


class Settings(Struct, frozen=True, kw_only=True):
    partitions: int | None = None
    """Fixed when a store is made. None takes what the store has, or the default."""
    keep_finished_sec: float = 30 * 86400
    dedupe_sec: float = 86400
    timer_grace_sec: float = 300
    stop_grace_sec: float | None = 10
    """How long a stopping node waits for attempts in flight. With None it saves nothing, as suits a store in memory."""
    pace: Pace = Pace()
