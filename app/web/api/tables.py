"""Custom tables and their rows."""

import msgspec
from msgspec import Struct

from callboard.client.board import Board
from callboard.spec.tables.definitions import TableDefinition
from callboard.web.api.declaring import Object, Paging, Routes, parsed
from callboard.web.roles import needs

route = Routes("tables")

_decode_object = msgspec.json.Decoder(Object).decode


class RowQuery(Paging):
    where: str | None = None
    """A JSON object of columns and the values that they must have."""


class Rows(Struct):
    rows: list[Object]


class RowUpdate(Struct):
    where: Object
    fields: Object


class Updated(Struct):
    updated: int


@route("POST /custom-tables", 201, gives=TableDefinition)
@needs("admin")
async def create_table(board: Board, body: TableDefinition) -> Object:
    """Define a table; 409 if the name is taken."""
    await board.tables.define(body, replace=False)
    return body.file()


@route("GET /custom-tables", gives=list[TableDefinition])
@needs("viewer")
async def list_tables(board: Board) -> list[Object]:
    """The definitions, by name."""
    return [definition.file() for definition in await board.tables.definitions()]


@route("GET /custom-tables/{name}", gives=TableDefinition)
@needs("viewer")
async def get_table(board: Board, name: str) -> Object:
    """One definition."""
    return (await board.tables.definition(name)).file()


@route("DELETE /custom-tables/{name}", gives=TableDefinition)
@needs("admin")
async def delete_table(board: Board, name: str) -> Object:
    """Its rows and its audit trail go with it."""
    file = await get_table(board, name)
    await board.tables.drop(name)
    await board.definitions.remove("table", board.namespace, name)
    return file


@route("GET /custom-tables/{name}/rows")
@needs("viewer")
async def list_rows(board: Board, name: str, query: RowQuery) -> list[Object]:
    """Oldest first, each with its `_id`."""
    where = None if query.where is None else parsed(query.where.encode(), _decode_object, "'where'")
    return await board.tables.rows(name, where, query.limit, query.offset)


@route("POST /custom-tables/{name}/rows", 201)
@needs("operator")
async def add_row(board: Board, name: str, body: Object) -> Object:
    """Insert one row."""
    return (await board.tables.insert(name, [body]))[0]


@route("POST /custom-tables/{name}/insert", 201)
@needs("operator")
async def insert_row(board: Board, name: str, body: Object) -> Object:
    """The same as posting to `rows`."""
    return await add_row(board, name, body)


@route("POST /custom-tables/{name}/bulk-insert", 201)
@needs("operator")
async def insert_rows(board: Board, name: str, body: Rows) -> list[Object]:
    """Insert all of the rows, or none."""
    return await board.tables.insert(name, body.rows)


@route("PATCH /custom-tables/{name}/rows/{row_id}")
@needs("operator")
async def change_row(board: Board, name: str, row_id: str, body: Object) -> Object:
    """Set these columns of one row."""
    return await board.tables.update_row(name, row_id, body)


@route("PUT /custom-tables/{name}/update")
@needs("operator")
async def update_rows(board: Board, name: str, body: RowUpdate) -> Updated:
    """Set `fields` on the rows that equal `where`."""
    return Updated(await board.tables.update(name, body.where, body.fields))


@route("GET /custom-tables/{name}/audit")
@needs("viewer")
async def get_table_audit(board: Board, name: str, query: Paging) -> list[Object]:
    """An entry for each change to a row, oldest first."""
    return await board.tables.audit(name, query.limit, query.offset)
