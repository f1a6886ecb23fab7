"""The pytest plugin, found through its entry point by a pytest process in a project of its own."""

from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(autouse=True)
def _without_slow_plugins(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:anyio -p no:hypothesispytest -p no:schemathesis -p no:xdist")


def test_the_example_tests_pass(pytester):
    pytester.runpytest_subprocess(EXAMPLES, "-p", "no:cacheprovider", "-W", "error").assert_outcomes(passed=3)


def test_a_project_that_does_not_use_the_stage_loads_no_engine_and_keeps_its_own_fixture(pytester):
    pytester.makepyfile("""
        import sys
        import pytest

        @pytest.fixture
        def stage():
            return "mine"

        def test_it(stage):
            assert stage == "mine"
            loaded = {name for name in sys.modules if name.startswith("callboard")}
            assert loaded == {"callboard", "callboard.lazy_names", "callboard.testing", "callboard.testing.plugin"}
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_stuck_run_fails_its_test_with_a_short_report_and_the_next_test_starts_afresh(pytester):
    pytester.makefile(
        ".yaml",
        gate="header: {schema_version: 2.0.0, workflow_name: gate}\nmain: {wait_for: {event: {event_type: go}}}",
    )
    pytester.makepyfile("""
        def test_stuck(stage):
            stage.start("gate.yaml", id="one").result()

        def test_same_id(stage):
            run = stage.start("gate.yaml", id="one")
            run.send("go")
            assert run.output == {}
    """)
    done = pytester.runpytest_subprocess("-W", "error")
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(["E*the run can never end*", "E*gate.yaml:2:7: gate waits in wait_for for*go*"])
    done.stdout.no_fnmatch_line("*asyncio*")
