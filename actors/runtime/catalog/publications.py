"""What the catalog stores: versions of documents, and the releases in which they were published."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from msgspec import msgpack, structs

from callboard.actors.behaviours.messages import Fact, ProgramRef
from callboard.actors.runtime.protocol.formats import loader
from callboard.spec.errors import Position
from callboard.spec.languages import compile_document
from callboard.spec.program.code import Workflow
from callboard.spec.program.document import Document, Kind
from callboard.spec.program.refs import ACTIONS, DEFAULT_NAMESPACE, TABLES, Ref, version_order
from callboard.spec.program.triggers import Trigger

KINDS: dict[str | None, Kind] = {ACTIONS: "action", TABLES: "table"}
"""By the package that holds them. Any other holds workflows."""

FunctionName = tuple[str, str]
"""A Python workflow's namespace and name."""
Functions = dict[FunctionName, Workflow[Any]]


def function_in_words(function: FunctionName) -> str:
    namespace, name = function
    return f"the Python workflow {name!r}" + ("" if namespace == DEFAULT_NAMESPACE else f" of namespace {namespace!r}")


class Publication(Fact, frozen=True):
    namespace: str
    package: str
    """For a file outside any package, its workflow's name."""
    version: str | None
    """None asks for the next whole number."""
    name: str
    text: str
    file: str
    trigger_starts: tuple[int, ...] = ()
    """For each of its triggers, the sequence in its stream after which it begins."""
    is_code: bool = False
    """Nodes load a Python workflow's source themselves. `text` is a document that stands in for it."""
    input_fields: tuple[str, ...] | None = None
    """Of a Python workflow. None if its input is not a class with named fields."""
    pins: tuple[Ref, ...] = ()
    """The versions of its children that were newest when it was published, if its language holds it to those."""
    trigger_places: tuple[tuple[int, int], ...] = ()
    """Of a Python workflow: the line and column of each trigger in `file`. They change without a new version."""

    @property
    def digest(self) -> str:
        identity = [self.namespace, self.package, self.version, self.name, self.text, self.is_code]
        return sha256(msgpack.encode(identity)).hexdigest()[:32]

    @property
    def program(self) -> ProgramRef:
        return ProgramRef(self.digest)

    @property
    def kind(self) -> Kind:
        return KINDS.get(self.package, "workflow")

    @property
    def document(self) -> Document:
        return compiled((self.text,), self.file)

    @property
    def triggers(self) -> tuple[Trigger, ...]:
        triggers = self.document.entry.triggers
        if not self.trigger_places:
            return triggers
        positions = (Position(self.file, *place) for place in self.trigger_places)
        return tuple(structs.replace(trigger, position=next(positions)) for trigger in triggers)

    @property
    def ref(self) -> Ref:
        return Ref(self.name, self.namespace, self.package, self.version)


class BreakerState(Fact, frozen=True):
    trigger: str
    """Its key."""
    version: str | None
    cause: str | None
    """Why it is set aside. None resumes it."""


class Release(Fact, frozen=True):
    """Published in one step."""

    publications: list[Publication]
    withdrawn: list[Ref] = []
    breakers: list[BreakerState] = []
    pauses: list[tuple[Ref, bool]] = []
    """Workflows, and whether their triggers are paused from now on."""
    served: list[tuple[Ref, str]] = []
    """Names, and the digest of the draft that `serve` has been given under each."""


load_release = loader(Release)


@lru_cache(maxsize=1024)
def compiled(texts: tuple[str, ...], file: str) -> Document:
    return compile_document(texts, file)


def newest_of(publications: Sequence[Publication]) -> Publication:
    return max(publications, key=lambda publication: version_order(publication.version or "0"))
