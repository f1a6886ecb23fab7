"""A dead letter that goes nowhere again is reported so, and stays as it was."""

import pytest

import callboard

PICKY = """
header:
  schema_version: 2.0.0
  workflow_name: picky
  metadata:
    triggers:
      - {topic: jobs, workflow_id: '{{ event["data"]["id"] }}', match_expression: '{{ "skip" not in event["data"] }}'}
      - {topic: default, action: deliver, workflow_id: '{{ event["data"]["id"] }}'}
main:
  state_machine:
    initial_state: idle
    states: [{name: idle}, {name: busy}]
    transitions: [{to_state: busy, trigger: {event_type: job, condition: '{{ "ok" in event["data"] }}'}}]
"""


@pytest.mark.parametrize(
    ("topic", "wrong", "words", "right"),
    [
        ("jobs", {"di": "b"}, "KeyError", {"id": "b"}),
        ("jobs", {"id": "b", "skip": 1}, "match_expression", {"id": "b"}),
        ("jobs", {"id": "a"}, "'a' exists", {"id": "b"}),
        ("default", {"id": "b"}, "no run 'b'", {"id": "a", "ok": 1}),
        ("default", {"id": "a"}, "no transition took it", {"id": "a", "ok": 1}),
    ],
)
async def test_data_that_fails_again_leaves_the_letter_with_its_own(cli, topic, wrong, words, right):
    async with callboard.memory(cli.folder / cli.write("picky.yaml", PICKY)) as board:
        await board.start("picky", id="a")
        await board.emit(topic, "job", {"original": True})
        [letter] = [letter async for letter in board.dead_letters]

        for _ in range(2):
            assert words in (await board.dead_letters.resend(data=wrong))[letter.id]
            assert [letter async for letter in board.dead_letters] == [letter]

        assert await board.dead_letters.resend(data=right) == {letter.id: None}
        assert [letter async for letter in board.dead_letters] == []
        assert (await board.run(right["id"]).status()).machine_state == ("busy" if "ok" in right else "idle")


async def test_a_letter_that_no_trigger_takes_keeps_its_id(cli):
    async with callboard.memory() as board:
        await board.emit("jobs", "job", 1)
        [letter] = [letter async for letter in board.dead_letters]

        assert await board.dead_letters.resend() == {letter.id: letter.reason}
        assert [letter async for letter in board.dead_letters] == [letter]
