"""The published workflows, and the answers that runs get from them and from the loaded activities."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from msgspec import msgpack, structs

from callboard.actors.behaviours.messages import Fact, Failure, ProgramRef
from callboard.actors.behaviours.own_programs import OWN_PROGRAMS
from callboard.actors.behaviours.world import Definition, Fault, Sealed
from callboard.actors.runtime.formats import dump, loader
from callboard.actors.runtime.live_triggers import LiveTriggers, start_of
from callboard.actors.runtime.records import About
from callboard.bus.broker import Conflict, Feed, Item, Shelf
from callboard.bus.store import Store
from callboard.spec import codec
from callboard.spec.activities import Activities, Terms
from callboard.spec.activity_checks import check_activities
from callboard.spec.code import Workflow
from callboard.spec.codec import Payload
from callboard.spec.errors import InvalidDocument, Refused, WorkflowError
from callboard.spec.program import Document
from callboard.spec.refs import Ref, version_order
from callboard.spec.triggers import Trigger
from callboard.spec.wfspec import compile_texts

DEFAULT_NAMESPACE = "default"
NOT_LOADED = "is not loaded on this node"
_CATALOG = "catalog"
_NO_KEY = Failure("SecretKeyError", "there is no secrets key")


Functions = dict[str, Workflow[Any]]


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

    @property
    def digest(self) -> str:
        return sha256(
            msgpack.encode([self.namespace, self.package, self.version, self.name, self.text, self.is_code])
        ).hexdigest()[:32]

    @property
    def ref(self) -> Ref:
        return Ref(self.name, self.namespace, self.package, self.version)


class Release(Fact, frozen=True):
    """Published in one step."""

    publications: list[Publication]


_load_release = loader(Release)


@lru_cache(maxsize=1024)
def compiled(texts: tuple[str, ...], file: str) -> Document:
    return compile_texts(texts, file)


def _newest(publications: Sequence[Publication]) -> Publication:
    return max(publications, key=lambda publication: version_order(publication.version or "0"))


class Library:
    """A copy of the catalog in memory, so that a step can look a workflow up without waiting."""

    def __init__(self, store: Store, activities: Activities, functions: Functions | None = None) -> None:
        self.sequence = 0
        self.releases = 0
        """How many have been read. Unlike a sequence, it is the same in a restored store."""
        self._store = store
        self._activities = activities
        self.functions = {} if functions is None else functions
        self._feed: Feed | None = None
        self.triggers = LiveTriggers()
        self.rewrite: Callable[[ProgramRef, Document], Document] = lambda _, document: document
        """What runs get in place of a compiled document. It must be set before the first of them starts."""
        self.seal: Callable[[str, str, int | None], Sealed | Failure] = lambda *_: _NO_KEY
        """Encrypts a text for a family of runs, until a time. A node sets it."""
        self._by_digest: dict[str, Publication] = {}
        self._by_name: dict[str, list[Publication]] = {}
        self._definitions: dict[ProgramRef, Definition] = {}
        self._resolved: dict[tuple[Ref, str], ProgramRef] = {}

    @property
    def publications(self) -> list[Publication]:
        return list(self._by_digest.values())

    def inherit(self, other: "Library") -> None:
        """Know the workflows that another does now, without their triggers."""
        self._by_digest |= other._by_digest
        self._by_name |= {name: list(named) for name, named in other._by_name.items()}

    async def refresh(self) -> None:
        while (item := await self._store.read_next(Shelf.LEDGER, _CATALOG, self.sequence)) is not None:
            self._add(item)

    async def follow(self) -> None:
        """Catch up, and stay so until the store is closed."""
        await self.refresh()
        self._feed = await self._store.follow(Shelf.LEDGER, _CATALOG, self.sequence, self._arrived)

    async def publish(self, drafts: Sequence[Publication], *, dry_run: bool = False) -> list[Publication]:
        """Gives each draft as it stands in the catalog, with its version."""
        while True:
            await self.refresh()
            published = [self._numbered(draft) for draft in drafts]
            new = [publication for publication in published if publication.digest not in self._by_digest]
            if not new:
                return published
            new = [await self._with_trigger_starts(publication) for publication in new]
            if dry_run:
                return published
            try:
                await self._store.append(Shelf.LEDGER, _CATALOG, dump(Release(new)), after=self.sequence)
            except Conflict:
                continue

    def definition(self, ref: ProgramRef) -> Definition:
        definition = self._definitions.get(ref)
        if definition is None:
            publication = self._by_digest.get(ref.digest)
            if publication is None:
                raise Fault(f"its definition {ref.digest} is not in the catalog")
            document = self._document(ref, publication)
            version = None if ref.texts or ref.place else publication.version
            program, is_code = document.programs[ref.place], publication.is_code
            definition = Definition(
                ref, publication.name if is_code else program.name, is_code, document, program, version
            )
            if not ref.texts:  # There is no end to the texts that runs may build.
                self._definitions[ref] = definition
        return definition

    def resolve(self, ref: Ref, caller: ProgramRef | None) -> ProgramRef | Failure:
        key = ref, "" if caller is None else caller.digest
        if (known := self._resolved.get(key)) is not None:
            return known
        found = self._find(ref, self._by_digest.get(key[1]))
        if isinstance(found, str):
            return Failure("WorkflowSpecError", found)
        if len(self._resolved) > 10_000:
            self._resolved.clear()
        return self._resolved.setdefault(key, ProgramRef(found.digest))

    def publication(self, ref: ProgramRef) -> Publication:
        return self._by_digest[ref.digest]

    def about(self, ref: ProgramRef, started_at_us: int) -> About:
        if ref in OWN_PROGRAMS:
            return About(OWN_PROGRAMS[ref], None, started_at_us)
        definition, publication = self.definition(ref), self._by_digest[ref.digest]
        name, version = definition.name, definition.version
        return About(name, version, started_at_us, None, publication.namespace, publication.package)

    def check(self, ref: ProgramRef) -> Failure | None:
        try:
            if problems := check_activities(self._document(ref, self._by_digest[ref.digest]), self._activities)[0]:
                raise InvalidDocument(problems)
        except Refused as refusal:
            return Failure("WorkflowSpecError", str(refusal))
        return None

    def terms(self, activity_type: str, arguments: Mapping[str, Any], policy: Mapping[str, Any] | None = None) -> Terms:
        declared = self._activities.get(activity_type)
        if declared is None:
            raise Fault(f"the activity {activity_type!r} {NOT_LOADED}")
        terms = declared.terms(arguments)
        return Terms(structs.replace(terms.policy, **policy), terms.unsafe_to_repeat) if policy else terms

    def function(self, ref: ProgramRef) -> Workflow[Any]:
        name = self.definition(ref).name
        if name not in self.functions:
            raise Fault(f"the Python workflow {name!r} {NOT_LOADED}")
        return self.functions[name]

    def check_input(self, ref: ProgramRef, payload: Payload) -> Failure | None:
        """Why a run of that workflow could not start with this input."""
        if ref in OWN_PROGRAMS:
            return None
        definition = self.definition(ref)
        if not definition.is_code:
            if codec.is_mapping_or_null(payload):
                return None
            kind = type(codec.decode(payload)).__name__
            return Failure("ValidationError", f"the input must be a mapping of names to values, not {kind}", code=400)
        try:
            if definition.name in self.functions:  # Otherwise the run is parked until it is.
                self.functions[definition.name].arguments(codec.decode(payload))
        except WorkflowError as error:
            return structs.replace(Failure.of(error), code=400)
        return None

    def _arrived(self, item: Item) -> None:
        self._add(item)
        if self._feed is not None:  # Or else the next item says so for both.
            self._feed.consumed(item)

    def _add(self, item: Item) -> None:
        if item.sequence > self.sequence:  # A refresh and the feed may both bring it.
            self.releases += 1
            for publication in _load_release(item.data).publications:
                self._by_digest[publication.digest] = publication
                self._by_name.setdefault(publication.name, []).append(publication)
                self._replace_triggers(publication, self.releases)
            self.sequence = item.sequence
            self._resolved.clear()

    def _replace_triggers(self, publication: Publication, release: int) -> None:
        ref = structs.replace(publication.ref, version=None)
        if self._find(ref, None) is not publication:
            return
        triggers: tuple[Trigger, ...] = ()
        declared: tuple[str, ...] | None = ()
        if publication.trigger_starts:
            program = compiled((publication.text,), publication.file).entry
            triggers, declared = (
                program.triggers,
                publication.input_fields if publication.is_code else tuple(program.body.defaults),
            )
        self.triggers.replace(ref, publication.version, declared, triggers, release, publication.trigger_starts)

    async def _with_trigger_starts(self, publication: Publication) -> Publication:
        triggers = compiled((publication.text,), publication.file).entry.triggers
        starts = [await start_of(trigger, self._store.outside) for trigger in triggers]
        return structs.replace(publication, trigger_starts=tuple(starts))

    def _document(self, ref: ProgramRef, publication: Publication) -> Document:
        texts, file = (ref.texts, "contents_yaml") if ref.texts else ((publication.text,), publication.file)
        return self.rewrite(ref, compiled(texts, file))

    def _find(self, ref: Ref, caller: Publication | None) -> Publication | str:
        namespace = ref.namespace or (DEFAULT_NAMESPACE if caller is None else caller.namespace)
        named = [found for found in self._by_name.get(ref.name, ()) if found.namespace == namespace]
        package = ref.package
        if package is None and caller is not None and any(found.package == caller.package for found in named):
            package = caller.package
        named = [found for found in named if package in (None, found.package)]
        packages = sorted({found.package for found in named})
        if len(packages) > 1:
            return f"{ref.name!r} is in the packages {', '.join(packages)}; write one, as in {packages[0]}/{ref.name}"
        if not named:
            from difflib import get_close_matches

            close = [name for name in get_close_matches(ref.name, self._by_name, n=1) if name != ref.name]
            return f"no workflow {str(ref)!r} is published" + (f"; did you mean {close[0]!r}?" if close else "")
        fitting = [found for found in named if ref.admits(found.version or "0")]
        if not fitting:
            return f"no version of {ref.name!r} fits {ref.version}; the newest is {_newest(named).version}"
        return _newest(fitting)

    def _numbered(self, draft: Publication) -> Publication:
        place = draft.namespace, draft.package
        earlier = [found for found in self._by_name.get(draft.name, ()) if (found.namespace, found.package) == place]
        if draft.version is None:
            newest = _newest(earlier) if earlier else None
            if newest is not None and newest.text == draft.text:
                return newest
            return structs.replace(draft, version=str(version_order(newest.version or "0")[0] + 1 if newest else 1))
        if any(found.version == draft.version and found.text != draft.text for found in earlier):
            raise Refused(
                f"{draft.file}: {draft.package} {draft.version} is already published with other content; "
                "give the package a new version"
            )
        return draft
