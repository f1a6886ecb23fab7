"""Runs SQL through SQLAlchemy, with a pool for each database that the node has used lately."""

import json
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from psycopg.types.numeric import Int4
from sqlalchemy import TextClause, bindparam, exc, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from callboard.activities.sql.engines import new_engine, transaction
from callboard.activities.sql.statements import Statement
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.program.activities import ActivityContext
from callboard.spec.values.json_form import json_form

_POOLS = 32
_ROWS_IN_A_FETCH = 1000
_STORABLE = (type(None), bool, int, float, Decimal, date, time, timedelta)

Row = Mapping[str, Any]


class Databases:
    def __init__(self) -> None:
        self.engines: OrderedDict[str, AsyncEngine] = OrderedDict()

    async def query(
        self, connection_string: str, statement: Statement, parameters: Row, context: ActivityContext
    ) -> dict[str, Any]:
        async with self._transaction(connection_string, statement, context) as connection:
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
                async for fetched in rows.partitions(_ROWS_IN_A_FETCH):
                    table.add(fetched)
                    if len(fetched) < _ROWS_IN_A_FETCH:
                        break
            return table.result()

    async def execute(
        self, connection_string: str, statement: Statement, batch: Sequence[Row], context: ActivityContext
    ) -> dict[str, Any]:
        async with self._transaction(connection_string, statement, context) as connection:
            # SQLAlchemy would take an empty batch for one statement without parameters.
            return {
                "row_count": (await connection.execute(*_bound(statement, batch, connection))).rowcount if batch else 0
            }

    @asynccontextmanager
    async def _transaction(
        self, connection_string: str, statement: Statement, context: ActivityContext
    ) -> AsyncIterator[AsyncConnection]:
        is_connected = False
        try:
            async with (await self._engine(connection_string)).connect() as connection:
                is_connected = True
                async with transaction(connection, context, only_reads=statement.is_one_select):
                    yield connection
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
            engine = await new_engine(connection_string)
            while len(self.engines) >= _POOLS and connection_string not in self.engines:
                await self.engines.popitem(last=False)[1].dispose()
            self.engines.setdefault(connection_string, engine)  # Another call may have been quicker.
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


def _bound(statement: Statement, batch: Sequence[Row], connection: AsyncConnection) -> tuple[TextClause, list[Row]]:
    dialect = connection.dialect.name
    bound: list[Row] = []
    for parameters in batch:
        if missing := statement.names.difference(parameters):
            name = min(missing)
            raise ValueError(f"no parameter is given for {'$' if name.isdecimal() else ':'}{name}")
        values = {}
        for name in statement.names:
            if name not in statement.lists:
                values[name] = _parameter(parameters[name], dialect)
            elif isinstance(parameters[name], list | tuple | set | frozenset | range):
                values[name] = [_parameter(item, dialect) for item in parameters[name]]
            else:
                raise ValueError(f"the parameter {name!r} follows IN, so it must be a list")
        bound.append(values)
    return text(statement.text).bindparams(*(bindparam(name, expanding=True) for name in statement.lists)), bound


def _parameter(value: Any, dialect: str) -> Any:
    if type(value) is int and dialect == "postgresql" and abs(value) < 2**31:
        return Int4(value)  # As a literal would be. psycopg picks smallint, in which 200 * 200 overflows.
    if isinstance(value, list | tuple | set | frozenset | range):
        value = list(value)
        if dialect == "postgresql" and not any(isinstance(item, dict) for item in value):
            return value  # An array.
    if isinstance(value, dict | list):
        return json.dumps(json_form(value), ensure_ascii=False)
    return json_form(value) if dialect == "sqlite" and isinstance(value, Decimal | date | time | timedelta) else value


class _Table:
    def __init__(self) -> None:
        self._columns: list[str] = []
        self._rows: list[dict[str, Any]] = []
        self._size = 0
        """A lower bound on the bytes that the result will take."""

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
