"""A YAML or JSON file that has been read: its data, the position of each value, and the problems found in it."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from callboard.spec.errors import Position, Problem
from callboard.spec.wording import closest, suggesting

Path = tuple[Any, ...]
"""The keys and list positions that lead from the top of a document to one value."""

# Finding a close name takes a pass over all names, so doing it for every problem would be quadratic.
_MOST_SUGGESTIONS = 50
_MOST_NAMES_LISTED = 20


class Spot(Struct, gc=False):
    line: int
    column: int
    inside: "dict[Any, Spot] | None" = None
    """By key or list position."""
    key: "Spot | None" = None
    word: str | None = None
    """How a boolean was spelled."""
    lookalike: str | None = None
    """How a bare value was spelled that looks like text and is none, as `no` and `2030-01-31`."""


class SourceFile:
    """A file's data, and the problems found in it so far. Whoever reads on adds theirs, and raises them together."""

    def __init__(
        self, file: str, data: Any, root: Spot, problems: list[Problem], misreadings: Iterable[Problem] = ()
    ) -> None:
        self.file = file
        self.data = data
        self.problems = problems
        self.misreadings = list(misreadings)
        """See `Document.misreadings`."""
        self._root = root

    def afresh(self) -> "SourceFile":
        """The same file, with no problems yet."""
        return SourceFile(self.file, self.data, self._root, [])

    def position(self, path: Path, *, of_key: bool = False) -> Position:
        """Where the value at `path` starts; if there is none, the nearest thing around it."""
        spot, found = self._find(path)
        if of_key or not found:
            spot = spot.key or spot
        return Position(self.file, spot.line, spot.column)

    def report(self, path: Path, message: str, hint: str | None = None, *, of_key: bool = False) -> None:
        self.problems.append(Problem(self.position(path, of_key=of_key), message, hint))

    def report_misreading(self, path: Path, message: str, hint: str | None = None, *, of_key: bool = False) -> None:
        self.misreadings.append(Problem(self.position(path, of_key=of_key), message, hint))

    def report_lookalikes(self, path: Path) -> None:
        """For a value that is compared with data: a bare `NO` or date in it would never equal the text."""
        spot, found = self._find(path)
        pending = [spot] if found else []
        while pending:
            spot = pending.pop()
            pending += (spot.inside or {}).values()
            if spot.lookalike:
                self.misreadings.append(lookalike_problem(self.file, spot))

    def boolean_hint(self, path: Path, *, of_key: bool = False) -> str | None:
        """What to say if a bare word became a boolean where text is needed."""
        spot, found = self._find(path)
        word = (spot.key if of_key and spot.key else spot).word
        return f"YAML reads a bare {word} as a boolean, so write '{word}' in quotes" if found and word else None

    def closest(self, word: str, known: Collection[str]) -> str | None:
        return closest(word.lower(), known, 0.7) if len(self.problems) < _MOST_SUGGESTIONS else None

    def suggestion(self, word: str, known: Collection[str]) -> str | None:
        """The hint for a name that is not among `known`."""
        if hint := suggesting(self.closest(word, known)):
            return hint
        return f"expected one of {', '.join(sorted(known))}" if 0 < len(known) <= _MOST_NAMES_LISTED else None

    def _find(self, path: Path) -> tuple[Spot, bool]:
        spot = self._root
        for step in path:
            if spot.inside is None or step not in spot.inside:
                return spot, False
            spot = spot.inside[step]
        return spot, True


def lookalike_problem(file: str, spot: Spot) -> Problem:
    text = spot.lookalike
    kind, other = ("a boolean", "true or false") if spot.word else ("a date", f"!!timestamp {text}")
    hint = f"write '{text}' in quotes, or else {other}"
    return Problem(Position(file, spot.line, spot.column), f"YAML reads a bare {text} as {kind}, and not as text", hint)
