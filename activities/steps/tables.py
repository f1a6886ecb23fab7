"""Custom tables: what steps, the command line and the HTTP API can do with them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary, proxy

from callboard.activities.common.owners import OwnedKeys
from callboard.activities.steps.refusals import Taken, Unknown
from callboard.activities.steps.stored import as_stored, dump, key_word, load, time_text
from callboard.activities.steps.table_log import Caller, Change, TableLog
from callboard.activities.steps.table_rows import Edit, Row, Rows
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.tables.definitions import ROW_ID, TableDefinition
from callboard.spec.wording import brief

_T = TypeVar("_T")
_NAMES = "table-names"
_MOST_NAMESPACES = 1000
_OF_STORE: "WeakKeyDictionary[Store, dict[str, Tables]]" = WeakKeyDictionary()


class Tables:
    """Each call is atomic, and sees all that any process had finished before it. Calls raise Refused."""

    def __init__(self, store: Store, namespace: str = DEFAULT_NAMESPACE) -> None:
        self._store = OwnedKeys(store, namespace)
        self._logs: dict[str, TableLog] = {}

    @staticmethod
    def of(store: Store, namespace: str = DEFAULT_NAMESPACE) -> "Tables":
        """The one that all users of this store share, so that a table is in memory once."""
        if namespace not in (known := _OF_STORE.setdefault(store, {})):
            if len(known) >= _MOST_NAMESPACES:  # A request may name any.
                del known[next(iter(known))]
            known[namespace] = Tables(proxy(store), namespace)
        return known[namespace]

    async def define(self, definition: TableDefinition, *, replace: bool = True) -> None:
        """A table that exists keeps its rows, which must fit."""
        name = as_stored(definition.file())["name"]

        def decide(rows: Rows | None) -> Change | None:
            if rows is None:
                return Change("create", definition=definition)
            if not replace:
                raise Taken(f"the table {name!r} exists")
            if rows.definition == definition:
                return None
            try:
                rows.check_fits(definition)
            except Refused as refusal:
                raise Refused(f"table {name!r}: {refusal}") from None
            return Change("alter", definition=definition)

        # First, so that no crash leaves a table that cannot be listed.
        if await self._store.read_last(Keyspace.STATE, key := f"{_NAMES}.{key_word(name)}") is None:
            await self._store.append(Keyspace.STATE, key, dump(name))
        await self._log(name).submit(decide, lambda *_: None)

    async def definition(self, name: str) -> TableDefinition:
        return await self._look(name, lambda rows: rows.definition)

    async def definitions(self) -> list[TableDefinition]:
        found = []
        for name in sorted([load(item.data, str) async for _, item in self._store.scan(Keyspace.STATE, _NAMES)]):
            with suppress(Unknown):
                found.append(await self.definition(name))
        return found

    async def drop(self, name: str) -> None:
        """Its rows and its audit trail go with it."""
        await self._call(name, lambda _: Change("drop"), lambda *_: None)

    async def rows(
        self, name: str, where: Row | None = None, limit: int | None = None, offset: int = 0, *, with_ids: bool = True
    ) -> list[Row]:
        """Oldest first."""
        where, page = _object(where or {}, "'where'"), _page(limit, offset)

        def read(rows: Rows) -> list[Row]:
            return [_shown(rows, row_id, rows.rows[row_id - 1], with_ids) for row_id in rows.select(where)[page]]

        return await self._look(name, read)

    async def insert(self, name: str, given: Sequence[Row], caller: Caller | None = None) -> list[Row]:
        """All of them or none. Rows come back with their ids, unless the caller is a step."""
        if not isinstance(given, list | tuple):
            raise Refused(f"the rows must be an array of objects, not {brief(given)}")
        new = [_object(row, "a row") for row in given]
        return await self._edit(name, "insert", lambda rows: rows.inserts(new), caller)

    async def upsert(self, name: str, row: Row, key_fields: Sequence[str], caller: Caller | None = None) -> Row:
        row = _object(row, "a row")
        if not key_fields:
            raise Refused("an upsert needs 'key_fields' or 'keys', to tell which row it is about")
        if absent := [field for field in key_fields if field not in row]:
            raise Refused(f"the key field {absent[0]!r} is not among the columns that the upsert gives")

        def edits(rows: Rows) -> list[Edit]:
            oldest = rows.select({field: row[field] for field in key_fields})[:1]
            return rows.updates(oldest, row) if oldest else rows.inserts([row])

        return (await self._edit(name, "upsert", edits, caller))[0]

    async def update(self, name: str, where: Row, fields: Row, caller: Caller | None = None) -> int:
        """Says how many rows it selected."""
        if not where:
            raise Refused("an update needs 'where', or 'keys' and 'values', to select its rows")
        where, fields = _object(where, "'where'"), _object(fields, "'fields'")

        def decide(rows: Rows) -> Change | None:
            return _change("update", rows.updates(rows.select(where), fields))

        return await self._call(name, decide, lambda _, made: len(made.edits) if made else 0, caller)

    async def update_row(self, name: str, row_id: int | str, fields: Row) -> Row:
        fields, text = _object(fields, "the fields"), str(row_id)
        number = int(text) if text.isdecimal() and len(text) < 20 else 0

        def edits(rows: Rows) -> list[Edit]:
            if not 1 <= number <= len(rows.rows):
                raise Unknown(f"there is no row {brief(row_id)}")
            return rows.updates([number], fields)

        return (await self._edit(name, "update", edits, None))[0]

    async def audit(self, name: str, limit: int | None = None, offset: int = 0) -> list[dict[str, Any]]:
        """An entry for each row that each operation wrote, oldest first."""
        page = _page(limit, offset)
        await self.definition(name)
        entries: list[dict[str, Any]] = []
        async for change in self._log(name).changes():
            common = {"timestamp": time_text(change.at_us), "run_id": change.caller and change.caller.run_id}
            entries += (_audit_entry(edit) | common for edit in change.edits)
            if page.stop is not None and len(entries) >= page.stop:
                break
        return entries[page]

    def _log(self, name: str) -> TableLog:
        if name not in self._logs:
            self._logs[name] = TableLog(self._store, name)
        return self._logs[name]

    async def _look(self, name: str, read: Callable[[Rows], _T]) -> _T:
        return await self._call(name, lambda _: None, lambda rows, _: read(rows))

    async def _edit(
        self, name: str, operation: str, edits: Callable[[Rows], list[Edit]], caller: Caller | None
    ) -> list[Row]:
        def written(rows: Rows, made: Change | None) -> list[Row]:
            return [_shown(rows, edit.row_id, edit.after, caller is None) for edit in (made.edits if made else ())]

        return await self._call(name, lambda rows: _change(operation, edits(rows)), written, caller)

    async def _call(
        self,
        name: str,
        decide: Callable[[Rows], Change | None],
        answer: Callable[[Rows, Change | None], _T],
        caller: Caller | None = None,
    ) -> _T:
        def existing(rows: Rows | None) -> Rows:
            if rows is None:
                raise Unknown("it is not defined; deploy its file first")
            return rows

        def respond(rows: Rows | None, made: Change | None) -> _T | None:
            return None if made and made.operation == "drop" else answer(existing(rows), made)

        log = self._log(name)
        try:
            return cast("_T", await log.submit(lambda rows: decide(existing(rows)), respond, caller))
        except Refused as refusal:
            raise type(refusal)(f"table {name!r}: {refusal}") from None
        finally:
            if log.is_unused and self._logs.get(name) is log:  # Names that are only asked about must not pile up.
                del self._logs[name]


def _change(operation: str, edits: list[Edit]) -> Change | None:
    return Change(operation, edits) if edits else None


def _shown(rows: Rows, row_id: int, row: Row, with_id: bool) -> Row:
    return {ROW_ID: row_id} | rows.shown(row) if with_id else rows.shown(row)


def _audit_entry(edit: Edit) -> dict[str, Any]:
    after = edit.after if edit.before is None else {name: edit.after[name] for name in edit.before}
    operation = "insert" if edit.before is None else "update"
    return {"operation": operation, "row_id": edit.row_id, "before": edit.before, "after": after}


def _object(value: Any, subject: str) -> Row:
    if not isinstance(value, dict):
        raise Refused(f"{subject} must be an object, not {brief(value)}")
    return cast("Row", as_stored(value))


def _page(limit: int | None, offset: int) -> slice:
    if offset < 0 or (limit or 0) < 0:
        raise Refused("a limit or an offset cannot be negative")
    return slice(offset, None if limit is None else offset + limit)
