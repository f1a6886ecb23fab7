"""The fenced blocks of the manual, and the way in which a test takes those that it runs."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
_BLOCK = re.compile(
    r"(?:^ *<!-- No test runs this: (?P<excuse>[^\n]+) -->\n)?"
    r"^ *(?P<fence>```+|~~~+) *(?P<language>[\w-]*)(?: title=\"(?P<title>[^\"\n]+)\")?[^\n]*\n"
    r"(?P<text>.*?)^ *(?P=fence)",
    re.MULTILINE | re.DOTALL,
)
_SHELLS = ("sh", "bash", "zsh", "shell", "console", "shell-session")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    title: str | None
    text: str
    excuse: str | None
    """Why no test runs it, from a comment on the line above it."""

    @property
    def is_for_a_shell(self):
        return self.language in _SHELLS or bool(re.search(r"^ *(\$ \w|callboard [a-z-]+\b(?!:))", self.text))

    @property
    def commands(self):
        """Each command after a prompt, with the lines that are shown below it."""
        return re.findall(r"^\$ (.+)\n((?:[^$].*\n)*)", self.text, re.MULTILINE)


def _line_of(found):
    return found.string.count("\n", 0, found.start("fence")) + 1


def blocks_in(text, page):
    return [
        Block(f"{page}:{_line_of(found)}", *found.group("language", "title", "text", "excuse"))
        for found in _BLOCK.finditer(text)
    ]


def blocks(page, *languages):
    """A page's blocks in those languages, or all of them."""
    return [found for found in blocks_in(PAGES[page], page) if not languages or found.language in languages]


def block(page, holding, language="sh"):
    found = [candidate for candidate in blocks(page, language) if holding in candidate.text]
    assert len(found) == 1, f"{page} has {len(found)} {language} blocks with {holding!r}, and not one"
    return found[0]


def runs(**given):
    """Gives a test, by name, each block or list of blocks that it runs. Every shell block must go to some test."""
    return pytest.mark.parametrize(tuple(given), [pytest.param(*given.values(), id="manual")])
