"""Temporal's development server on a SQLite file, with client and worker in one process."""

import asyncio
import json
import re
import subprocess
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import harness
from harness import HOST
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "peers"
TIMEOUT = timedelta(seconds=60)
DYNAMIC_CONFIG = {
    "frontend.enableServerVersionCheck": False,
    "frontend.rps": 100_000,
    "frontend.namespaceRPS": 100_000,
    "history.rps": 100_000,
    "matching.rps": 100_000,
    "frontend.persistenceMaxQPS": 100_000,
    "history.persistenceMaxQPS": 100_000,
    "matching.persistenceMaxQPS": 100_000,
    "history.transferProcessorMaxPollRPS": 100_000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "system.enableEagerWorkflowStart": True,
    "system.enableActivityEagerExecution": True,
}


@activity.defn
async def increment(x: int) -> int:
    return x + 1


def step(x: int, local: bool) -> Awaitable[int]:
    if local:
        return workflow.execute_local_activity(increment, x, start_to_close_timeout=TIMEOUT)
    return workflow.execute_activity(increment, x, start_to_close_timeout=TIMEOUT)


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, x: int, local: bool) -> int:
        for _ in range(3):
            x = await step(x, local)
        return x


@workflow.defn
class Fanout:
    @workflow.run
    async def run(self, n: int, local: bool) -> int:
        return sum(await asyncio.gather(*(step(x, local) for x in range(n))))


@workflow.defn
class Counter:
    def __init__(self) -> None:
        self.total = 0

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def event(self, amount: int) -> None:
        self.total += amount

    @workflow.update
    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


@workflow.defn
class Waiter:
    def __init__(self) -> None:
        self.values: list[int] = []

    @workflow.run
    async def run(self) -> int:
        await workflow.wait_condition(lambda: bool(self.values))
        return self.values[0] + 1

    @workflow.signal
    def event(self, x: int) -> None:
        self.values.append(x)


class Temporal:
    def __init__(self, client: Client, variant: str, server_version: str) -> None:
        self.name = f"temporal-{variant}"
        self.version = f"server {server_version}, sdk {version('temporalio')}"
        self.client = client
        self.local = variant == "local"

    async def steps(self, run: str, x: int) -> int:
        return await self.client.execute_workflow(
            Steps.run, args=[x, self.local], id=run, task_queue=QUEUE, request_eager_start=True
        )

    async def fanout(self, run: str, n: int) -> int:
        return await self.client.execute_workflow(
            Fanout.run, args=[n, self.local], id=run, task_queue=QUEUE, request_eager_start=True
        )

    async def create(self, entity: str) -> None:
        await self.client.start_workflow(Counter.run, id=entity, task_queue=QUEUE, request_eager_start=True)

    async def send(self, entity: str, amount: int) -> None:
        await self.client.get_workflow_handle(entity).signal(Counter.event, amount)

    async def request(self, entity: str, amount: int) -> int:
        return await self.client.get_workflow_handle(entity).execute_update(Counter.add, amount)

    async def park(self, run: str) -> None:
        await self.client.start_workflow(Waiter.run, id=run, task_queue=QUEUE, request_eager_start=True)

    async def wake(self, run: str, x: int) -> int:
        handle = self.client.get_workflow_handle_for(Waiter.run, run)
        await handle.signal(Waiter.event, x)
        return await handle.result()


@asynccontextmanager
async def start(folder: Path, variant: str, workload: str) -> AsyncIterator[Temporal]:
    binary = harness.TOOLS / "conda/bin/temporal"
    port, http_port, metrics_port = harness.free_ports(3)
    command: list[object] = [binary, "server", "start-dev", "--headless", "--db-filename", folder / "temporal.db"]
    command += ["--ip", HOST, "--port", port, "--http-port", http_port, "--metrics-port", metrics_port]
    command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
    for key, value in DYNAMIC_CONFIG.items():
        command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
    server_version = re.findall(r"Server ([\d.]+)", subprocess.check_output([binary, "--version"], text=True))[0]

    with harness.server(command, folder, port, {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}):
        client = await Client.connect(f"{HOST}:{port}")
        worker = Worker(
            client,
            task_queue=QUEUE,
            workflows=[Steps, Fanout, Counter, Waiter],
            activities=[increment],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_tasks=500,
            max_concurrent_activities=1_000,
            max_concurrent_local_activities=1_000,
            max_concurrent_workflow_task_polls=16,
            max_concurrent_activity_task_polls=16,
        )
        running = asyncio.create_task(worker.run())  # ends with the process
        await asyncio.sleep(1)
        if running.done():
            running.result()
        yield Temporal(client, variant, server_version)


if __name__ == "__main__":
    harness.main(start, ["local", "regular"])
