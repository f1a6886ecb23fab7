import asyncio
import os
from datetime import date
from decimal import Decimal

import pytest
from msgspec import structs
from support.counterparts import postgres, postgres_programs

from callboard.activities.sql import client as sql_client
from callboard.activities.sql.activities import run_query

HOSTILE = "x'); DROP TABLE parts; -- :name $1 %s \\"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@pytest.fixture(scope="module")
def server():
    if not postgres_programs() and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    with postgres("pw-5d1c9a77") as url:
        yield url


@pytest.fixture(params=["postgresql", "sqlite"])
def database(request, tmp_path, secret, caller):
    url = request.getfixturevalue("server") if request.param == "postgresql" else f"sqlite:///{tmp_path}/parts.db"
    secret("DB", url)
    for statement in ("DROP TABLE IF EXISTS parts", "CREATE TABLE parts (id int PRIMARY KEY, name text, made date)"):
        caller("sql.execute")(connection_string_secret_key="DB", statement=statement)
    return url


@pytest.fixture
def query(database, caller):
    return caller("sql.query", connection_string_secret_key="DB")


@pytest.fixture
def execute(database, caller):
    return caller("sql.execute", connection_string_secret_key="DB")


def test_hostile_text_in_a_parameter_stays_text(query, execute):
    batch = [{"id": 1, "name": HOSTILE}, {"id": 2, "name": None}]

    assert execute(statement="INSERT INTO parts VALUES (:id, :name, NULL)", parameters=batch) == {"row_count": 2}
    assert query(query="SELECT id, name FROM parts WHERE name = :name", parameters={"name": HOSTILE}) == {
        "rows": [batch[0]],
        "columns": ["id", "name"],
        "row_count": 1,
    }


def test_a_batch_is_one_transaction_and_an_empty_one_does_nothing(query, execute):
    insert = "WITH new AS (SELECT :id + 0 AS id) INSERT INTO parts (id) SELECT id FROM new"

    assert execute.failure(statement=insert, parameters=[{"id": 1}, {"id": 1}]).error_type == "IntegrityError"
    assert execute(statement=insert, parameters=[]) == {"row_count": 0}
    assert query(query="SELECT * FROM parts") == {"rows": [], "columns": ["id", "name", "made"], "row_count": 0}


def test_a_query_that_writes_is_committed(query):
    insert = "INSERT INTO parts (id, made) VALUES (:id, :made)"

    assert query(query=f"{insert} RETURNING id", parameters={"id": 7, "made": "2027-03-01"})["rows"] == [{"id": 7}]
    assert query(query=insert, parameters={"id": 8, "made": date(2027, 3, 1)})["rows"] == []
    assert query(query="SELECT count(*) AS n FROM parts WHERE made = '2027-03-01'")["rows"] == [{"n": 2}]


def test_strings_and_comments_hold_no_placeholders(runner, context, database, query):
    text = """SELECT 'at :noon, it''s $1 or 5%' AS "a :b", {} AS n -- :gone $9"""
    row = {"a :b": "at :noon, it's $1 or 5%", "n": 5}

    assert query(query=text.format(":n"), parameters={"n": 5, "unused": 1})["rows"] == [row]
    assert runner.run(run_query(database, text.format("$2 + $1 + $1"), [1, 3], context))["rows"] == [row]


@pytest.mark.parametrize(("ids", "found"), [([1, 2], 1), ([], 0), ([3], 0)])
def test_a_list_can_follow_in(query, ids, found):
    assert query(query="SELECT 1 WHERE 2 IN :ids", parameters={"ids": ids})["row_count"] == found


def test_small_numbers_do_not_overflow(query):
    assert query(query="SELECT :n * :n AS area", parameters={"n": 300})["rows"] == [{"area": 90000}]


def test_columns_of_one_name_keep_their_values(query):
    assert query(query="SELECT 1 AS id, 2 AS id, 3 AS id_2")["rows"] == [{"id": 1, "id_3": 2, "id_2": 3}]


def test_rows_past_one_fetch_all_come(query):
    assert [row["i"] for row in query(query=f"SELECT * FROM ({ENDLESS.format('i')} LIMIT 2500) AS t")["rows"]] == [
        *range(1, 2501)
    ]


def test_an_endless_result_is_refused(query, monkeypatch):
    monkeypatch.setattr(sql_client, "VALUE_SIZE", structs.replace(sql_client.VALUE_SIZE, value=5000))

    assert "over the limit of 5,000" in str(query.failure(query=f"SELECT * FROM ({ENDLESS.format('i')}) AS t"))


def test_mistakes_are_named(query):
    missing = query.failure(query="SELECT :size")

    assert (missing.kind, str(missing)) == (("ValueError", "permanent"), "sql.query: no parameter is given for :size")
    assert "nowhere" in str(query.failure(query="SELECT * FROM nowhere"))


def test_a_temporary_table_does_not_outlive_its_task(query, execute):
    execute(statement="CREATE TEMPORARY TABLE scratch (n int)")

    assert "scratch" in str(query.failure(query="SELECT * FROM scratch"))


def test_a_cancelled_statement_stops_and_frees_its_locks(runner, context, execute):
    async def give_up():
        attempt = asyncio.ensure_future(execute.attempt(statement=f"INSERT INTO parts (id) {ENDLESS.format('i')}"))
        await asyncio.wait([attempt], timeout=0.2)
        context.cancelled = attempt.cancel()
        await asyncio.wait([attempt])
        context.cancelled = False

    runner.run(give_up())

    assert execute(statement="INSERT INTO parts (id) VALUES (1)") == {"row_count": 1}


@on_postgresql
def test_a_connection_is_reused_but_none_of_its_settings(query, execute):
    session = "SELECT pg_backend_pid() AS pid, current_setting('search_path') AS path"
    before = query(query=session)

    execute(statement="SET search_path TO elsewhere")
    query(query="SELECT pg_advisory_lock(4)")

    assert query(query=session) == before
    assert query(query="SELECT * FROM pg_locks WHERE locktype = 'advisory'")["rows"] == []


@on_postgresql
def test_a_connection_that_died_in_the_pool_costs_no_attempt(database, query, execute):
    import psycopg

    pid = query(query="SELECT pg_backend_pid() AS pid")["rows"][0]["pid"]
    with psycopg.connect(database) as other:
        other.execute("SELECT pg_terminate_backend(%s, 60000)", [pid])

    assert execute(statement="INSERT INTO parts (id) VALUES (1)") == {"row_count": 1}


@on_postgresql
def test_values_keep_their_types(query):
    text = "SELECT :price::numeric AS price, :day::date AS day, :doc::jsonb doc, :raw raw, :id::uuid id, :ns ns"
    row = {"price": Decimal("1.10"), "day": date(2027, 1, 5), "doc": {"a": [1]}, "raw": b"\0", "ns": [1, 2]}
    row["id"] = "0b0e6f3c-55a1-4f0a-9c57-0d7f3b1e2a44"

    assert query(query=text, parameters=row)["rows"] == [row]


@on_postgresql
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", "postgresql+psycopg2"])
def test_other_drivers_names_are_understood(database, query, secret, scheme):
    secret("DB", database.replace("postgresql", scheme) + "?ssl=disable\n")

    assert query(query="SELECT 1 AS n")["rows"] == [{"n": 1}]


@on_postgresql
def test_a_failed_connection_does_not_show_the_password(database, query, secret):
    errors = []
    for url in (database.replace("pw-", "bad-"), "app:bad-5d1c9a77@db", "odbc9://app:bad-5d1c9a77@127.0.0.1/"):
        secret("DB", url)
        errors.append(query.failure(query="SELECT 1"))

    assert [error.error_type for error in errors] == ["ConnectionError", "ValueError", "ValueError"]
    assert "5d1c9a77" not in str(errors)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_replaced_file_is_opened_anew(query, execute, tmp_path):
    (tmp_path / "empty.db").write_bytes((tmp_path / "parts.db").read_bytes())
    execute(statement="INSERT INTO parts (id) VALUES (1)")
    assert query(query="SELECT id, last_insert_rowid() AS last FROM parts")["rows"] == [{"id": 1, "last": 0}]

    (tmp_path / "empty.db").replace(tmp_path / "parts.db")

    assert query(query="SELECT * FROM parts")["rows"] == []


def test_more_calls_than_connections_all_get_their_turn(runner, query, execute):
    async def burst():
        insert = "INSERT INTO parts (id) VALUES (:id)"
        await asyncio.gather(*(execute.attempt(statement=insert, parameters={"id": n}) for n in range(40)))

    runner.run(burst())

    assert query(query="SELECT count(*) AS n FROM parts")["rows"] == [{"n": 40}]
