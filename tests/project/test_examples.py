"""Runs the commands in examples/README.md, and compares what they print with what it shows."""

import json
import re
import shlex

import pytest
from support.manual import PAGES, ROOT, blocks

GUIDE = "examples/README.md"


@pytest.mark.parametrize("is_durable", [False, True], ids=["memory", "durable"])
@pytest.mark.parametrize("block", blocks(GUIDE, "console"), ids=lambda block: block.place)
def test_an_example_prints_what_its_guide_shows(cli, block, is_durable):
    assert block.commands
    for number, (command, shown) in enumerate(block.commands):
        options = ["--data", cli.folder / f"data{number}"] if is_durable else []
        assert cli(*shlex.split(command.removeprefix("callboard ")), *options, folder=ROOT).output == json.loads(shown)


def test_the_guide_links_to_every_example():
    files = {path.name for path in (ROOT / "examples").iterdir() if path.suffix in (".yaml", ".py", ".jsonl")}
    assert files <= set(re.findall(r"\]\((.+?)\)", PAGES[GUIDE]))


def test_the_examples_validate_without_warnings(cli):
    done = cli("validate", ROOT / "examples")
    assert done.code == 0
    assert all(line.endswith(": ok") for line in done.err.splitlines())
