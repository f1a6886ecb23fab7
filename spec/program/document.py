"""What a compiler gives for one text: its programs, and what is needed to check them against other definitions."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol

from msgspec import Struct

from callboard.spec.errors import Position, Problem
from callboard.spec.program.activities import ActivityType
from callboard.spec.program.tree import Program, Task

Kind = Literal["workflow", "action", "table"]
"""What can be published."""


class ActivityUse(Struct, frozen=True, kw_only=True):
    """What is needed to check an activity task against the catalog, which the compiler does not know."""

    activity_type: str
    position: Position
    fields: dict[str, Position] | None
    """None if the input is one expression."""
    constants: dict[str, Any]
    attempts_from_header: bool = False
    """Whether the document's default policy, and not the task, allows more than one attempt."""
    computed: dict[str, Any] = {}
    """The fields that are not constant, as they are written."""


class Catalog(Protocol):
    """What is published, or about to be, as one document sees it."""

    def workflow(self, name: str, version: str | None) -> "Document | str":
        """Or else why there is none."""

    def action(self, name: str) -> "Document | None": ...

    def activity(self, name: str) -> ActivityType | None: ...

    @property
    def callables(self) -> Iterable[str]:
        """The names of all actions and activities."""


class Document(Struct, frozen=True, kw_only=True):
    """Everything compiled from one text, or from one list of texts."""

    programs: dict[str, Program]
    """By place, the entry point first, under the place ''."""
    tasks: dict[str, Task]
    activity_uses: tuple[ActivityUse, ...] = ()
    constant_refs: tuple[Any, ...] = ()
    """Each `ref` that is known without running anything."""
    warnings: tuple[Problem, ...] = ()
    misreadings: tuple[Problem, ...] = ()
    """What has a meaning, but hardly the one that its author intends. It is refused when the document is validated or
    published. It does not stop the compiler, because a document that is already stored has to go on as it is."""
    language: Literal["wfspec", "steps", "routes"] = "wfspec"
    kind: Kind = "workflow"
    pinned: tuple[str, ...] = ()
    """The workflows that it calls in the versions that were newest when it was published."""
    check_links: Callable[[Catalog], Iterable[Problem]] | None = None
    """Finds what is wrong with its use of other definitions."""

    @property
    def entry(self) -> Program:
        return self.programs[""]
