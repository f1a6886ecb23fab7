"""Sets in the values that leave Python code."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import pytest
from support.determinism import Replayer, recording

import callboard
from callboard.actors.behaviours.code import commands, script
from callboard.actors.behaviours.world import Command
from callboard.spec.values.python_values import outward

WORDS = frozenset("thequickbrownfox")

FLOW = """
from dataclasses import dataclass
from callboard import Retry, activity, workflow

WORDS = set("thequickbrownfox")

@dataclass
class Post:
    tags: frozenset[str]

failures = [ConnectionError()]

@activity(retry=Retry(max_attempts=2))
async def count(post: Post) -> int:
    if failures:
        raise failures.pop()
    return len(post.tags)

@workflow
async def helper(ctx, words: set[str]):
    ctx.reply(await ctx.receive("ask"), words)
    return words

@workflow
async def tagger(ctx, words: set[str] | None = None):
    if words is None:
        ctx.continue_as_new(WORDS)
    await ctx.emit("numbers", {64, 1, 2})
    numbers = (await ctx.receive("numbers")).data
    await ctx.call(count, Post(frozenset(words)))
    ctx.queue(count, Post(frozenset(words)))
    child = ctx.child(helper, words)
    await ctx.emit("hint", {"of": [words]}, to=child.id)
    await ctx.request(child.id, "ask", words)
    await ctx.sleep(numbers[0])
    await ctx.emit("first", numbers[0])
    return [numbers, await child]
"""


@dataclass(frozen=True, slots=True)
class Label:
    names: frozenset


class Shelf(msgspec.Struct, frozen=True, rename="upper", tag="shelf"):
    size: int
    labels: frozenset


class Pair(NamedTuple):
    left: set
    right: int


class Choice(enum.Enum):
    ALL = WORDS


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"z": [set(WORDS)], "a": 1}, {"z": [sorted(WORDS)], "a": 1}),
        ({64, 8, 1, 2.5, None, "x"}, [1, 2.5, 8, 64, None, "x"]),
        ({(10, "a"), (2, "b")}, [[2, "b"], [10, "a"]]),
        ({frozenset("cd"), frozenset("ba")}, [["a", "b"], ["c", "d"]]),
        (Pair(set(WORDS), 1), [sorted(WORDS), 1]),
        (Choice.ALL, sorted(WORDS)),
        ({WORDS: 1}, {str(tuple(sorted(WORDS))): 1}),
        (
            Shelf(2, frozenset({Label(frozenset("zy")), Label(WORDS)})),
            {"type": "shelf", "SIZE": 2, "LABELS": [{"names": sorted(WORDS)}, {"names": ["y", "z"]}]},
        ),
    ],
)
def test_a_set_at_any_depth_leaves_as_a_sorted_list_and_all_else_keeps_its_order(value, expected):
    before = repr(value)

    assert repr(outward(value)) == repr(expected)
    assert repr(value) == before


async def record_the_tagger(folder):
    (folder / "tagging.py").write_text(FLOW)
    with recording() as record:
        async with callboard.memory(Path(folder / "tagging.py"), skip_time=True) as board:
            return await board.execute("tagger", timeout=60), record


async def test_a_run_that_sends_sets_in_every_way_replays_under_another_hash_seed(tmp_path):
    output, record = await record_the_tagger(tmp_path)

    assert output == [[1, 2, 64], sorted(WORDS)]
    with Replayer() as replayer:
        assert record.faults + replayer.differences(record) == []


async def test_a_history_that_was_recorded_with_unsorted_sets_replays_under_another_hash_seed(tmp_path):
    def as_in_format_1(*fields, sorts_sets):
        return Command(*fields)

    with (
        patch.object(script, "outward", lambda value: outward(value, lenient=True, sorts_sets=False)),
        patch.object(commands, "Command", as_in_format_1),
    ):
        (numbers, _), record = await record_the_tagger(tmp_path)

    assert numbers == list({64, 1, 2}) != [1, 2, 64]
    with Replayer() as replayer:
        assert record.faults + replayer.differences(record, compares_states=False) == []


async def test_a_set_with_other_members_is_still_changed_code():
    members = {"a", "b"}

    @callboard.workflow
    async def flow(ctx):
        await ctx.emit("members", members)
        members.add("c")
        await ctx.receive("never")

    with recording(reload=True) as record:
        async with callboard.memory(flow) as board:
            await board.start(flow)

    assert "command 1 in its history has other data" in record.faults[0]
