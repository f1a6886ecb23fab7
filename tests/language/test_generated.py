import os
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st
from language.determinism import recording
from language.programs import Author
from language.stage import play, write_files

EXAMPLES = int(os.environ.get("CALLBOARD_TEST_PROGRAMS", "100"))


# A seed, and not a strategy for each choice: a whole program takes more choices than hypothesis will draw.
@settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)
@given(seed=st.integers(0, 2**32), budget=st.integers(1, 5))
def test_a_generated_workflow_ends_the_same_when_reloaded_mid_work_or_replayed_elsewhere(replayer, seed, budget):
    author = Author(Random(seed))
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
