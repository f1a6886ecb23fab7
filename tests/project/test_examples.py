"""Runs the commands in examples/README.md, and compares what they print with what it shows."""

import json
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "examples" / "README.md").read_text(encoding="utf-8")
COMMANDS = dict(re.findall(r"^\$ callboard (.+)\n(.+)", GUIDE, re.MULTILINE))


@pytest.mark.parametrize("is_durable", [False, True], ids=["memory", "durable"])
@pytest.mark.parametrize("command", COMMANDS)
def test_an_example_prints_what_its_guide_shows(cli, command, is_durable):
    options = ["--data", cli.folder / "data"] if is_durable else []
    assert cli(*shlex.split(command), *options, folder=ROOT).output == json.loads(COMMANDS[command])


def test_the_guide_links_to_every_example():
    files = {path.name for path in (ROOT / "examples").iterdir() if path.suffix in (".yaml", ".py", ".jsonl")}
    assert files <= set(re.findall(r"\]\((.+?)\)", GUIDE))


def test_the_examples_validate_without_warnings(cli):
    done = cli("validate", ROOT / "examples")
    assert done.code == 0
    assert all(line.endswith(": ok") for line in done.err.splitlines())
