"""Holds a run to the limit on its state as it grows, without looking at the state after every step.

A snapshot would tell too late, and too little: a million empty branches, or one text held a million times, fill the
node's memory before or while it is made. So what a step may have added is summed, and the state is weighed when that
sum could have taken it over the limit.
"""

from typing import Any

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import Deliver, Message, Reply, Settled
from callboard.actors.behaviours.run import Run
from callboard.actors.behaviours.world import Fault
from callboard.actors.runtime.run.watchdog import Watch
from callboard.spec.limits import STATE_SIZE
from callboard.spec.values import plain

_ITEM_BYTES = 8
_CONTAINER_BYTES = 32
_STRUCT_BYTES = 128
"""For a frame, a call, an event and their like, each of which stands for several objects in memory."""
_BYTES_PER_SEC = 64 * 1024 * 1024
"""For parts too small for `keep` to count, made in memory that the process already had."""
_PATIENCE_PER_ITEM = 16
"""So that a run just under the limit does not spend its time being measured."""

_SMALL = frozenset({type(None), bool, int, float})
_CONTAINERS = (list, tuple, set, frozenset)


def headroom_after(run: Run, headroom: float, message: Message, kept_bytes: int, watch: Watch) -> float:
    """How much more the run may gain before it is weighed again. Raises Fault if it is over the limit."""
    headroom -= kept_bytes
    if watch.seconds:
        headroom -= watch.grown_bytes + watch.seconds * _BYTES_PER_SEC
    if type(message) is Settled:
        headroom -= len(message.value)
    elif type(message) is Deliver or type(message) is Reply:
        headroom -= len(message.event.data)
    if headroom >= 0 or run.behaviour.outcome is not None:
        return headroom
    if not run.behaviour.can_be_stored:  # Its coroutine cannot be weighed, but the events that it sends itself can.
        if run.core.mailbox.size > STATE_SIZE.value:
            raise Fault(STATE_SIZE.exceeded_by("the run's state"))
        return headroom
    weight, items = _weigh(run.stored())
    return max(STATE_SIZE.value - weight, items * _PATIENCE_PER_ITEM)


def _weigh(state: Struct) -> tuple[int, int]:
    weight = items = 0
    pending: list[Any] = [(state,)]
    while pending:
        parts = pending.pop()
        items += len(parts)
        is_flat = len(parts) >= plain.MANY and _SMALL.issuperset(map(type, parts))
        for part in () if is_flat else parts:
            cls = type(part)
            if cls is str or cls is bytes:
                weight += len(part)
            elif cls in _SMALL:
                continue
            elif cls is dict:
                weight += _CONTAINER_BYTES - _ITEM_BYTES * len(part)  # A key and its value are one item.
                pending += part, part.values()
            elif isinstance(part, _CONTAINERS):
                weight += _CONTAINER_BYTES
                pending.append(part)
            elif isinstance(part, Struct):
                weight += _STRUCT_BYTES
                pending.append(structs.astuple(part))
        if weight + items * _ITEM_BYTES > STATE_SIZE.value:
            raise Fault(STATE_SIZE.exceeded_by("the run's state"))
    return weight + items * _ITEM_BYTES, items
