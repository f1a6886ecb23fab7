"""Runs the commands of each guide, and compares what they print with what it shows."""

import json
import shlex
import subprocess
import sys

import pytest
from support.manual import ROOT, blocks


@pytest.mark.parametrize(
    "guide", [blocks(f"docs/guides/{name}.md", "console") for name in ("publish-events", "requests")]
)
def test_a_guide_prints_what_it_shows(serve, guide):
    (first, _), *steps = [command for block in guide for command in block.commands]
    node = serve(ROOT / first.removeprefix("callboard serve "))
    assert steps

    for command, shown in steps:
        program, *arguments = shlex.split(command.replace("$(callboard url)", node.url))
        if program == "python":
            done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
            assert (done.stdout, done.stderr) == (shown, "")
        else:
            assert node(*arguments).output == json.loads(shown)
    assert all(line.startswith("deployed ") for line in node.command.err.splitlines())
