"""What a node, or a worker, gives its activities."""

from collections.abc import Awaitable
from typing import Any

from callboard import relays, schedules
from callboard.activities.cache import ResultCache
from callboard.activities.manifests import Installed
from callboard.activities.secret_access import masking
from callboard.activities.secret_store import SecretStore
from callboard.activities.state_store import StateStore
from callboard.actors.runtime.clock import Clock
from callboard.actors.runtime.executor import Executor
from callboard.bus.store import Store
from callboard.client import Board
from callboard.sources import PathLike
from callboard.spec.activities import ActivityContext, ActivityType, Perform


def equip(executor: Executor, board: Board, data: PathLike | None) -> None:
    """`data` is the local server's folder, or None in memory and on a cluster."""
    store, clock = board.store, board.clock
    executor.facilities |= {Store: store, Clock: clock, Board: board}
    executor.facilities |= {SecretStore: SecretStore(store, data), StateStore: StateStore(store, clock.now_us)}
    executor.facilities[Installed] = Installed(executor.activities)
    executor.facilities |= relays.facilities(board) | schedules.facilities(board)
    executor.perform = _masked_and_cached(executor.perform, ResultCache(store, clock.now_us))


def _masked_and_cached(perform: Perform, cache: ResultCache) -> Perform:
    def around(declared: ActivityType, given: dict[str, Any], context: ActivityContext) -> Awaitable[Any]:
        if (occasion := context.occasion) is None or occasion.cache_for_sec is None:
            return masking(perform(declared, given, context), context)
        return cache.through(declared.name, given, context, lambda: masking(perform(declared, given, context), context))

    return around
