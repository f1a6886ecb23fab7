"""An index of waits and of kept events changes nothing but the cost of pairing them."""

import asyncio
import sys
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from support.determinism import recording, replay_differences
from support.match_expressions import random_condition, random_data, random_value
from support.scenarios import play, read, write_files

from callboard.actors.behaviours import mailbox
from callboard.actors.behaviours.messages import Event
from callboard.spec.expressions import compile_condition, with_comparisons
from callboard.spec.expressions.indexes import selection_of
from callboard.spec.values import codec

WITH_INDEX, WITHOUT = 0, sys.maxsize
SEEDS = 10

NOTE = read("""!note '{{ repr([item, got and got["data"]]) }}'""")
CAUGHT = read("""{catch: true, do: !note '{{ repr([item, _["error_message"]]) }}'}""")
# Each of these changes a variable that open waits compare with, for itself or for all.
MEDDLING = read("""
- tasks: [!sleep 2, {set: [{shared: 2}]}]
- tasks: [!sleep 3, {set: [{_x: '{{ box.update(id=2) }}'}]}]
- tasks: [!sleep 3, {set: [{_x: '{{ scoped.update(id=2) }}'}]}, !sleep 9]
""")


def random_scenario(random):
    def wait():
        variables = ['item["id"]'] * 5 + ["item", "shared", 'box["id"]', 'scoped["id"]', 'item["missing"]']
        event = {"match_expression": random_condition(random, variables)} if random.random() < 0.9 else {}
        event |= random.choice([{}, {"event_type": "a"}])
        return {"wait_for": {"event": event, "timeout_sec": random.choice([0, 2, 9, 9])}, "output": {"as": "got@"}}

    def waits():
        # A race gives back the events that its losers took.
        task = random.choice(
            [wait(), {"props": {"execute_mode": "parallel", "join_type": "any"}, "tasks": [wait()] * 2}]
        )
        pause = {"wait_for": {"timeout_sec": random.choice([0, 0, 3, 5])}}
        do = {"tasks": [{"set": [{"got@": None}]}, pause, task, NOTE], "on_error": CAUGHT}
        return {"loop": {"in": "{{ items }}", "execute_mode": "parallel", "do": do}}

    def burst(at):
        emit = {"emit_event": {"event_type": '{{ "ab"[len(repr(item)) % 2] }}', "data": "{{ item }}"}}
        return {"tasks": [{"wait_for": {"timeout_sec": at}}, {"loop": {"in": f"{{{{ bursts[{at}] }}}}", "do": emit}}]}

    branches = [waits(), waits(), waits(), burst(0), burst(1), burst(4), *MEDDLING]
    return {
        "context": {"shared": 1, "box": {"id": 1}},
        "input": {"items": None, "bursts": None},
        "given": {
            "items": [{"id": random_value(random)} for _ in range(6)],
            "bursts": [[random_data(random, 0.05) for _ in range(8)] for _ in range(5)],
        },
        "events": [[at + 0.5, random.choice("ab"), random_data(random)] for at in range(7)],
        "main": {
            "tasks": [{"set": [{"scoped@": {"id": 1}}]}, {"props": {"execute_mode": "parallel"}, "tasks": branches}]
        },
    }


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_run_gives_the_same_with_and_without_the_index_and_each_replays_the_other(seed, tmp_path):
    random = Random(seed)
    scenario = random_scenario(random)
    paths, budget, endings = write_files(scenario, tmp_path), random.choice([7, 20, 50]), []
    for live, replaying in (WITH_INDEX, WITHOUT), (WITHOUT, WITH_INDEX):
        with patch.object(mailbox, "_FEW", live), recording(budget=budget, reload=seed % 5 == 0) as record:
            endings.append(play(scenario, paths, record.faults))
        with patch.object(mailbox, "_FEW", replaying):
            assert asyncio.run(replay_differences(record.publications, record.logs, True)) == []

    assert endings[0] == endings[1]
    assert len(endings[0]["gives"]) == 18


def test_an_open_wait_sees_a_variable_that_another_branch_has_changed(tmp_path):
    scenario = read("""
    context: {wanted: 1}
    events: [[1, a, 0], [3, a, 2]]
    main:
      props: {execute_mode: parallel}
      tasks:
        - tasks: [!sleep 2, {set: [{wanted: 2}]}]
        - loop:
            in: '{{ range(9) }}'
            execute_mode: parallel
            join_type: any
            do:
              wait_for: {event: {match_expression: '{{ event["data"] == wanted }}'}, timeout_sec: 9}
              output: {data: '{{ _ and _["data"] }}'}
          output: {as: got}
    output: '{{ got }}'
    """)

    assert play(scenario, write_files(scenario, tmp_path)) == {"gives": 2}


def test_a_letter_that_is_given_back_is_found_again_in_its_old_place():
    raw, box = '{{ event["data"] == 1 }}', mailbox.Mailbox(drop=None)
    selection = selection_of(with_comparisons(compile_condition(raw, None), raw))
    wait = SimpleNamespace(selection=lambda is_for_now: selection, skipped=lambda count: None)
    for number in range(9):
        box.post(Event("default", None, codec.encode(number % 4), codec.EMPTY_MAPPING, "id", None, 0))

    def found():
        return list(box.selected(("default", None), wait))[1:]  # The oldest is always among them.

    first, second = found()
    box.take(first)
    assert found() == [second]

    box.offer(first)
    assert found() == [first, second]
