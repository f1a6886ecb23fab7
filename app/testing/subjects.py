"""Finds the workflow that a suite tests, and those that come along with it."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import takewhile
from os.path import isfile, normpath
from pathlib import Path

import yaml
from msgspec import Struct

from callboard.actors.runtime.catalog.publications import Functions, Publication, compiled
from callboard.client.definitions import Definitions
from callboard.sources.files import DOCUMENT_SUFFIXES, PACKAGE_FILE, Sources
from callboard.spec.errors import InvalidDocument, Problem, Refused, Unavailable, WorkflowError
from callboard.spec.program.activities import ActivityType
from callboard.spec.program.activity_checks import check_activities
from callboard.spec.program.document import Document
from callboard.spec.program.refs import parse_ref
from callboard.spec.source.source_file import SourceFile
from callboard.spec.source.yaml_source import read_source
from callboard.testing import models


class Subject(Struct, frozen=True):
    entry: Publication
    publications: list[Publication]
    """With the entry among them."""
    activities: dict[str, ActivityType]
    workflows: Functions


def document_of(publication: Publication) -> Document:
    return compiled((publication.text,), publication.file)


def find_subject(
    written: models.Subject, suite: SourceFile, text: str, extras: Sequence[Path], published: Callable[[], Definitions]
) -> Subject:
    """`published` gives the server's definitions, or raises Unavailable. Raises InvalidDocument."""
    sources, home = Sources.of(extras), Path(suite.file).parent
    folders = [home, Path(normpath(home / "../src")), Path(normpath(home / ".."))]
    files = [folder / f"{written.name}{suffix}" for folder in folders for suffix in DOCUMENT_SUFFIXES]
    file = None if written.content is not None else next(filter(isfile, files), None)
    if file is not None:
        folders = [file.parent]
        manifests = (Path(normpath(file.parent / up / PACKAGE_FILE)) for up in (".", ".."))
        for manifest in [manifest for manifest in manifests if manifest.is_file()][:1]:
            sources.add(manifest)
        sources.add(file)
    sources.check(against_activities=False)
    found = list(sources.publications.values())
    if written.content is not None:
        entry = _inline(written, suite, text, sources.namespace)
        found += _workflows_in(folders, sources.publications)
    elif file is not None:
        entry = sources.entry_point(file)
        found += _workflows_in(folders, sources.publications)
    elif given := [publication for publication in found if publication.name == written.name]:
        entry = given[0]
    else:
        try:
            definitions = published()
            entry = definitions.resolve(parse_ref({"name": written.name, "version": written.version}))
        except (Refused, Unavailable, WorkflowError) as error:
            message = f"there is no {written.name}.yaml beside the suite, in ../src or in .."
            raise InvalidDocument([Problem(suite.position((*written.at, "name")), message, str(error))]) from None
        found += definitions.known
    if entry.is_code:
        message, hint = f"{entry.name} is a Python workflow", "test it with pytest and the `stage` fixture"
        raise InvalidDocument([Problem(suite.position((*written.at, "name")), message, hint)])
    _check_known_activities(document_of(entry), sources)
    # The first of a name wins: the one under test, then what --with gave, then the neighbours.
    unique = {publication.ref: publication for publication in reversed([entry, *found])}
    # A published workflow calls its children in its own namespace.
    workflows = {(entry.namespace, name): workflow for (_, name), workflow in sources.workflows.items()}
    return Subject(entry, list(unique.values()), sources.activities, workflows | sources.workflows)


def _workflows_in(folders: Sequence[Path], known: Collection[object]) -> list[Publication]:
    """A folder may hold other YAML, or a workflow that is half written, and neither is this suite's concern."""
    sources = Sources()
    for folder in filter(Path.is_dir, folders):
        for path in sorted(folder.iterdir()):
            if path.suffix in DOCUMENT_SUFFIXES and not path.stem.endswith(".test"):
                with suppress(Refused):
                    sources.add(path)
    return [publication for path, publication in sources.publications.items() if path not in known]


def _inline(written: models.Subject, suite: SourceFile, text: str, namespace: str) -> Publication:
    """Cut out of the suite with all else blanked, where that can be done, so that its positions are the suite's."""
    content, start = written.content, suite.position((*written.at, "content"))
    lines = text.split("\n")
    first = "" if isinstance(content, str) else " " * (start.column - 1) + lines[start.line - 1][start.column - 1 :]
    depth = suite.position((*written.at, "content"), of_key=True).column
    rest = takewhile(lambda line: not line[:depth].strip() or line.lstrip().startswith("#"), lines[start.line :])
    cut = "\n" * (start.line - 1) + "\n".join([first, *rest, ""])
    document, file = (
        content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False),
        f"{suite.file}[content]",
    )
    with suppress(InvalidDocument):  # It may use an anchor that lies outside it.
        if read_source(cut, suite.file).data == read_source(document, file).data:
            document, file = cut, suite.file
    if misreadings := compiled((document,), file).misreadings:
        raise InvalidDocument(misreadings)
    name = compiled((document,), file).entry.name
    return Publication(namespace, name, None, name, document, file)


def _check_known_activities(document: Document, sources: Sources) -> None:
    """One that is not loaded is no fault until a case reaches it unmocked."""
    unknown = {use.position for use in document.activity_uses if use.activity_type not in sources.activities}
    problems, _ = check_activities(document, sources.activities)
    if problems := [problem for problem in problems if problem.position not in unknown]:
        raise InvalidDocument(problems)
