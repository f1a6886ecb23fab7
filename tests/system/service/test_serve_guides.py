"""Runs the commands of each guide, and compares what they print with what it shows."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def commands(text):
    """Each command after a prompt, with the lines that are shown below it."""
    return re.findall(r"^\$ (.+)\n((?:[^$`].*\n)*)", text, re.MULTILINE)


@pytest.mark.parametrize("guide", ["guides/publish-events.md", "guides/requests.md"])
def test_a_guide_prints_what_it_shows(serve, guide):
    text = (ROOT / "docs" / guide).read_text(encoding="utf-8")
    (first, _), *steps = commands(text)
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
