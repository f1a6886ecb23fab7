import os
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from support.determinism import recording
from support.equivalent_programs import Planner
from support.random_programs import Author
from support.scenarios import play, write_files

EXAMPLES = int(os.environ.get("CALLBOARD_TEST_PROGRAMS", "100"))
BUDGETS = 1, 3, 4000


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_generated_workflow_ends_the_same_when_reloaded_mid_work_or_replayed_elsewhere(replayer, seed):
    author, budget = Author(Random(seed)), 1 + seed % 5
    scenario = author.scenario()
    endings = []
    with TemporaryDirectory() as folder:
        paths = write_files(scenario, Path(folder))
        for way in ({}, {"reload": True, "budget": budget}):
            with recording(**way) as record:
                endings.append(play(scenario, paths, record.faults))
            assert replayer.differences(record) == []

    assert "refused" not in endings[0]
    assert author.can_race or endings[0] == endings[1]


def _play_checked(scenario, replayer, **way):
    with TemporaryDirectory() as folder, recording(**way) as record:
        ending = play(scenario, write_files(scenario, Path(folder)), record.faults)
    assert replayer.differences(record) == []
    return ending


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_a_generated_workflow_can_be_retried_or_cancelled_anywhere_and_never_parks(replayer, seed):
    random, budget = Random(seed), BUDGETS[seed % 3]
    scenario = Author(random, has_outages=True).scenario() | {"retries": 4}
    if random.random() < 0.5:
        scenario["metadata"] = {"on_cancel": "helper", "on_event_error": "dead_letter"}
        scenario["orders"] = [[random.randint(1, 8), "cancel"]]

    assert "refused" not in _play_checked(scenario, replayer, reload=True, budget=budget)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_outages_and_retries_change_no_result_and_repeat_no_finished_activity(replayer, seed):
    budget, reload = BUDGETS[seed % 3], bool(seed % 2)
    calm, stormy = (Planner(Random(seed), has_outages=has_outages).scenario() for has_outages in (False, True))

    expected = _play_checked(calm, replayer)

    assert "gives" in expected
    assert len(set(expected["finished"])) == len(expected["finished"])
    assert _play_checked(stormy, replayer, reload=reload, budget=budget) == expected
