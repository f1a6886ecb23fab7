import asyncio
import json
import random
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import callboard
from callboard.activities.state.store import matches


@pytest.fixture(params=["memory", "jetstream"])
def hosted(request, tmp_path):
    return callboard.memory(skip_time=True) if request.param == "memory" else callboard.serve(data=tmp_path / "data")


@pytest.fixture
def state(flows):
    return lambda verb, **given: flows.task(f"builtin.state.{verb}", **{"namespace": "shed"} | given)


async def test_any_text_is_a_key_and_values_keep_their_types(hosted):
    keys = ["", "a.b", "*", ">", "a b\n", "ü/😀", "\ud800", "k" * 5000]
    value = {"at": datetime(2030, 1, 2, tzinfo=UTC), "price": Decimal("1.10"), "pair": (1, b"x"), "big": "x" * 2**21}
    async with hosted as board:
        for key in keys:
            await board.state.set("a.*", key, key)
        await board.state.set("a.*", "typed", value, shared=True)

        assert [await board.state.get("a.*", key) for key in keys] == keys
        assert [entry.key for entry in await board.state.entries("a.*")] == sorted(keys)
        assert await board.state.get("a.*", "typed") is None
        assert await board.state.get("a.*", "typed", shared=True) == value
        assert await board.state.delete_all("a.*") == len(keys)
        assert (await board.state.namespaces(), await board.state.namespaces(shared=True)) == ([], ["a.*"])


async def test_a_listing_misses_no_entry_that_is_being_overwritten(hosted):
    keys = [f"k{number:03}" for number in range(60)]
    async with hosted as board:

        async def overwrite(key):
            while True:
                await board.state.set("busy", key, 1)

        await asyncio.gather(*(board.state.set("busy", key, 0) for key in keys))
        writers = [asyncio.create_task(overwrite(key)) for key in keys[::3]]
        for _ in range(3):
            assert [entry.key for entry in await board.state.entries("busy")] == keys
        for writer in writers:
            writer.cancel()


async def test_listings_are_filtered_ordered_and_paged(flows, state):
    rows = [("rake", "tool"), ("bulb", None), ("hoe", "tool"), ("seed", "plant")]
    async with callboard.memory(skip_time=True) as board:
        await flows.run(board, *(state("set_state", key=key, value=None, topic=topic) for key, topic in rows))
        listings = await flows.run(
            board,
            state("list_states", offset=1, limit=2),
            state("list_states", order_by="last_update_time", order_direction="desc"),
            state("list_states", order_by="topic"),
            state("list_states", key_pattern="*e", topic_pattern="t*"),
            state("list_states", limit=0),
        )

    assert [" ".join(entry["key"] for entry in listing) for listing in listings] == [
        "hoe rake",
        "seed hoe bulb rake",
        "seed hoe rake bulb",
        "hoe rake",
        "",
    ]


async def test_a_new_topic_leaves_the_value_and_time_and_makes_no_entry(flows, state):
    async with callboard.memory(skip_time=True) as board:
        _, before, _, _, _, after, listed, names = await flows.run(
            board,
            state("set_state", key=7, value="spade", topic="old"),
            state("get_state_with_ts", key="7"),
            flows.task("builtin.delay", duration="1h"),
            state("update_topic", key="7", topic="new"),
            state("update_topic", key="absent", topic="new"),
            state("get_state_with_ts", key="7"),
            state("list_states"),
            flows.task("builtin.state.list_namespaces", name_pattern="s*"),
        )

    assert before == after
    assert (after["value"], datetime.fromisoformat(after["last_update_time"]).tzinfo) == ("spade", UTC)
    assert (listed, names) == ([{"key": "7", "topic": "new"}], ["shed"])


@pytest.mark.parametrize(
    ("namespace", "error_type"), [("a:b", "InvalidInputDataError"), ("secret", "ReservedNamespaceError")]
)
async def test_a_bad_namespace_fails_without_a_retry(flows, state, namespace, error_type):
    async with callboard.memory(skip_time=True) as board:
        with pytest.raises(callboard.WorkflowError) as raised:
            await flows.run(board, state("list_states", namespace=namespace))
        assert raised.value.error_type == error_type
        assert "trying again" not in str([item async for item in board.run((await board.list())[0].id).history()])


def test_patterns_agree_with_regular_expressions():
    chance = random.Random(6)
    for _ in range(5000):
        pattern, text = ("".join(chance.choices(letters, k=chance.randrange(6))) for letters in ("a.**?", "aa.?"))
        assert matches(pattern, text) == bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text))


def test_an_uploaded_file_is_there_for_a_later_run(cli, flows):
    (cli.folder / "Stock.CSV").write_bytes("\ufeffitem;left\r\nnail;007\r\n\r\n".encode())
    flow = flows.write(flows.task("builtin.state.get_state", namespace="uploads", key="Stock"))

    assert cli("state", "upload", "Stock.CSV", "--topic", "daily", "--data", "d").code == 0
    assert cli("run", flow, "--data", "d").output == [[{"item": "nail", "left": "007"}]]
    (listed,) = json.loads(cli("state", "list", "--data", "d").out)
    assert (listed["key"], listed["topic"]) == ("Stock", "daily")
    assert "reserved" in cli("state", "get", "k", "--namespace", "secret", "--data", "d").refusal


def test_a_row_of_totals_is_left_out_with_a_warning(cli):
    uploading = cli("state", "upload", cli.write("stock.csv", "item,left\nnail,7\nbolt,2\nTotal,9\n"), "--data", "d")

    assert uploading.code == 0
    assert "stock.csv, row 3 below the header: it holds totals, and is left out" in uploading.err
