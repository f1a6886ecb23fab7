"""Runs SQL through SQLAlchemy, with a pool for each database that the node has used lately."""

import json
import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import URL, Connection, NullPool, TextClause, bindparam, event, exc, make_url, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from callboard.activities import addresses
from callboard.activities.sql_text import Statement
from callboard.spec.activities import ActivityContext
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.json_form import json_form
from callboard.spec.limits import VALUE_SIZE

_POOLS = 32
_CONNECTIONS_IN_A_POOL = 16
_ROWS_IN_A_FETCH = 1000
_SQLITE_STEPS_BETWEEN_CHECKS = 100_000
_SQLITE_BUSY_SEC = 30
_POSTGRESQL_PORT = 5432
# psycopg and not asyncpg, because it lets the server read text as the column's type: a date in JSON is text.
_DRIVERS = {"postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg", "sqlite": "sqlite+aiosqlite"}
_STORABLE = (type(None), bool, int, float, Decimal, date, time, timedelta)

Row = Mapping[str, Any]


class Databases:
    def __init__(self) -> None:
        self.engines: OrderedDict[str, AsyncEngine] = OrderedDict()

    async def query(
        self, connection_string: str, statement: Statement, parameters: Row, context: ActivityContext
    ) -> dict[str, Any]:
        async with self._transaction(connection_string, context) as connection:
            clause, (values,) = _bound(statement, [parameters], connection)
            table = _Table()
            if not statement.is_one_select:
                result = await connection.execute(clause, values)
                if result.returns_rows:
                    table.name(result.keys())
                    table.add(result)
                return table.result()
            # Through a cursor, so that a table too large for a result is refused before it is all in memory.
            async with connection.stream(clause, values, execution_options={"yield_per": _ROWS_IN_A_FETCH}) as rows:
                table.name(rows.keys())
                async for fetched in rows.partitions():
                    table.add(fetched)
                    if len(fetched) < _ROWS_IN_A_FETCH:
                        break
            return table.result()

    async def execute(
        self, connection_string: str, statement: Statement, batch: Sequence[Row], context: ActivityContext
    ) -> dict[str, Any]:
        async with self._transaction(connection_string, context) as connection:
            # SQLAlchemy would take an empty batch for one statement without parameters.
            return {
                "row_count": (await connection.execute(*_bound(statement, batch, connection))).rowcount if batch else 0
            }

    @asynccontextmanager
    async def _transaction(self, connection_string: str, context: ActivityContext) -> AsyncIterator[AsyncConnection]:
        is_connected = False
        try:
            async with (await self._engine(connection_string)).connect() as connection:
                is_connected = True
                if connection.dialect.name == "sqlite":  # It runs in a thread, which cancelling does not reach.
                    driver: Any = (await connection.get_raw_connection()).driver_connection
                    await driver.set_progress_handler(lambda: context.cancelled, _SQLITE_STEPS_BETWEEN_CHECKS)
                yield connection
                await connection.commit()
        except exc.DBAPIError as error:  # Its own message would quote the parameters.
            kind = type(error).__name__ if is_connected and not error.connection_invalidated else "ConnectionError"
            state = getattr(error.orig, "sqlstate", None)
            raise WorkflowError(str(error.orig).strip(), kind, error_detail=state and {"sqlstate": state}) from None
        except exc.StatementError as error:
            raise ValueError(str(error.orig)) from None
        except OSError as error:
            raise WorkflowError(f"the database cannot be reached: {error}", "ConnectionError") from None

    async def _engine(self, connection_string: str) -> AsyncEngine:
        if connection_string not in self.engines:
            url = _url_of(connection_string)
            for host, port in _hosts_of(url):
                await addresses.reachable(host, port)
            while len(self.engines) >= _POOLS:
                await self.engines.popitem(last=False)[1].dispose()
            if connection_string not in self.engines:
                self.engines[connection_string] = _new_engine(url)
        self.engines.move_to_end(connection_string)
        return self.engines[connection_string]


@asynccontextmanager
async def open_databases() -> AsyncIterator[Databases]:
    databases = Databases()
    try:
        yield databases
    finally:
        for engine in list(databases.engines.values()):
            await engine.dispose()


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


def _new_engine(url: URL) -> AsyncEngine:
    """Only PostgreSQL can put a connection back as new, so the others get a new one each time."""
    if url.get_backend_name() == "postgresql":
        engine = create_async_engine(
            url,
            pool_size=_CONNECTIONS_IN_A_POOL,
            max_overflow=0,
            pool_timeout=None,
            pool_pre_ping=True,
            pool_reset_on_return=None,
            use_native_hstore=False,
            connect_args={"prepare_threshold": None},  # DISCARD ALL drops prepared statements.
        )
        event.listen(engine.sync_engine, "reset", _discard_session)
    elif url.get_backend_name() == "sqlite":
        arguments = {"timeout": _SQLITE_BUSY_SEC, "isolation_level": None}
        engine = create_async_engine(url, poolclass=NullPool, connect_args=arguments)
        event.listen(engine.sync_engine, "begin", _begin)
    else:
        try:
            engine = create_async_engine(url, poolclass=NullPool)
        except (exc.SQLAlchemyError, ImportError) as error:
            raise ValueError(f"{url.drivername!r} is not an installed asyncio driver of SQLAlchemy: {error}") from None
    return engine


def _discard_session(connection: Any, _record: object, state: Any) -> None:
    """Drops settings, temporary tables, advisory locks and the role, which a rollback leaves."""
    if not state.terminate_only:
        connection.rollback()
        connection.autocommit = True
        connection.cursor().execute("DISCARD ALL")
        connection.autocommit = False


def _begin(connection: Connection) -> None:
    """By itself Python's sqlite3 begins a transaction only before some kinds of statement."""
    connection.exec_driver_sql("BEGIN")


def _bound(statement: Statement, batch: Sequence[Row], connection: AsyncConnection) -> tuple[TextClause, list[Row]]:
    is_sqlite = connection.dialect.name == "sqlite"
    bound: list[Row] = []
    for parameters in batch:
        if missing := statement.names.difference(parameters):
            name = min(missing)
            raise ValueError(f"no parameter is given for {'$' if name.isdecimal() else ':'}{name}")
        values = {}
        for name in statement.names:
            if name not in statement.lists:
                values[name] = _parameter(parameters[name], is_sqlite)
            elif isinstance(parameters[name], list | tuple | set | frozenset | range):
                values[name] = [_parameter(item, is_sqlite) for item in parameters[name]]
            else:
                raise ValueError(f"the parameter {name!r} follows IN, so it must be a list")
        bound.append(values)
    return text(statement.text).bindparams(*(bindparam(name, expanding=True) for name in statement.lists)), bound


def _parameter(value: Any, is_sqlite: bool) -> Any:
    if isinstance(value, list | tuple | set | frozenset | range):
        value = list(value)
        if not is_sqlite and not any(isinstance(item, dict) for item in value):
            return value  # An array.
    if isinstance(value, dict | list):
        return json.dumps(json_form(value), ensure_ascii=False)
    return json_form(value) if is_sqlite and isinstance(value, Decimal | date | time | timedelta) else value


class _Table:
    def __init__(self) -> None:
        self._columns: list[str] = []
        self._rows: list[dict[str, Any]] = []
        self._size = 0
        """No more than the result will take."""

    def name(self, columns: Iterable[str]) -> None:
        """A name that comes again, as `id` does in a join, is numbered so that no value is lost."""
        written = list(columns)
        for column in written:
            name, number = column, 1
            while name in self._columns or (number > 1 and name in written):
                number += 1
                name = f"{column}_{number}"
            self._columns.append(name)

    def add(self, rows: Iterable[Sequence[Any]]) -> None:
        names_size = sum(len(name) + 2 for name in self._columns)
        for row in rows:
            self._rows.append(dict(zip(self._columns, map(self._stored, row), strict=True)))
            self._size += names_size
            if self._size > VALUE_SIZE.value:
                raise PermanentError(VALUE_SIZE.exceeded_by("the query's result"), "ValueError")

    def result(self) -> dict[str, Any]:
        return {"rows": self._rows, "columns": self._columns, "row_count": len(self._rows)}

    def _stored(self, value: Any) -> Any:
        if isinstance(value, _STORABLE):
            return value
        if isinstance(value, list | tuple):
            return [self._stored(item) for item in value]
        if isinstance(value, dict):
            return {self._stored(key): self._stored(item) for key, item in value.items()}
        plain = value if isinstance(value, bytes) else str(value)
        self._size += len(plain)
        return plain
