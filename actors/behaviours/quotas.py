"""Limits as they apply to one start or call: the gates that it has to pass, and its priority there."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, Literal, TypeGuard

from msgspec import structs

from callboard.actors.behaviours.messages import Failure, Lineage, Quota, printable
from callboard.spec.expressions.keys import key_for
from callboard.spec.limits import UNTAKEN_EVENTS
from callboard.spec.program.flow_control import CallLimit
from callboard.spec.values import codec
from callboard.spec.wording import brief

GATE_PREFIX = "limit:"
TOKEN_BYTES = 12

_KEY_SHOWN = 80


def gates_of(name: str) -> str:
    """What the ids of the gates of that workflow or activity start with."""
    return f"{GATE_PREFIX}{name[:128]}:"


def digest_of(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()


def quota_for(
    kind: Literal["trigger", "workflow", "rate", "concurrency"],
    name: str,
    owner: str,
    key: Any,
    running: int | None,
    per_sec: float | None,
    max_queued: int | None = None,
) -> Quota:
    """`owner` tells the limit from all others, and stays the same across versions. Raises WorkflowError."""
    gate = gates_of(name) + digest_of(owner, codec.to_payload(key).hex())
    shown = None if key is None else printable(key[:_KEY_SHOWN] if isinstance(key, str) else brief(key))
    # A whole number comes back from the store as a float, and a replay's effects must have the same bytes.
    return Quota(gate, kind, name, shown, running, None if per_sec is None else float(per_sec), max_queued)


def room_in(quota: Quota) -> int:
    """How many tickets may wait. A run's state could not hold them without end."""
    return min(quota.max_queued or UNTAKEN_EVENTS.value, UNTAKEN_EVENTS.value)


def queue_full(quota: Quota) -> Failure:
    message = f"{in_words(quota)} has {room_in(quota):,} waiting in its queue, and takes no more"
    return Failure("QueueFull", message, code=429)


def in_words(quota: Quota) -> str:
    what = {"trigger": "the limit of a trigger", "workflow": "the limit"}.get(quota.kind, f"the {quota.kind}")
    return f"{what} of {quota.name!r}" + ("" if quota.key is None else f" for the key {quota.key!r}")


def quotas_of_call(
    activity_type: str, given: Mapping[str, Any], declared: Iterable[CallLimit], stated: Iterable[tuple[CallLimit, Any]]
) -> tuple[Quota, ...]:
    """Those that a task has `stated`, each with its key, replace the activity's own. Raises WorkflowError.

    The rate comes last, so that its permits are not held during another wait.
    """
    limits = {limit.kind: (limit, key) for limit, key in stated}
    limits |= {limit.kind: (limit, key_for(limit.key, given)) for limit in declared if limit.kind not in limits}
    return tuple(
        quota_for(kind, activity_type, f"{kind} of {activity_type}", key, limit.running, limit.per_sec)
        for kind, (limit, key) in sorted(limits.items())
    )


def is_priority(value: object) -> TypeGuard[int]:
    return type(value) is int and abs(value) < 10**18


def with_priority(lineage: Lineage, priority: int) -> Lineage:
    """It is an entry of `__sys_info__`, so children inherit it."""
    return structs.replace(lineage, info=codec.encode(codec.decode(lineage.info) | {"priority": priority}))


def priority_in(lineage: Lineage) -> int:
    priority = codec.decode(lineage.info).get("priority")
    return priority if is_priority(priority) else 0
