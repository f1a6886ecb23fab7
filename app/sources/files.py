"""Users' files and folders, read into what a node needs: workflows to publish, and activities."""

import os
import re
import sys
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

from msgspec import DecodeError, Meta, Struct, json

from callboard.activities.authoring.functions import activities_in, declaration
from callboard.activities.catalog import builtin_activities
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Functions, Publication, compiled
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.sources.code import publication_of, workflows_in
from callboard.sources.links import link_problems
from callboard.sources.modules import (
    declares_code,
    module_at,
    module_named,
    names_a_local_module,
    with_siblings,
    with_submodules,
)
from callboard.sources.serving import ServePlan, name_of
from callboard.spec.errors import InvalidDocument, Problem, Refused, WorkflowError
from callboard.spec.languages import is_definition
from callboard.spec.limits import DOCUMENT_SIZE, Limit
from callboard.spec.program.activities import Activities, ActivityType
from callboard.spec.program.activity_checks import check_activities
from callboard.spec.program.code import Workflow, workflow_of
from callboard.spec.program.document import Document
from callboard.spec.program.refs import ACTIONS, DEFAULT_NAMESPACE, TABLES, parse_ref

PathLike = str | os.PathLike[str]
Source = PathLike | ModuleType | Workflow[Any] | Callable[..., Any]
"""A file, folder, package or module's name; or a module, workflow or activity that is already imported.

Text may begin with `NAMESPACE=`, for a namespace other than that of the rest.
"""

PACKAGE_FILE = "moco.json"
DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
FILE_SUFFIXES = (*DOCUMENT_SUFFIXES, ".py")
_OWN_PACKAGES = {"action": ACTIONS, "table": TABLES}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


class _Package(Struct):
    wfspec_package_name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]*$")]
    wfspec_package_version: Annotated[str, Meta(pattern=r"^[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}$")]
    sources: list[str]


def read_text(path: Path, limit: Limit = DOCUMENT_SIZE) -> str:
    try:
        if path.stat().st_size > limit.value:
            raise Refused(limit.exceeded_by(str(path)))
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Refused(f"{path}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refused(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def names_a_file(text: str) -> bool:
    """Where a word may be a workflow's name or a path, its ending decides if there is no such file."""
    return text.lower().endswith(FILE_SUFFIXES)


def names_a_module(word: str) -> bool:
    """Where a word may be a workflow's name too. A workflow that is named after its own module keeps the name."""
    module = module_named(word) if names_a_local_module(word) else None
    names = [workflow.name for workflow in workflows_in(module)] if module else []
    return bool(names) and word not in names


def _is_document(path: Path) -> bool:
    """Asked of files that nobody named."""
    suffix = path.suffix.lower()
    if suffix not in DOCUMENT_SUFFIXES or path.stem.endswith(".test") or not path.is_file():
        return False
    try:
        return suffix != ".json" or is_definition(read_text(path))
    except Refused:  # Too large, or not text: some run's data.
        return False


async def _publish(drafts: list[Publication], catalog: Catalog, *, dry_run: bool = False) -> list[Publication]:
    for draft in drafts:
        if draft.kind == "table" and not dry_run:
            await _define_table(draft, catalog)
    return await catalog.publish(drafts, dry_run=dry_run)


async def _define_table(draft: Publication, catalog: Catalog) -> None:
    from callboard.activities.steps.tables import Tables
    from callboard.spec.steps.files import table_in

    try:
        await Tables.of(catalog.store, draft.namespace).define(table_in(draft.document))
    except Refused as refusal:
        raise Refused(f"{draft.file}: {refusal}") from None


def checked_namespace(namespace: str) -> str:
    if not _NAME.fullmatch(namespace):
        raise Refused(f"the namespace {namespace!r} may hold only letters, digits, '.', '_' and '-'")
    return namespace


def _with_namespace(source: Source, usual: str) -> tuple[str, Source]:
    if isinstance(source, str | os.PathLike) and not Path(source).exists():
        namespace, _, rest = os.fspath(source).partition("=")
        if rest and _NAME.fullmatch(namespace):
            return namespace, rest
    return usual, source


class Sources:
    """Collects the problems of all files, so that they can be reported together."""

    def __init__(self, namespace: str = DEFAULT_NAMESPACE) -> None:
        self.activities: dict[str, ActivityType] = builtin_activities()
        self.workflows: Functions = {}
        self.publications: dict[Hashable, Publication] = {}
        """By file or function, which is paired with its namespace if that is not the usual one."""
        self.documents: dict[Hashable, Document] = {}
        self.problems: list[Problem] = []
        self.is_served = False
        """If so, `publish` leaves out the files that are as `serve` last had them."""
        self.report: list[str] = []
        """What it then did."""
        self.warnings: list[Problem] = []
        self.namespace = checked_namespace(namespace)
        self._seen: set[Path] = set()
        self._entries: dict[Path, Publication] = {}
        """What running a package's folder, or a Python file, means."""

    @classmethod
    def of(cls, paths: Iterable[Source], namespace: str = DEFAULT_NAMESPACE) -> Self:
        sources = cls(namespace)
        others: dict[str, Self] = {}
        for path in paths:
            name, source = _with_namespace(path, namespace)
            if name != namespace and name not in others:
                others[name] = cls(name)
            others.get(name, sources).add(source)
        for other in others.values():
            sources._include(other)
        return sources

    def _include(self, other: "Sources") -> None:
        own = {name: declared for name, declared in other.activities.items() if declared.module is not None}
        self.add_activities(own, f"in the namespace {other.namespace!r}")
        self.workflows |= other.workflows
        self.publications |= {(other.namespace, key): draft for key, draft in other.publications.items()}
        self.documents |= {(other.namespace, key): document for key, document in other.documents.items()}
        self.problems += other.problems
        self.warnings += other.warnings

    def add(self, source: Source) -> None:
        if isinstance(source, str | os.PathLike):
            self._add_path(Path(source))
        elif isinstance(source, ModuleType):
            for module in with_submodules(source):
                self._add_module(module, module.__name__)
        elif isinstance(code := workflow_of(source), Workflow):
            # It needs the activities and children that are defined around it.
            if (home := sys.modules.get(code.function.__module__)) is not None:
                self._add_module(home, code.file)
            self._add_workflow(code)
        else:
            activity = declaration(code)
            self.add_activities({activity.name: activity}, activity.name)

    def _add_path(self, path: Path) -> None:
        if path.name == PACKAGE_FILE:
            self._add_package(path)
        elif path.is_dir():
            self._add_folder(path)
        elif path.suffix == ".py":
            self._add_code(path)
        elif not path.exists() and not names_a_file(path.name) and (module := module_named(str(path))) is not None:
            self._add_named_module(module, path)
        else:
            self._add_document(path, None)
            self._add_referenced(path)

    def add_text(self, text: str, file: str) -> Publication:
        """A workflow, action or table that lies in no file. Messages call it `file`. Raises InvalidDocument."""
        if (document := compiled((text,), file)).misreadings:
            raise InvalidDocument(document.misreadings)
        return self._add_compiled(Path(file), document, text, file, None)

    def add_activities(self, activities: Activities, origin: object) -> None:
        for name, declared in activities.items():
            if self.activities.setdefault(name, declared) is not declared:
                raise Refused(f"{origin}: there is already an activity named {name!r}")

    def check_none_replaces(self, loaded: Activities) -> None:
        """For code of another namespace than a node's own, which must not change what the node's runs call."""
        for name, declared in self.activities.items():
            if (known := loaded.get(name)) is not None and known.module is not None and known is not declared:
                raise Refused(f"there is already an activity named {name!r}, and all namespaces share those names")

    def check(self, *, against_activities: bool = True) -> None:
        """Raises InvalidDocument with every problem found."""
        for document in self.documents.values() if against_activities else ():
            problems, warnings = check_activities(document, self.activities)
            self.problems += problems
            self.warnings += warnings
        if self.problems:
            raise InvalidDocument(self.problems)

    def check_links(self, catalog: Catalog | None = None) -> None:
        """Raises InvalidDocument for actions and children that are missing or do not fit, here or in the catalog."""
        catalog = catalog or Catalog(Store(MemoryBroker()), {})
        self._check_links(list(self.publications.values()), catalog)

    def _check_links(self, drafts: list[Publication], catalog: Catalog, spared: Collection[Publication] = ()) -> None:
        read = {publication for key, publication in self.publications.items() if key in self.documents}
        if problems := link_problems(read.difference(spared), drafts, catalog, self.activities):
            raise InvalidDocument(problems)

    async def publish(self, catalog: Catalog, *, dry_run: bool = False) -> list[Publication]:
        """Gives each as it stands in the catalog."""
        await catalog.refresh()
        if self.is_served:
            return await self._publish_as_served(catalog)
        self.check_links(catalog)
        return await _publish(list(self.publications.values()), catalog, dry_run=dry_run)

    async def _publish_as_served(self, catalog: Catalog) -> list[Publication]:
        drafts = list(self.publications.values())
        plan = ServePlan.of(drafts, catalog)
        self._check_links(plan.to_publish, catalog, spared=plan.in_force)  # A child may have been undeployed.
        published = await _publish(plan.to_publish, catalog)
        await catalog.note_served({name_of(draft): draft.digest for draft in drafts})
        self.report = plan.report(published)
        return published

    def warn_unless_offered(self, offered: Activities) -> None:
        """For a node elsewhere, which does not get the Python files."""
        for use in (use for document in self.documents.values() for use in document.activity_uses):
            if use.activity_type not in offered:
                message = f"the node has not loaded {use.activity_type!r}, so a run that gets here is parked"
                self.warnings.append(Problem(use.position, message, "give its Python file to `callboard serve`"))

    def entry_point(self, path: Path) -> Publication:
        """The workflow that running this file or package means."""
        if (publication := self.publications.get(path.resolve())) is not None:
            if publication.kind != "workflow":
                raise Refused(
                    f"{path}: this is the file of a steps {publication.kind}; give it to a workflow with --with"
                )
            return publication
        if (entry := self._entries.get((path.parent if path.name == PACKAGE_FILE else path).resolve())) is not None:
            return entry
        raise Refused(f"{path}: this is not a workflow document, a package, or a Python file with a @workflow")

    def _add_folder(self, folder: Path) -> None:
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        if (folder / PACKAGE_FILE).is_file():
            self._add_package(folder / PACKAGE_FILE)
        else:
            for path in files:
                if _is_document(path):
                    self._add_document(path, None)
        for path in files:
            if declares_code(path):
                self._add_code(path)

    def _add_code(self, path: Path) -> None:
        if workflows := self._add_module(module_at(path), path):
            self._entries[path.resolve()] = self.publications[workflows[-1]]

    def _add_named_module(self, module: ModuleType, name: Path) -> None:
        parts = [part for inner in with_submodules(module) for part in with_siblings(inner)]
        if not any(workflows_in(part) or activities_in(part) for part in parts):
            raise Refused(f"{name}: there is no such file, and the module of that name has no workflow or activity")
        self.add(module)
        if workflows := workflows_in(module):
            self._entries[name.resolve()] = self.publications[workflows[-1]]

    def _add_module(self, module: ModuleType, origin: object) -> list[Workflow[Any]]:
        for part in with_siblings(module):
            self.add_activities(activities_in(part), origin)
            for workflow in workflows_in(part):
                self._add_workflow(workflow)
        return workflows_in(module)

    def _add_workflow(self, workflow: Workflow[Any]) -> None:
        if workflow in self.publications:
            return
        draft = publication_of(workflow, self.namespace)
        if other := next((other for other in self.publications.values() if other.ref == draft.ref), None):
            raise Refused(f"{workflow.file}:{workflow.line}: {other.file} has a workflow named {draft.name!r} too")
        self.workflows[self.namespace, workflow.name], self.publications[workflow] = workflow, draft

    def _add_package(self, manifest: Path) -> None:
        try:
            package = json.decode(read_text(manifest), type=_Package)
            paths = sorted({path for pattern in package.sources for path in manifest.parent.glob(pattern)})
        except (DecodeError, ValueError, NotImplementedError) as error:
            raise Refused(f"{manifest}: {error}") from None
        paths = [path for path in paths if path.is_file() and not path.stem.endswith(".test") and path != manifest]
        for path in paths:
            if path.suffix == ".py":
                self._add_code(path)
            else:
                self._add_document(path, package)
        named = {found.name: found for path in paths if (found := self.publications.get(path.resolve()))}
        if package.wfspec_package_name in named:
            self._entries[manifest.parent.resolve()] = named[package.wfspec_package_name]
        elif not self.problems:
            raise Refused(
                f"{manifest}: no source has the package's name, {package.wfspec_package_name!r}, as its workflow_name"
            )

    def _add_document(self, path: Path, package: _Package | None) -> None:
        if (key := path.resolve()) in self._seen:
            return
        self._seen.add(key)
        text = read_text(path)
        try:
            document = compiled((text,), str(path))
        except InvalidDocument as invalid:
            self.problems += invalid.problems
            return
        self.problems += document.misreadings
        self._add_compiled(key, document, text, str(path), package)

    def _add_compiled(
        self, key: Path, document: Document, text: str, file: str, package: _Package | None
    ) -> Publication:
        name = document.entry.name
        draft = Publication(self.namespace, _OWN_PACKAGES.get(document.kind, name), None, name, text, file)
        if package is not None and document.kind == "workflow":
            version = package.wfspec_package_version
            draft = Publication(self.namespace, package.wfspec_package_name, version, name, text, file)
        for other in self.publications.values():
            if other.ref == draft.ref:
                self.problems.append(Problem(document.entry.body.position, f"{other.file} has the name {name!r} too"))
        self.documents[key], self.publications[key] = document, draft
        self.warnings += document.warnings
        return draft

    def _add_referenced(self, path: Path) -> None:
        """A workflow, action or table that it names comes along if it lies beside it, in a file of that name."""
        document = self.documents.get(path.resolve())
        if document is None:
            return
        embedded = {program.name for program in document.programs.values()}
        for written in document.constant_refs:
            with suppress(WorkflowError):  # The task that has it reports it, if it runs.
                name = parse_ref(written).name
                known = embedded | {publication.name for publication in self.publications.values()}
                for suffix in DOCUMENT_SUFFIXES if name not in known and _NAME.fullmatch(name) else ():
                    if (beside := path.with_name(name + suffix)).resolve() not in self._seen and _is_document(beside):
                        self.add(beside)
