"""When a run gets a new snapshot, and when its log will do. Both are weighed in bytes of snapshot."""

from callboard.actors.runtime.protocol.filing import RIDING_BYTES

CHUNK_COST = 1024
"""Of reading one more chunk of a log."""
TASK_COST = 16
"""Of running a task again in a replay."""
SMALL_SNAPSHOT = 4096
"""Filing one this small costs less than reading a log to do without it."""
YOUNG_STEPS = 16


def log_outweighs(snapshot_bytes: int, replay_cost: int) -> bool:
    return replay_cost > snapshot_bytes and replay_cost > SMALL_SNAPSHOT


def is_due(snapshot_bytes: int, replay_cost: int, steps: int, *, is_busy: bool, is_staying: bool) -> bool:
    """At a checkpoint. `is_staying` says that the run is likely to be in memory still when its next message comes."""
    if is_busy and not snapshot_bytes and steps <= YOUNG_STEPS and replay_cost > RIDING_BYTES:
        return False  # It will soon end or come to rest. A snapshot now would hold its large input again for each call.
    return (snapshot_bytes <= SMALL_SNAPSHOT and not is_staying) or log_outweighs(snapshot_bytes, replay_cost)
