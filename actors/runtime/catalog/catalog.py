"""The published workflows, and the answers that runs get from them and from the loaded activities."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from msgspec import structs

from callboard.actors.behaviours.messages import Failure, ProgramRef
from callboard.actors.behaviours.own_programs import OWN_PROGRAMS
from callboard.actors.behaviours.world import Configuration, Definition, Fault, Sealed, not_loaded
from callboard.actors.runtime.catalog.live_triggers import LiveTriggers
from callboard.actors.runtime.catalog.misfits import Misfits
from callboard.actors.runtime.catalog.publications import (
    KINDS,
    BreakerState,
    FunctionName,
    Functions,
    Publication,
    Release,
    compiled,
    function_in_words,
    load_release,
    newest_of,
)
from callboard.actors.runtime.catalog.trigger_starts import start_of
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.records import About
from callboard.bus.broker import Conflict, Feed, Item, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import InvalidDocument, Refused, WorkflowError
from callboard.spec.program.activities import Activities, Terms
from callboard.spec.program.activity_checks import check_activities
from callboard.spec.program.code import Workflow
from callboard.spec.program.document import Document, Kind
from callboard.spec.program.labels import Labels
from callboard.spec.program.refs import DEFAULT_NAMESPACE, OWN_NAMESPACE, Ref, version_order
from callboard.spec.program.triggers import Trigger
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.json_payload import exact_json_of
from callboard.spec.wording import brief, closest, suggesting

_CATALOG = "catalog"
_FRESH_SEC = 1.0
_NO_KEY = Failure("SecretKeyError", "there is no secrets key")


def _placed_as(draft: Publication, listed: Publication) -> Publication:
    """The folder does not count, since each release of a program may lie in another."""
    if (PurePath(draft.file).name, draft.trigger_places) == (PurePath(listed.file).name, listed.trigger_places):
        return listed
    return structs.replace(listed, file=draft.file, trigger_places=draft.trigger_places)


class Catalog:
    """A copy of the catalog in memory, so that a step can look a workflow up without waiting."""

    def __init__(self, store: Store, activities: Activities, functions: Functions | None = None) -> None:
        self.sequence = 0
        self.releases = 0
        """How many have been read. Unlike a sequence, it is the same in a restored store."""
        self.store = store
        self._activities = activities
        self.functions = {} if functions is None else functions
        self._feed: Feed | None = None
        self._refreshing = asyncio.Lock()
        self._fresh_until = 0.0
        self.triggers = LiveTriggers()
        self.rewrite: Callable[[ProgramRef, Document], Document] = lambda _, document: document
        """What runs get in place of a compiled document. It must be set before the first of them starts."""
        self.seal: Callable[[str, str, int | None], Sealed | Failure] = lambda *_: _NO_KEY
        """Encrypts a text for a family of runs, until a time. A node sets it."""
        self.misfits: dict[FunctionName, Misfits] = {}
        """The runs that some node's code would park. A node keeps it up to date."""
        self.namespaces: set[str] = set()
        """Of all that users have ever published, but for the default one."""
        self._by_digest: dict[str, Publication] = {}
        self._by_name: dict[str, list[Publication]] = {}
        self._retired: dict[Ref, int] = {}
        """The highest version that a withdrawn name had. Its numbers go on from there."""
        self.served: dict[Ref, str] = {}
        """The latest of each name in `Release.served`."""
        self._definitions: dict[ProgramRef, Definition] = {}
        self._resolved: dict[tuple[Ref, str], ProgramRef] = {}

    @property
    def publications(self) -> list[Publication]:
        """Every version of every workflow that has not been withdrawn."""
        return [found for named in self._by_name.values() for found in named if found.kind == "workflow"]

    @property
    def ever_published(self) -> list[Publication]:
        """With those that are withdrawn, whose runs may go on."""
        return list(self._by_digest.values())

    def listed(self) -> set[Ref]:
        """Every version of every kind that has not been withdrawn."""
        return {found.ref for named in self._by_name.values() for found in named}

    def current(self, kind: Kind = "workflow", namespace: str | None = None) -> list[Publication]:
        """The newest version of each, by name."""
        versions: dict[tuple[str, str, str], list[Publication]] = {}
        for found in (found for named in self._by_name.values() for found in named):
            if found.kind == kind and namespace in (None, found.namespace):
                versions.setdefault((found.name, found.namespace, found.package), []).append(found)
        return [newest_of(versions[key]) for key in sorted(versions)]

    def inherit(self, other: "Catalog") -> None:
        """Know the workflows that another does now, without their triggers."""
        self._by_digest |= other._by_digest
        self._by_name |= {name: list(named) for name, named in other._by_name.items()}
        self._retired |= other._retired

    def trial(self, drafts: Sequence[Publication]) -> tuple["Catalog", list[Publication]]:
        """The catalog as publishing those would leave it, and them as they would stand in it. Nothing is stored."""
        published = self._versioned(drafts)
        return self._with(published), published

    async def refresh(self) -> None:
        while (item := await self.store.read_next(Keyspace.LEDGER, _CATALOG, self.sequence)) is not None:
            self._add(item)

    async def listen(self) -> None:
        """For a client, until the store is closed: word of a release makes `refresh_if_stale` read it."""

        def expire(_: bytes) -> None:
            self._fresh_until = 0.0

        await self.store.listen(_CATALOG, expire)

    async def refresh_if_stale(self) -> None:
        """Word of a release can be lost, so what was read is trusted only for a moment."""
        if self._refreshing.locked() or time.monotonic() >= self._fresh_until:
            async with self._refreshing:
                if (now := time.monotonic()) >= self._fresh_until:
                    self._fresh_until = now + _FRESH_SEC
                    await self.refresh()

    async def follow(self) -> None:
        """Catch up, and stay so until the store is closed. It takes a consumer, so it is not for clients."""
        await self.refresh()
        self._feed = await self.store.follow(Keyspace.LEDGER, _CATALOG, self.sequence, self._arrived)

    async def publish(self, drafts: Sequence[Publication], *, dry_run: bool = False) -> list[Publication]:
        """Gives each draft as it stands in the catalog, with its version."""
        while True:
            await self.refresh()
            published = self._versioned(drafts)
            new = [publication for publication in published if not self._is_listed(publication)]
            moved = [
                found for found in published if found.is_code and self._by_digest.get(found.digest, found) != found
            ]
            if not new and not moved:
                return published
            new = [await self._with_trigger_starts(publication) for publication in new]
            if dry_run:
                return published
            await self._try_to_append(Release([*new, *moved]))

    async def withdraw(self, publication: Publication) -> None:
        """All its versions. Runs in progress go on, and the name may be published again."""
        release = Release([], [structs.replace(publication.ref, version=None)])
        await self.refresh()
        while self._versions(publication.ref):
            await self._try_to_append(release)
            await self.refresh()

    def newest(self, ref: Ref) -> Publication | None:
        """Of that very name, namespace and package."""
        return newest_of(versions) if (versions := self._versions(ref)) else None

    async def note_served(self, digests: Mapping[Ref, str]) -> None:
        await self.refresh()
        while new := [(ref, digest) for ref, digest in digests.items() if self.served.get(ref) != digest]:
            await self._try_to_append(Release([], served=new))
            await self.refresh()

    async def set_triggers_paused(self, workflow: Ref, *, is_paused: bool) -> None:
        await self.refresh()
        while (workflow in self.triggers.paused) != is_paused:
            await self._try_to_append(Release([], pauses=[(workflow, is_paused)]))
            await self.refresh()

    async def store_breakers(self) -> None:
        """Of the triggers that this process has set aside, so that all nodes leave them so."""
        while tripped := [live for live in self.triggers.all() if not live.breaker.is_stored]:
            await self._set_breakers([BreakerState(live.key, live.version, live.breaker.cause) for live in tripped])

    async def resume_triggers(self, workflow: Ref) -> int:
        """Those of the workflow's that are set aside. Gives their number."""
        count = 0
        await self.refresh()
        while found := [live for live in self.triggers.all() if live.ref == workflow and live.breaker.cause]:
            count = len(found)
            await self._set_breakers([BreakerState(live.key, live.version, None) for live in found])
        return count

    async def _set_breakers(self, states: list[BreakerState]) -> None:
        """Unless another release has come first."""
        await self._try_to_append(Release([], breakers=states))
        await self.refresh()

    async def _try_to_append(self, release: Release) -> None:
        with suppress(Conflict):
            await self.store.append(Keyspace.LEDGER, _CATALOG, dump(release), after=self.sequence)
            await self.store.notify_once(_CATALOG, b"released")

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

    def namespace_of(self, program: ProgramRef, ref: Ref | None = None) -> str:
        """Of the workflow that `ref`, or else `program`, would start. Empty for the engine's own kinds of run."""
        if ref is not None:
            return ref.namespace or DEFAULT_NAMESPACE
        return found.namespace if (found := self._by_digest.get(program.digest)) else ""

    def about(self, ref: ProgramRef, started_at_us: int, labels: Labels) -> About:
        if ref in OWN_PROGRAMS:
            return About(OWN_PROGRAMS[ref], None, started_at_us, labels=labels)
        definition, publication = self.definition(ref), self._by_digest[ref.digest]
        name, version = definition.name, definition.version
        return About(name, version, started_at_us, None, publication.namespace, publication.package, labels)

    def check(self, ref: ProgramRef) -> Failure | None:
        try:
            if problems := check_activities(self._document(ref, self._by_digest[ref.digest]), self._activities)[0]:
                raise InvalidDocument(problems)
        except Refused as refusal:
            return Failure("WorkflowSpecError", str(refusal))
        return None

    def check_activity(self, activity_type: str) -> Failure | None:
        if self._activities.get(activity_type) is not None:
            return None
        return Failure("WorkflowSpecError", f"unknown activity type {brief(activity_type)}")

    def terms(self, activity_type: str, arguments: Mapping[str, Any], policy: Mapping[str, Any] | None = None) -> Terms:
        declared = self._activities.get(activity_type)
        if declared is None:
            raise not_loaded(f"the activity {activity_type!r}")
        terms = declared.terms(arguments)
        return structs.replace(terms, policy=terms.policy.changed(policy)) if policy else terms

    def configuration(self, ref: ProgramRef) -> Configuration | Failure:
        intake = self.definition(ref).program.body.intake
        assert intake is not None
        assert intake.configuration is not None
        try:
            return Configuration(codec.encode(intake.configuration(os.environ)))
        except WorkflowError as error:
            return Failure.of(error)

    def function(self, ref: ProgramRef) -> Workflow[Any]:
        name = self._function_name(ref)
        if name not in self.functions:
            raise not_loaded(function_in_words(name))
        return self.functions[name]

    def check_input(self, ref: ProgramRef, payload: Payload) -> Failure | None:
        """Why a run of that workflow could not start with this input."""
        if ref in OWN_PROGRAMS:
            return None
        definition = self.definition(ref)
        if definition.document.kind != "workflow":
            return Failure("WorkflowSpecError", f"{definition.name!r} is not a workflow", code=400)
        if (intake := definition.program.body.intake) is not None and intake.is_typed:
            try:
                intake.context(exact_json_of(payload))
                if intake.configuration is not None:
                    intake.configuration(os.environ)
            except WorkflowError as error:
                return structs.replace(Failure.of(error), code=400)
            return None
        if not definition.is_code:
            if codec.is_mapping_or_null(payload):
                return None
            kind = type(codec.decode(payload)).__name__
            return Failure("ValidationError", f"the input must be a mapping of names to values, not {kind}", code=400)
        try:
            if (name := self._function_name(ref)) in self.functions:  # Otherwise the run is parked until it is.
                self.functions[name].arguments(codec.decode_to_pass_on(payload))
        except WorkflowError as error:
            return structs.replace(Failure.of(error), code=400)
        return None

    def _function_name(self, ref: ProgramRef) -> FunctionName:
        name = self.definition(ref).name
        return self._by_digest[ref.digest].namespace, name

    def _arrived(self, item: Item) -> None:
        self._add(item)
        if self._feed is not None:  # Or else the next item says so for both.
            self._feed.consumed(item)

    def _add(self, item: Item) -> None:
        if item.sequence > self.sequence:  # A refresh and the feed may both bring it.
            self.releases += 1
            release = load_release(item.data)
            for ref in release.withdrawn:
                self._remove(ref)
            for publication in release.publications:
                self._enter(publication)
                self._replace_triggers(publication, self.releases)
            for state in release.breakers:
                for live in self.triggers.all():
                    if (live.key, live.version) == (state.trigger, state.version):
                        live.breaker.note_stored(state.cause)
            for workflow, is_paused in release.pauses:
                self.triggers.set_paused(workflow, is_paused)
            self.served.update(release.served)
            self.sequence = item.sequence
            self._resolved.clear()

    def _versions(self, ref: Ref) -> list[Publication]:
        place = ref.namespace, ref.package
        return [found for found in self._by_name.get(ref.name, ()) if (found.namespace, found.package) == place]

    def _is_listed(self, publication: Publication) -> bool:
        return any(found.version == publication.version for found in self._versions(publication.ref))

    def _enter(self, publication: Publication) -> None:
        if publication.namespace not in (DEFAULT_NAMESPACE, OWN_NAMESPACE):
            self.namespaces.add(publication.namespace)
        if not self._is_listed(publication):
            self._by_digest[publication.digest] = publication
            self._by_name.setdefault(publication.name, []).append(publication)
        elif publication.is_code and (listed := self._by_digest.get(publication.digest)) is not None:
            named = self._by_name[publication.name]
            named[named.index(listed)] = self._by_digest[publication.digest] = publication

    def _remove(self, ref: Ref) -> None:
        if versions := self._versions(ref):
            self._retired[ref] = version_order(newest_of(versions).version or "0")[0]
            self._by_name[ref.name] = [found for found in self._by_name[ref.name] if found not in versions]
            self.triggers.replace(ref, None, (), (), self.releases, ())
            self.triggers.paused.discard(ref)

    def _replace_triggers(self, publication: Publication, release: int) -> None:
        ref = structs.replace(publication.ref, version=None)
        if self._find(ref, None) is not publication:
            return
        triggers: tuple[Trigger, ...] = ()
        declared: tuple[str, ...] | None = ()
        if publication.trigger_starts:
            program = publication.document.entry
            triggers, declared = (
                publication.triggers,
                publication.input_fields if publication.is_code else tuple(program.body.defaults),
            )
        self.triggers.replace(ref, publication.version, declared, triggers, release, publication.trigger_starts)

    async def _with_trigger_starts(self, publication: Publication) -> Publication:
        starts = [await start_of(trigger, self.store.outside) for trigger in publication.triggers]
        return structs.replace(publication, trigger_starts=tuple(starts))

    def _document(self, ref: ProgramRef, publication: Publication) -> Document:
        texts, file = (ref.texts, "contents_yaml") if ref.texts else ((publication.text,), publication.file)
        return self.rewrite(ref, compiled(texts, file))

    def _find(self, ref: Ref, caller: Publication | None) -> Publication | str:
        if caller is not None and caller.pins and ref == Ref(ref.name):
            ref = next((pin for pin in caller.pins if pin.name == ref.name), ref)
        namespace = ref.namespace or (DEFAULT_NAMESPACE if caller is None else caller.namespace)
        kind = KINDS.get(ref.package, "workflow")
        named = [
            found for found in self._by_name.get(ref.name, ()) if (found.namespace, found.kind) == (namespace, kind)
        ]
        package = ref.package
        if package is None and caller is not None and any(found.package == caller.package for found in named):
            package = caller.package
        named = [found for found in named if package in (None, found.package)]
        packages = sorted({found.package for found in named})
        if len(packages) > 1:
            return f"{ref.name!r} is in the packages {', '.join(packages)}; write one, as in {packages[0]}/{ref.name}"
        if not named and kind != "workflow":
            return f"no {kind} {ref.name!r} is published"
        if not named:
            close = closest(ref.name, {found.name for found in self.publications if found.namespace == namespace}, 0.6)
            hint = suggesting(None if close == ref.name else close)
            return f"no workflow {str(ref)!r} is published" + (f"; {hint}" if hint else "")
        fitting = [found for found in named if ref.admits(found.version or "0")]
        if not fitting:
            return f"no version of {ref.name!r} fits {ref.version}; the newest is {newest_of(named).version}"
        return newest_of(fitting)

    def _with(self, publications: Sequence[Publication]) -> "Catalog":
        copy = Catalog(self.store, self._activities)
        copy.inherit(self)
        for publication in publications:
            copy._enter(publication)
        return copy

    def _versioned(self, drafts: Sequence[Publication]) -> list[Publication]:
        """A draft whose children have new versions gets one too, and so on up through its parents."""
        published = [self._numbered(draft, is_stale=False) for draft in drafts]
        is_settled = not any(draft.document.pinned for draft in drafts)
        while not is_settled:
            trial, is_settled = self._with(published), True
            for index, (draft, numbered) in enumerate(zip(drafts, published, strict=True)):
                unpinned = structs.replace(numbered, pins=())
                found = (
                    numbered if name == draft.name else trial._find(Ref(name), unpinned)
                    for name in draft.document.pinned
                )
                pins = tuple(child.ref for child in found if not isinstance(child, str))
                if pins != numbered.pins and (draft.version is None or not self._is_listed(numbered)):
                    published[index] = structs.replace(self._numbered(draft, is_stale=True), pins=pins)
                    is_settled = False
        return published

    def _numbered(self, draft: Publication, *, is_stale: bool) -> Publication:
        earlier = self._versions(draft.ref)
        if draft.version is None:
            newest = newest_of(earlier) if earlier else None
            if newest is not None and newest.text == draft.text and not is_stale:
                return _placed_as(draft, newest) if draft.is_code else newest
            last = version_order(newest.version or "0")[0] if newest else self._retired.get(draft.ref, 0)
            return structs.replace(draft, version=str(last + 1))
        if any(found.version == draft.version and found.text != draft.text for found in earlier):
            raise Refused(
                f"{draft.file}: {draft.package} {draft.version} is already published with other content; "
                "give the package a new version"
            )
        return draft
