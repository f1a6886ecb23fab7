"""DBOS, a library, on PostgreSQL or SQLite. Client and worker are one process."""

import asyncio
import logging
import os
import shutil
import sqlite3
import subprocess
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import harness
from dbos import DBOS, SetWorkflowID
from harness import HOST

FOREVER = 3_600


@DBOS.step()
def increment(x: int) -> int:
    return x + 1


@DBOS.step()
async def increment_async(x: int) -> int:
    return x + 1


@DBOS.workflow()
def steps(x: int) -> int:
    for _ in range(3):
        x = increment(x)
    return x


@DBOS.workflow()
async def fanout(n: int) -> int:
    return sum(await asyncio.gather(*(increment_async(x) for x in range(n))))


@DBOS.workflow()
async def counter() -> None:
    total = 0
    while message := await DBOS.recv_async(timeout_seconds=FOREVER):
        amount, reply_key = message
        total += amount
        if reply_key:
            await DBOS.set_event_async(reply_key, total)


@DBOS.workflow()
async def waiter() -> int:
    x: int = await DBOS.recv_async(timeout_seconds=FOREVER)
    return x + 1


class Dbos:
    def __init__(self, variant: str, database_version: str) -> None:
        self.name = f"dbos-{variant}"
        self.version = f"{version('dbos')}, {variant} {database_version}"
        self.threads = ThreadPoolExecutor(harness.IN_FLIGHT)

    async def steps(self, run: str, x: int) -> int:
        def call() -> int:
            with SetWorkflowID(run):
                return steps(x)

        return await asyncio.wrap_future(self.threads.submit(call))

    async def fanout(self, run: str, n: int) -> int:
        with SetWorkflowID(run):
            return await fanout(n)

    async def create(self, entity: str) -> None:
        with SetWorkflowID(entity):
            await DBOS.start_workflow_async(counter)

    async def send(self, entity: str, amount: int) -> None:
        await DBOS.send_async(entity, (amount, None))

    async def request(self, entity: str, amount: int) -> int:
        def call() -> int:
            reply_key = uuid.uuid4().hex
            DBOS.send(entity, (amount, reply_key))
            total: int = DBOS.get_event(entity, reply_key)
            return total

        return await asyncio.wrap_future(self.threads.submit(call))

    async def park(self, run: str) -> None:
        with SetWorkflowID(run):
            await DBOS.start_workflow_async(waiter)

    async def wake(self, run: str, x: int) -> int:
        await DBOS.send_async(run, x)
        result: int = await (await DBOS.retrieve_workflow_async(run)).get_result(polling_interval_sec=0.1)
        return result


@contextmanager
def postgres(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the URL and version of a new server with PostgreSQL's default settings."""
    tools = harness.TOOLS / "conda/bin"
    (port,) = harness.free_ports(1)
    owner: dict[str, Any] = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        owner = {"user": "nobody", "extra_groups": []}
        shutil.chown(folder, "nobody")
    initdb = [
        str(tools / "initdb"),
        "-D",
        "data",
        "-U",
        "peer",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "--no-locale",
        "--no-sync",
    ]
    subprocess.run(initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL, **owner)
    with harness.server([tools / "postgres", "-D", "data", "-h", HOST, "-p", port, "-k", ""], folder, port, **owner):
        while subprocess.call([tools / "pg_isready", "-q", "-h", HOST, "-p", str(port), "-U", "peer"]):
            time.sleep(0.05)
        release = subprocess.check_output([tools / "postgres", "--version"], text=True).split()[2]
        yield f"postgresql://peer@{HOST}:{port}/postgres?sslmode=disable&gssencmode=disable", release


@contextmanager
def sqlite(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the URL and version of a new database in WAL mode, still synced at every commit."""
    with closing(sqlite3.connect(folder / "dbos.db")) as database:
        database.execute("PRAGMA journal_mode=WAL")
        harness.check(database.execute("PRAGMA synchronous").fetchone(), (2,))  # FULL
    yield f"sqlite:///{folder / 'dbos.db'}", sqlite3.sqlite_version


@asynccontextmanager
async def start(folder: Path, variant: str, workload: str) -> AsyncIterator[Dbos]:
    with (postgres if variant == "postgres" else sqlite)(folder) as (url, database_version):
        DBOS(
            config={
                "name": "peers",
                "system_database_url": url,
                "log_level": "ERROR",
                "enable_otlp": False,
                "sys_db_pool_size": 5 if variant == "postgres" else 1,
                "db_engine_kwargs": {"pool_pre_ping": False},
                # SQLite only: every waiting workflow costs one query per interval.
                "notification_listener_polling_interval_sec": {"request": 0.01, "events": 0.2}.get(workload, 1.0),
                "notification_coalesce_sec": 0.001,
                "max_executor_threads": 4,
            }
        )
        DBOS.launch()
        try:
            yield Dbos(variant, database_version)
        finally:
            logging.disable()  # the workflows that never end are about to lose their database


if __name__ == "__main__":
    harness.main(start, ["postgres", "sqlite"])
