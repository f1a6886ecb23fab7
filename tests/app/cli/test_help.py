import re

import click
import pytest

from callboard.cli import callboard as verbs


def test_the_help_lists_each_verb_once_and_the_demo_first(cli):
    listed = re.findall(r"^  ([a-z][a-z-]+)  +[A-Z]", cli("--help").out, re.MULTILINE)
    assert sorted(listed) == verbs.list_commands(click.Context(verbs))
    assert listed[0] == "demo"


@pytest.mark.parametrize(
    ("typed", "meant"), [("stauts", "status"), ("logs", "history"), ("help", "--help"), ("a.yaml", "run a.yaml")]
)
def test_a_word_that_is_no_verb_gets_the_likely_one(cli, typed, meant):
    assert f"Did you mean `callboard {meant}`?" in cli(typed).refusal


def test_an_unknown_verb_or_option_is_refused(cli):
    assert "launch" in cli("launch").refusal
    assert "--fast" in cli("run", "flow.yaml", "--fast").refusal
