"""All that a partition is given from outside, besides what happens to it and the time."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from callboard.actors.behaviours.world import Observer
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol.filing import Place
from callboard.actors.runtime.protocol.settings import Settings
from callboard.actors.runtime.run.slot import Slot

QueueOf = Callable[[str], str | None]
"""Gives the queue that an activity type is routed to."""


class FiledRuns(Protocol):
    """What checkpoints have filed, as far as memory knows it."""

    def place_of(self, run_id: str) -> Place | None: ...

    def needs_loading(self, run_id: str) -> bool: ...

    def recall(self, run_id: str) -> Slot | None:
        """None if it needs loading. An id under which nothing is filed gives an empty slot."""


class Environment(Struct, frozen=True, kw_only=True):
    """The functions answer from memory."""

    index: int
    partitions: int
    settings: Settings
    catalog: Catalog
    random_bytes: Callable[[int], bytes]
    filed_runs: FiledRuns
    room_for_runs: Callable[[], int]
    """The bytes that its live runs may take."""
    queue_of: QueueOf
    observer: Callable[[], Observer]
    reports_steps: Callable[[], bool]
    """Whether anybody listens for `Ready.steps`."""
    is_short_of_room: Callable[[], bool]
    """While the store is nearly full, stored events are not routed. All else goes on, since it frees room."""
    brokers_time_us: Callable[[], int | None]
    """None if it is not known, and is taken to be the node's."""
    clock_skips: bool = False
    """If so, the broker's timestamps lag behind the runs' time, and say nothing of mail's place among timers."""
