"""What a node, or a worker, gives its activities."""

from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import Any

from callboard.activities.builtin.embedded import Embedder
from callboard.activities.builtin.manifests import Installed
from callboard.activities.common.owners import Owners
from callboard.activities.secrets.access import masking
from callboard.activities.secrets.envelopes import Contents, seal
from callboard.activities.secrets.keys import SecretKeyError
from callboard.activities.secrets.store import SecretStore
from callboard.activities.state.cache import ResultCache
from callboard.activities.state.store import StateStore
from callboard.activities.steps.secret_texts import fill_in
from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.world import Sealed
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.run.stalls import ATTEMPT
from callboard.bus.store.store import Store
from callboard.client.board import Board
from callboard.client.scheduling import schedules
from callboard.host import relays
from callboard.host.embedding import NodeInMemory, StartNode
from callboard.sources.files import PathLike
from callboard.spec.program.activities import (
    ENVELOPE_DATA,
    ENVELOPE_KEY_NAME,
    SECRET_PATHS,
    ActivityContext,
    ActivityType,
    Perform,
)
from callboard.spec.program.refs import DEFAULT_NAMESPACE


def provide_dependencies(executor: Executor, board: Board, data: PathLike | None, start_node: StartNode) -> None:
    """`data` is the local server's folder, or None in memory and on a cluster."""
    store, clock = board.store, board.clock
    board.secrets.folder = None if data is None else Path(data).absolute()
    board.catalog.seal = partial(_seal, board.secrets)
    board.owners.namespace = partial(_namespace_at_work, board)
    executor.dependencies |= {
        Owners: board.owners,
        Store: store,
        Clock: clock,
        Board: board,
        SecretStore: board.secrets,
        StateStore: board.state,
        Installed: Installed(executor.activities),
        Embedder: NodeInMemory(executor, board, start_node),
    }
    executor.dependencies |= relays.dependencies(board) | schedules.dependencies(board)
    executor.perform = _masked_and_cached(executor.perform, ResultCache(store, clock.now_us, board.owners))


def _namespace_at_work(board: Board) -> str:
    return board.namespace if (attempt := ATTEMPT.get(None)) is None else attempt.namespace or DEFAULT_NAMESPACE


def _seal(secrets: SecretStore, text: str, family: str, expires_at_us: int | None) -> Sealed | Failure:
    try:
        envelope = seal(secrets.own_key().public, Contents(text, False, family, expires_at_us))
    except SecretKeyError as error:
        return Failure.of(error)
    return Sealed(envelope[ENVELOPE_DATA], envelope[ENVELOPE_KEY_NAME])


def _masked_and_cached(perform: Perform, cache: ResultCache) -> Perform:
    async def deferred(declared: ActivityType, given: dict[str, Any], context: ActivityContext) -> Any:
        from callboard.activities.routes.secrets import with_secrets  # It brings the routes language with it.

        return await perform(declared, with_secrets(given, context), context)

    async def filled_in(declared: ActivityType, given: dict[Any, Any], context: ActivityContext) -> Any:
        await fill_in(given, given.pop(SECRET_PATHS), context)
        return await perform(declared, given, context)

    def around(declared: ActivityType, given: dict[Any, Any], context: ActivityContext) -> Awaitable[Any]:
        if SECRET_PATHS in given:
            return masking(filled_in(declared, given, context), context)
        if (occasion := context.occasion) is not None and occasion.is_deferred:
            return masking(deferred(declared, given, context), context)
        if occasion is None or occasion.cache_for_sec is None:
            return masking(perform(declared, given, context), context)
        return cache.through(declared.name, given, context, lambda: masking(perform(declared, given, context), context))

    return around
