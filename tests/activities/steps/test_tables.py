import asyncio

import pytest

from callboard.activities.steps import table_log
from callboard.activities.steps.refusals import Taken, Unknown
from callboard.activities.steps.tables import Tables
from callboard.bus.broker import Keyspace, NoAnswer
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.tables.definitions import table_definition

COLUMNS = [
    {"name": "sku", "type": "text", "required": True, "maxLength": 8},
    {"name": "count", "type": "integer"},
    {"name": "note", "type": "json"},
    {"name": "seen", "type": "timestamptz"},
]
STOCK = table_definition({"name": "stock", "fields": COLUMNS})


def row(sku, count=None, note=None):
    return {"sku": sku, "count": count, "note": note, "seen": None}


def step(node, operation, **given):
    return node("steps.table", table="stock", operation=operation, **given)


def tables_of(node):
    return Tables.of(node.dependencies[Store])


@pytest.fixture
def tables(runner, store):
    runner.run(Tables.of(store).define(STOCK))
    return Tables.of(store)


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(table_log, "SMALLEST_SEGMENT_BYTES", 600)


async def test_an_upsert_merges_into_the_oldest_equal_row_and_an_update_counts(attempt, tables):
    await step(attempt, "write", keys=["sku", "count"], values=["nail", 1], fields={"count": 2, "note": [True]})
    await step(attempt, "write", keys=["sku"], values=["nail"])

    assert await step(attempt, "upsert", keys=["sku"], values=["nail"], fields={"count": 3}) == row("nail", 3, [True])
    assert await step(attempt, "update", where={"count": None}, fields={"sku": "tack"}) == {"updated": 1}
    assert await step(attempt, "read", keys=["sku"], values=["tack"]) == [row("tack")]
    assert await step(attempt, "read", where={"note": [1]}) == []
    assert await step(attempt, "read", keys=["sku"], values=["tack"], where={"sku": "nail"}) == []
    trail = [(entry["row_id"], entry["before"], entry["after"]) for entry in await tables.audit("stock", offset=2)]
    assert trail == [
        (1, {"sku": "nail", "count": 2}, {"sku": "nail", "count": 3}),
        (2, {"sku": "nail"}, {"sku": "tack"}),
    ]


@pytest.mark.parametrize(
    ("operation", "given", "said"),
    [
        ("write", {"fields": {"sku": "a", "size": 1}}, "no column 'size'"),
        ("write", {"fields": {"sku": "a", "count": "1"}}, "takes a whole number, not '1'"),
        ("write", {"fields": {"sku": "a", "count": True}}, "takes a whole number"),
        ("write", {"fields": {"sku": "a", "seen": "today"}}, "ISO 8601"),
        ("write", {"fields": {"sku": "a" * 9}}, "at most 8 characters"),
        ("write", {"fields": {"sku": "\ud800"}}, "cannot be stored"),
        ("write", {"fields": {"count": 1}}, "'sku' is required"),
        ("write", {"keys": ["sku"]}, "1 'keys' but 0 'values'"),
        ("update", {"fields": {"count": 1}}, "needs 'where'"),
        ("update", {"where": {"count": 1}, "fields": {"sku": None}}, "'sku' is required"),
        ("upsert", {"fields": {"sku": "a"}}, "needs 'key_fields'"),
        ("upsert", {"fields": {"sku": "a"}, "key_fields": ["count"]}, "'count' is not among"),
        ("read", {"where": {"size": 1}}, "no column 'size'"),
    ],
)
async def test_a_bad_operation_fails_and_changes_nothing(attempt, tables, operation, given, said):
    with pytest.raises(PermanentError, match=said):
        await step(attempt, operation, **given)
    assert await tables.rows("stock") == []


async def test_rows_are_inserted_all_or_none_and_reached_by_id(tables):
    with pytest.raises(Refused, match="row 2: the column 'sku' is required"):
        await tables.insert("stock", [{"sku": "a"}, {}])
    assert [made["_id"] for made in await tables.insert("stock", [{"sku": "a"}, {"sku": "b"}])] == [1, 2]

    assert await tables.update_row("stock", "2", {"count": 10**30}) == {"_id": 2} | row("b", 10**30)
    assert await tables.rows("stock", limit=1) == [{"_id": 1} | row("a")]
    with pytest.raises(Unknown, match="no row"):
        await tables.update_row("stock", 0, {})


async def test_a_new_definition_is_taken_only_if_the_rows_fit_it(tables):
    await tables.insert("stock", [{"sku": "a", "count": 1}])
    with pytest.raises(Taken):
        await tables.define(STOCK, replace=False)
    with pytest.raises(Refused, match="'count', which would be lost"):
        await tables.define(table_definition({"name": "stock", "fields": COLUMNS[:1]}))

    await tables.define(table_definition({"name": "stock", "fields": [*COLUMNS[:2], {"name": "bin", "type": "text"}]}))

    assert await tables.rows("stock", with_ids=False) == [{"sku": "a", "count": 1, "bin": None}]


async def test_nodes_that_write_at_once_lose_nothing_and_never_insert_a_key_twice(new_node, short_segments):
    nodes = [await new_node() for _ in range(3)]
    await tables_of(nodes[0]).define(STOCK)

    async def work(node, lane):
        for number in range(12):
            await step(node, "upsert", keys=["sku"], values=[f"k{number}"], fields={"count": lane})
            await step(node, "write", fields={"sku": "log"})

    await asyncio.gather(*(work(node, lane) for node in nodes for lane in range(3)))

    views = [await step(node, "read") for node in [*nodes, await new_node()]]
    assert sorted(made["sku"] for made in views[0]) == sorted([f"k{number}" for number in range(12)] + ["log"] * 108)
    assert all(view == views[0] for view in views)
    assert len(await tables_of(nodes[1]).audit("stock")) == 216


async def test_an_attempt_made_again_on_any_node_at_any_later_time_changes_nothing(new_node, short_segments):
    node = await new_node()
    await tables_of(node).define(STOCK)
    first = {"key": "first", "began": "000", "fields": {"sku": "a", "count": -1}}
    assert await asyncio.gather(step(node, "write", **first), step(node, "write", **first)) == [row("a", -1)] * 2
    for number in range(1, 200):
        await step(node, "update", began=f"{number:03}", where={"sku": "a"}, fields={"count": number})

    for again in (node, await new_node()):
        assert await step(again, "write", **first) == row("a", -1)
        assert await step(again, "read") == [row("a", 199)]


class Counting(MemoryBroker):
    appends = bytes_read = 0
    loses_answers = False

    async def append(self, keyspace, key, data, after):
        sequence = await super().append(keyspace, key, data, after)
        self.appends += 1
        if self.loses_answers:
            raise NoAnswer
        return sequence

    async def read_next(self, *place):
        return self.counted(await super().read_next(*place))

    async def read_last(self, *place):
        return self.counted(await super().read_last(*place))

    async def read_page(self, *place):
        return [(key, self.counted(item)) for key, item in await super().read_page(*place)]

    def counted(self, item):
        self.bytes_read += len(item.data) if item else 0
        return item


async def test_writes_made_together_share_a_commit_which_a_lost_answer_does_not_repeat():
    tables = Tables(Store(broker := Counting()))
    await tables.define(STOCK)
    broker.appends, broker.loses_answers = 0, True

    await asyncio.gather(*(tables.insert("stock", [{"sku": "a"}]) for _ in range(100)))

    assert (broker.appends, len(await tables.rows("stock"))) == (1, 100)


async def test_opening_a_table_reads_its_rows_and_not_its_history(short_segments):
    tables = Tables(Store(broker := Counting()))
    await tables.define(STOCK)
    for number in range(1000):
        await tables.upsert("stock", {"sku": "a", "count": number}, ["sku"])
    broker.bytes_read = 0

    assert await Tables(Store(broker)).rows("stock", with_ids=False) == [row("a", 999)]
    assert broker.bytes_read < 2000


async def test_a_dropped_table_leaves_no_rows_and_a_node_that_missed_the_drop_finds_out(new_node, short_segments):
    behind, ahead = tables_of(late := await new_node()), tables_of(early := await new_node())
    await behind.define(STOCK)
    for _ in range(20):
        await ahead.insert("stock", [{"sku": "private"}])

    await asyncio.gather(ahead.drop("stock"), ahead.define(STOCK))

    assert await behind.insert("stock", [{"sku": "new"}]) == [{"_id": 1} | row("new")]
    assert len(await ahead.audit("stock")) == 1
    store = early.dependencies[Store]
    stored = [
        item.data for keyspace in (Keyspace.STATE, Keyspace.RECORDS) async for _, item in store.scan(keyspace, "tables")
    ]
    assert b"private" not in b"".join(stored)
    assert await behind.definitions() == [STOCK]
    await ahead.drop("stock")
    assert await behind.definitions() == []
    with pytest.raises(PermanentError, match="table 'stock': it is not defined"):
        await step(late, "read")


async def test_the_table_verb_inserts_lists_and_drops(cli, server, open_broker):
    async def table(*arguments):
        return await asyncio.to_thread(cli, "table", *arguments, "--nats", server.url)

    await Tables(Store(await open_broker(server.url))).define(STOCK)

    assert (await table("insert", "stock", '[{"sku": "a"}, {"sku": "b"}]')).output == {"inserted": 2}
    assert (await table("rows", "stock", "--where", '{"sku": "b"}')).output == [{"_id": 2} | row("b")]
    assert (await table("list")).output == [{"name": "stock", "fields": COLUMNS}]
    assert (await table("drop", "stock", "--force")).code == 0
    assert "not defined" in (await table("audit", "stock")).refusal
