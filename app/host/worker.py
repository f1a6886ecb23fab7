"""Hosts a worker: a process that makes the attempts of a named queue, and nothing else."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from callboard.activities.catalog import builtin_activities
from callboard.activities.secrets.store import SecretStore
from callboard.actors.runtime.catalog.activity_offers import offer_as_worker
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.execution.worker import running_worker
from callboard.actors.runtime.protocol.settings import Settings
from callboard.client.addressing import Access, data_folder, find_server, from_environment
from callboard.host.connecting import board_on, store_on
from callboard.host.dependencies import provide_dependencies
from callboard.host.hosting import embedded_node
from callboard.observing import observe_worker
from callboard.sources.files import PathLike, Sources


@asynccontextmanager
async def working(
    sources: Sources,
    queues: Sequence[str],
    concurrency: int,
    settings: Settings,
    url: str | None,
    data: PathLike | None,
    access: Access,
) -> AsyncIterator[dict[str, str]]:
    """Gives the queue of each of its own activities: the first, unless the activity names one."""
    built_in = builtin_activities()
    own = {name: declared for name, declared in sources.activities.items() if name not in built_in}
    async with store_on(find_server(url, data, access), None, settings) as store, board_on(store) as board:
        data = None if url or from_environment("nats") else data_folder(data)
        await SecretStore(store, data).check_key()
        await offer_as_worker(store, {name: own[name] for name in own if own[name].queue in (None, *queues)}, queues[0])
        executable = {name: declared for name, declared in sources.activities.items() if declared.execute is not None}
        executor = Executor(executable, store.outside, concurrency)
        observe_worker(executor, board)
        provide_dependencies(executor, board, data, embedded_node)
        async with running_worker(store, board.session, executor, queues, concurrency, settings):
            yield {name: declared.queue or queues[0] for name, declared in own.items()}
