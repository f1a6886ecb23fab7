import random
from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest

from callboard.client.history import HistoryItem
from callboard.spec.wfspec import compile_texts
from callboard.web.dashboard.diagram import figures_of
from callboard.web.dashboard.layout import Arrow, Box, arrange
from callboard.web.dashboard.timeline import moments_of

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
PLACES = {("race", 1): "main", ("left", 2): "main/tasks/0", ("right", 3): "main/tasks/1"}


def program(body):
    return compile_texts(["header: {schema_version: 2.0.0, workflow_name: kiln}\n" + body], "kiln.yaml").entry


@pytest.mark.parametrize("seed", range(20))
def test_no_two_boxes_or_labels_overlap_and_each_arrow_joins_its_own(seed):
    choose = random.Random(seed)
    boxes = [Box(choose.randint(40, 200), choose.randint(20, 90)) for _ in range(choose.randint(2, 12))]
    arrows = [Arrow(*choose.sample(boxes, 2), Box(choose.randint(0, 90), 13)) for _ in range(choose.randint(0, 18))]

    width, height = arrange(boxes, arrows)

    placed = [*boxes, *(arrow.label for arrow in arrows)]
    for one, other in combinations(placed, 2):
        assert (
            2 * abs(one.x - other.x) > one.width + other.width or 2 * abs(one.y - other.y) > one.height + other.height
        )
    for box in placed:
        assert box.width / 2 - 0.01 <= box.x <= width - box.width / 2 + 0.01
        assert box.height / 2 <= box.y <= height - box.height / 2
    for arrow in arrows:
        for (x, y), box in ((arrow.points[0], arrow.source), (arrow.points[-1], arrow.target)):
            assert abs(x - box.x) < box.width / 2
            assert abs(y - box.y) == box.height / 2


def test_a_machine_is_drawn_from_its_initial_state_down():
    [figure] = figures_of(
        program("""
main:
  state_machine:
    initial_state: cold
    states: [{name: fired, is_terminal: true}, {name: hot}, {name: cold}]
    transitions:
      - {from_state: cold, to_state: hot, trigger: {event_type: heat}}
      - {from_state: hot, to_state: cold, trigger: {event_type: cool}}
      - {from_state: hot, trigger: {event_type: poke}}
      - {from_state: hot, to_state: fired, trigger: {event_type: done}}
""")
    )

    downwards = sorted(figure.parts, key=lambda part: part.box.y)
    assert [part.lines for part in downwards] == [["cold"], ["hot", "↻ poke"], ["fired"]]
    assert {link.lines[0]: link.leads_back for link in figure.links} == {"heat": False, "cool": True, "done": False}


def test_each_function_has_a_figure_and_a_huge_workflow_none():
    calling = "main: {workflow: {function: vent}}\nfunctions: {vent: {main: {set: []}}}"

    assert [figure.parts[0].lines for figure in figures_of(program(calling))] == [["kiln"], ["function vent"]]
    assert figures_of(program(f"main: {{tasks: [{'{set: []},' * 400}]}}")) is None


def told(*lines, is_running=False):
    """Each line is a second, a kind, and the item's name, line and detail."""
    items = [HistoryItem(second, NOON + timedelta(seconds=second), *rest) for second, *rest in lines]
    return moments_of(items, PLACES, is_running=is_running)


def test_a_task_has_its_attempts_its_time_and_its_error_on_one_line():
    race, left = told(
        (0, "task_started", "race", 1),
        (0, "task_started", "left", 2, "fetch"),
        (1, "warning", None, None, "the first failed", None, None, None, "fetch"),
        (2, "timer_fired"),
        (5, "task_failed", "left", 2, "OSError: never"),
        (5, "task_failed", "race", 1, "OSError: never"),
    )

    assert (left.attempts, left.detail) == (["the first failed"], "OSError: never")
    assert (left.ended_at - left.at, left.depth) == (timedelta(seconds=5), 1)
    assert (race.tone, race.detail) == ("failed", None)


def test_a_warning_that_only_reads_like_a_failed_attempt_has_a_line_of_its_own():
    left, warning = told(
        (0, "task_started", "left", 2, "fetch"),
        (1, "warning", None, None, "attempt 1 of fetch failed with OSError: no; trying again in 1 s"),
    )

    assert (left.attempts, warning.kind) == ([], "warning")


def test_a_container_is_left_out_but_not_a_task_that_its_author_named_like_one():
    items = [HistoryItem(0, NOON, "task_started", "tasks", line) for line in (1, 2)]

    assert [moment.line for moment in moments_of(items, {}, {("tasks", 2)}, is_running=True)] == [2]


def test_the_loser_of_a_race_is_cut_short_and_only_what_is_left_is_running():
    moments = told(
        *((0, "task_started", *task) for task in PLACES),
        (1, "task_completed", "left", 2),
        (1, "task_completed", "race", 1),
        (1, "task_started", "after", 4),
        is_running=True,
    )

    assert [moment.tone for moment in moments] == ["completed", "completed", "cut", "running"]


def test_the_times_of_a_task_that_runs_twice_at_once_are_marked_as_rough():
    twice = [(0, "task_started", "left", 2)] * 2 + [(1, "task_completed", "left", 2)] * 2

    assert [moment.is_rough for moment in told(*twice, *twice[1:3])] == [True, True, False]
