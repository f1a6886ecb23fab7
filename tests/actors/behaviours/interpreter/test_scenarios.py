import json
import re

import pytest
from support.determinism import recording
from support.scenarios import play, scenarios, write_files

WAYS = {"as usual": {}, "reloaded": {"reload": True}, "reloaded mid-work": {"reload": True, "budget": 1}}


@pytest.mark.parametrize(
    "scenario",
    [pytest.param(found, id=f"{topic}-{re.sub(r'[^a-zA-Z0-9]+', '_', found['it'])}") for topic, found in scenarios()],
)
def test_a_scenario_ends_as_written_however_its_runs_are_stored(scenario, tmp_path, replayer):
    paths = write_files(scenario, tmp_path)
    for way, settings in WAYS.items():
        with recording(**settings) as record:
            ending = play(scenario, paths, record.faults)

        for answer, expected in zip(ending.pop("answers", ()), scenario.get("answers", ()), strict=True):
            assert expected in answer if isinstance(expected, str) else expected == answer, way
        assert ending.pop("finished", []) == sorted(scenario.get("finished", [])), way
        assert ending.pop("dead", None) == scenario.get("dead"), way
        if "gives" in scenario:
            # As text, since Python takes True for 1.
            assert json.dumps(ending, sort_keys=True) == json.dumps({"gives": scenario["gives"]}, sort_keys=True), way
        elif "fails" in scenario:
            assert ending.get("fails") == scenario["fails"], (way, ending)
            assert scenario.get("saying", "") in ending["saying"], way
        else:
            assert scenario["refused"] in ending.get("refused", ""), ending
        assert replayer.differences(record) == [], way
