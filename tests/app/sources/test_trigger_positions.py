"""An error in a Python workflow's trigger or schedule points at the line that has it."""

from textwrap import dedent

import pytest

import callboard
from callboard.sources.files import Sources

FLOW = """\
    from callboard import workflow
    SHARED = dict(
        topic="shared",
        action={shared_action!r},
    )
    @workflow(
        triggers=[
            SHARED,
            {{
                "topic": "tea",
                {key!r}: {expression!r},
            }},
        ],
        schedules={{
            "nightly": {{"cron": [{cron!r}]}},
        }},
    )
    async def brew(ctx): ...
"""
RIGHT = {"shared_action": "start", "key": "workflow_id", "expression": '{{ event["data"]["é"] }}', "cron": "0 3 * * *"}


def written(folder, above="", **changes):
    folder.mkdir(exist_ok=True)
    (folder / "brew.py").write_text(above + dedent(FLOW).format(**RIGHT | changes), encoding="utf-8")
    return folder / "brew.py"


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"shared_action": "begin"}, 4),
        ({"key": "workflow_di"}, 11),
        ({"expression": "{{ 1 + }}"}, 11),
        ({"cron": "x"}, 15),
    ],
)
def test_a_wrong_value_is_refused_at_its_own_line(tmp_path, changes, line):
    with pytest.raises(callboard.InvalidDocument) as refusal:
        Sources.of([written(tmp_path, **changes)])

    assert [problem.position.line for problem in refusal.value.problems] == [line]


async def test_a_trigger_that_fails_names_its_line_also_after_it_has_moved(tmp_path):
    async with callboard.memory() as board:
        for release, above, line in (("first", "", 9), ("second", "\n\n", 11)):
            (published,) = await board.deploy(written(tmp_path / release, above))
            await board.emit("tea", "ordered", {})

            reasons = [letter.reason async for letter in board.dead_letters]
            assert f"{release}/brew.py:{line}:9 failed" in reasons[-1]
            assert published.version == "1"
