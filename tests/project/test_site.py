"""Builds the manual as a site, and looks for the commands and the exported names in its generated reference."""

import html
import inspect
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

import callboard
import callboard.testing
from callboard.cli import callboard as verbs

ROOT = Path(__file__).parents[2]
EXPORTS = {name: getattr(package, name) for package in (callboard, callboard.testing) for name in package.__all__}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict, so a link to a missing page or heading fails it."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder


def test_every_page_is_in_the_navigation(site):
    home = (site / "index.html").read_text("utf-8")
    pages = [page.relative_to(ROOT / "docs").with_suffix(".html") for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f'href="{page}"' not in home] == []


def paths_of(command, path):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if not (below := command.get_command(context, name)).hidden:
                yield from paths_of(below, f"{path} {name}")


def test_the_command_reference_has_every_command(site):
    page = (site / "reference" / "commands.html").read_text("utf-8")
    paths = list(paths_of(verbs, "callboard"))
    assert "callboard server install" in paths
    assert [path for path in paths if f'id="{path.replace(" ", "-")}"' not in page] == []


def test_every_exported_name_has_a_description_of_its_own():
    assert [name for name, value in EXPORTS.items() if not value.__doc__] == []


def test_the_api_reference_has_every_exported_name_with_its_description(site):
    text = " ".join(re.sub(r"<[^>]+>", "", (site / "reference" / "api.html").read_text("utf-8")).split())
    assert "board.inbox" in text
    for name, value in EXPORTS.items():
        beginning = " ".join(inspect.getdoc(value).replace("`", "").split()[:6])
        assert re.search(rf"\b{name}\b", text), name
        assert beginning in html.unescape(text), name
