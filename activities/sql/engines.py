"""From a connection string to a pool, in which no task finds what an earlier one left on a connection."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, AsyncAdaptedQueuePool, NullPool, event, exc, make_url
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from callboard.activities.common import addresses
from callboard.spec.program.activities import ActivityContext

_POOL = {"poolclass": AsyncAdaptedQueuePool, "pool_size": 16, "max_overflow": 0, "pool_timeout": None}
_SQLITE_STEPS_BETWEEN_CHECKS = 100_000
_SQLITE_BUSY_SEC = 30
_POSTGRESQL_PORT = 5432
# psycopg and not asyncpg, because it lets the server read text as the column's type: a date in JSON is text.
_DRIVERS = {"postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg", "sqlite": "sqlite+aiosqlite"}


async def new_engine(connection_string: str) -> AsyncEngine:
    """Raises ValueError, which does not quote the string, or the refusal of its host."""
    url = _url_of(connection_string)
    for host, port in _hosts_of(url):
        await addresses.reachable(host, port)
    if url.get_backend_name() == "postgresql":
        engine = create_async_engine(
            url,
            **_POOL,
            pool_pre_ping=True,
            pool_reset_on_return=None,
            use_native_hstore=False,
            connect_args={"prepare_threshold": None},  # DISCARD ALL drops prepared statements.
        )
        event.listen(engine.sync_engine, "reset", _discard_session)
        return engine
    if url.get_backend_name() == "sqlite":
        engine = create_async_engine(url, **_POOL, connect_args={"timeout": _SQLITE_BUSY_SEC, "isolation_level": None})
        event.listen(engine.sync_engine, "checkout", partial(_check_file, Path(url.database or "")))
        return engine
    try:
        return create_async_engine(url, poolclass=NullPool)  # We know no way to clean its connections.
    except (exc.SQLAlchemyError, ImportError) as error:
        raise ValueError(f"{url.drivername!r} is not an installed asyncio driver of SQLAlchemy: {error}") from None


@asynccontextmanager
async def transaction(
    connection: AsyncConnection, context: ActivityContext, *, only_reads: bool
) -> AsyncIterator[None]:
    if connection.dialect.name != "sqlite":
        yield
        await connection.commit()
        return
    # SQLite works in a thread, which cancelling does not reach.
    driver: Any = (await connection.get_raw_connection()).driver_connection
    await driver.set_progress_handler(lambda: context.cancelled, _SQLITE_STEPS_BETWEEN_CHECKS)
    if only_reads:
        yield
        return
    try:
        await connection.exec_driver_sql("BEGIN")  # Python's sqlite3 would begin only before some kinds of statement.
        yield
        await connection.commit()
    finally:
        await connection.invalidate()  # Nothing else drops pragmas, temporary tables and the last row's id.


def _url_of(connection_string: str) -> URL:
    try:
        url = make_url(connection_string.strip())
    except (exc.ArgumentError, ValueError):
        raise ValueError("the connection string must be a URL, such as postgresql://user:password@host/name") from None
    url = url.set(drivername=_DRIVERS.get(url.get_backend_name(), url.drivername))
    if url.get_backend_name() == "postgresql" and "ssl" in url.query:  # asyncpg's name for it.
        return url.difference_update_query(["ssl"]).update_query_dict({"sslmode": str(url.query["ssl"])})
    return url


def _hosts_of(url: URL) -> list[tuple[str, int]]:
    """Every machine that the driver may try. A socket's folder is none."""
    if url.get_backend_name() == "sqlite":
        return []
    given = url.get_dialect()().create_connect_args(url)[1] if url.get_backend_name() == "postgresql" else {}
    written = [given.get("host") or url.host or os.environ.get("PGHOST", ""), given.get("hostaddr", "")]
    ports = str(given.get("port") or url.port or "").split(",")
    return [
        (host, int(ports[min(place, len(ports) - 1)] or _POSTGRESQL_PORT))
        for hosts in written
        for place, host in enumerate(hosts.split(","))
        if host and not host.startswith(("/", "@"))
    ]


def _discard_session(connection: Any, _record: object, state: Any) -> None:
    """Drops settings, temporary tables, advisory locks and the role, which a rollback leaves."""
    if not state.terminate_only:
        connection.rollback()
        connection.autocommit = True
        connection.cursor().execute("DISCARD ALL")
        connection.autocommit = False


def _check_file(path: Path, _connection: object, record: Any, _proxy: object) -> None:
    """A connection would go on reading a file that has been replaced."""
    inode = None
    with suppress(OSError):
        inode = path.stat().st_ino
    if record.info.setdefault("inode", inode) != inode:
        raise exc.DisconnectionError
