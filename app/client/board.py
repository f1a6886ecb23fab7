"""The Python client. It is the same object whether the engine is in memory, in this process or across a network."""

# The arguments `input` and `id` and the method `list` have the names that users expect.
# ruff: noqa: A002

import asyncio
import builtins
import os
from collections.abc import Callable, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Unpack

from msgspec import structs
from typing_extensions import TypeVar

from callboard.activities.catalog import own_activities
from callboard.activities.common.audit import Audit
from callboard.activities.common.owners import Owners
from callboard.activities.secrets.store import SecretStore
from callboard.activities.state.store import StateStore
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Event, Lineage, Start
from callboard.actors.behaviours.quotas import with_priority
from callboard.actors.runtime.catalog.activity_offers import offer_as_node, offered
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.link.run_finder import RunFinder
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import ROUTER, Answer, Route, Watch
from callboard.actors.runtime.protocol.status import RunSummary
from callboard.actors.runtime.triggers.matching import TO_BE_LOOKED_UP
from callboard.bus.store.store import Store
from callboard.client.access.reach import check_may_choose, in_reach
from callboard.client.calls import checked_id, checked_labels, checked_priority, payload_of, value_of
from callboard.client.cluster import Cluster
from callboard.client.definitions import Definitions
from callboard.client.handle import Run, new_event
from callboard.client.index.filters import Filters
from callboard.client.listing import Listing, RunFilter
from callboard.client.members import Member, members_of
from callboard.client.queues import QueueStatus, queue_statuses
from callboard.client.results import Outcome, Pending
from callboard.client.run_options import RunOptions
from callboard.client.scheduling.schedules import Schedules
from callboard.client.triggers.pauses import pause_triggers, resume_triggers
from callboard.client.triggers.statuses import TriggerStatus, trigger_statuses
from callboard.client.upgrades import UpgradeReport, changed_defaults, check_can_move_to, move_runs
from callboard.sources.files import Source, Sources
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.program.activities import ActivityType
from callboard.spec.program.callers import callers_namespace
from callboard.spec.program.code import WorkflowRef, workflow_of
from callboard.spec.program.refs import DEFAULT_NAMESPACE, Ref, generated_run_id, parse_ref

if TYPE_CHECKING:
    from callboard.activities.steps.documents import Documents
    from callboard.activities.steps.tables import Tables
    from callboard.client.access.tokens import Tokens
    from callboard.client.activity_calls import ActivityCalls
    from callboard.client.bulk.actions import Bulk
    from callboard.client.checking.reports import OnProgress, ReplayReport
    from callboard.client.dead_letters import DeadLetters
    from callboard.client.events import Events
    from callboard.client.hooks.receiving import Hooks
    from callboard.client.inbox import Inbox

_NAMESPACES_KEPT = 1000

_Out = TypeVar("_Out", default=Any)
_In = TypeVar("_In", default=Any)

Named = str | Ref | WorkflowRef[_Out, _In] | type
"""Given a workflow's function, a call is typed by its annotations. Given a name, values are JSON."""


def _ref(workflow: object, namespace: str) -> Ref:
    if isinstance(workflow := workflow_of(workflow), WorkflowRef):
        workflow = workflow.name
    try:
        ref = workflow if isinstance(workflow, Ref) else parse_ref(workflow)
    except WorkflowError as error:
        raise Refused(str(error)) from None
    if ref.namespace:
        return in_reach(ref)
    return ref if namespace == DEFAULT_NAMESPACE else Ref(ref.name, namespace, ref.package, ref.version)


def _returns_of(workflow: object) -> Any:
    return workflow.returns if isinstance(workflow, WorkflowRef) else Any


class Board:
    """The client, which `connect`, `serve` and `memory` give.

    Calls made at the same time share messages by themselves, and are sent again across a reconnect or a restart.
    """

    def __init__(
        self, store: Store, session: Session, catalog: Catalog, clock: Clock, activities: dict[str, ActivityType] | None
    ) -> None:
        self.session = session
        self.catalog = catalog
        self.clock = clock
        self._namespace = DEFAULT_NAMESPACE
        self.owners = Owners(store, lambda: self.namespace)
        self.audit = Audit(store, clock.now_us, is_on_a_node=activities is not None)
        self.cluster = Cluster(store, session)
        self.definitions = Definitions(catalog, is_on_a_node=activities is not None)
        self.listing = Listing(store, session, clock)
        self.schedules = Schedules(self)
        self.secrets = SecretStore(store, audit=self.audit, owners=self.owners)
        self.state = StateStore(store, clock.now_us, self.owners)
        self.store = store
        self._finder = RunFinder(session)
        self._activities = activities
        """Those of the node in this process, if there is one."""

    @property
    def namespace(self) -> str:
        """Where it deploys, looks for a workflow whose name has none, and keeps its data."""
        return callers_namespace() or self._namespace

    @namespace.setter
    def namespace(self, name: str) -> None:
        self._namespace = name

    # These groups are imported on first use, so that a command which needs none of them starts sooner.

    @cached_property
    def activities(self) -> "ActivityCalls":
        from callboard.client.activity_calls import ActivityCalls

        return ActivityCalls(self.store, self.session, self.run, self.owners)

    @cached_property
    def bulk(self) -> "Bulk":
        from callboard.client.bulk.actions import Bulk

        return Bulk(self.session, self.listing, self.clock)

    @cached_property
    def dead_letters(self) -> "DeadLetters":
        from callboard.client.dead_letters import DeadLetters

        return DeadLetters(self.store, self.session)

    @property
    def documents(self) -> "Documents":
        return self.documents_of(self.owners.namespace())

    @cached_property
    def documents_of(self) -> "Callable[[str], Documents]":
        """Gives a namespace's. Each keeps its listing between calls."""
        from callboard.activities.steps.documents import Documents

        return lru_cache(_NAMESPACES_KEPT)(partial(Documents, self.store, self.clock))

    @cached_property
    def events(self) -> "Events":
        from callboard.client.events import Events

        return Events(self.session, self.catalog, self.clock)

    @cached_property
    def inbox(self) -> "Inbox":
        from callboard.client.inbox import Inbox

        return Inbox(self.listing, self.run)

    @cached_property
    def hooks(self) -> "Hooks":
        from callboard.client.hooks.receiving import Hooks

        return Hooks(self.session, self.catalog, self.secrets, self.clock)

    @property
    def tables(self) -> "Tables":
        from callboard.activities.steps.tables import Tables

        return Tables.of(self.store, self.owners.namespace())

    @cached_property
    def tokens(self) -> "Tokens":
        from callboard.client.access.tokens import Tokens

        return Tokens(self.store, self.audit)

    async def deploy(self, *paths: Source, namespace: str | None = None) -> builtins.list[Publication]:
        """Publish workflow files, folders or packages. With a node in this process, Python files are loaded into it."""
        return await self.publish(Sources.of(paths, namespace or self.namespace))

    async def publish(self, sources: Sources, *, dry_run: bool = False) -> builtins.list[Publication]:
        known = await offered(self.store) if self._activities is None else self._activities
        if self._activities is not None and sources.namespace != self._namespace:
            sources.check_none_replaces(self._activities)
        sources.activities = (known or {}) | sources.activities
        sources.check(against_activities=known is not None)
        if self._activities is None and known is not None:
            sources.warn_unless_offered(known)
        if self._activities is not None and sources.activities != self._activities and not dry_run:
            self._activities.update(sources.activities)
            await offer_as_node(self.store, self._activities, own_activities())
        if self._activities is not None and not dry_run:
            self.catalog.functions.update(sources.workflows)
        await self.catalog.refresh()
        before = self.catalog.listed()
        published = await sources.publish(self.catalog, dry_run=dry_run)
        if not dry_run:
            for found in published:
                if found.ref not in before:
                    await self.audit.note("deploy", str(structs.replace(found.ref, version=None)), found.version)
            await self.schedules.follow(published)
        return published

    async def withdraw(self, publication: Publication) -> None:
        """All its versions, with their triggers and schedule. Runs in progress go on."""
        await self.catalog.withdraw(publication)
        await self.audit.note("undeploy", str(structs.replace(publication.ref, version=None)))
        if publication.kind == "workflow":
            await self.schedules.follow([publication])

    async def undeploy(self, workflow: Named) -> Publication:
        """`withdraw`, by name. Gives the version that was the newest."""
        if (ref := _ref(workflow, self.namespace)).version is not None:
            raise Refused(f"undeploy takes all the versions of a workflow, so leave the version out of {str(ref)!r}")
        await self.withdraw(found := await self.definitions.find(ref))
        return found

    async def start(
        self,
        workflow: Named[_Out, _In],
        input: _In | None = None,
        *,
        id: str | None = None,
        labels: Mapping[str, Any] | None = None,
        priority: int = 0,
        options: RunOptions | None = None,
    ) -> Run[_Out]:
        """Returns once the run is stored. Raises AlreadyStarted if the id is in use, and QueueFull.

        Under a limit it may then be queued, and the higher `priority` goes first.
        """
        run, started = await self._open(workflow, input, id, labels, priority, options)
        value_of(await started)
        return run

    async def launch(
        self,
        workflow: Named[_Out, _In],
        input: _In | None = None,
        *,
        id: str | None = None,
        labels: Mapping[str, Any] | None = None,
        priority: int = 0,
        options: RunOptions | None = None,
    ) -> tuple[Run[_Out], Pending]:
        """`start`, without waiting until the run is stored."""
        run, started = await self._open(workflow, input, id, labels, priority, options)
        return run, Pending(started)

    async def execute(
        self,
        workflow: Named[_Out, _In],
        input: _In | None = None,
        *,
        id: str | None = None,
        labels: Mapping[str, Any] | None = None,
        priority: int = 0,
        timeout: float | None = None,
    ) -> _Out:
        """`start` and `result` in one call."""
        if timeout is not None:
            async with asyncio.timeout(timeout):
                return await self.execute(workflow, input, id=id, labels=labels, priority=priority)
        run, started = await self._open(workflow, input, id, labels, priority, None)
        ended = self.session.call(run.id, Watch())
        try:
            value_of(await started)
            self.clock.hurry(ended)
            output: _Out = Outcome(await ended).value_as(_returns_of(workflow))
            return output
        finally:
            ended.cancel()

    def run(self, id: str, workflow: WorkflowRef[_Out] | None = None) -> Run[_Out]:
        """With its workflow's function, the result has the type that the function declares."""
        return Run(checked_id(id), self.session, self.clock, self.store, self._finder, _returns_of(workflow))

    async def emit(
        self,
        topic: str,
        event_type: str | None,
        data: Any = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        event_id: str | None = None,
    ) -> None:
        """An event for triggers. Returns once it is stored, whether or not a node is running."""
        event = new_event(topic, event_type, data, metadata, event_id, self.clock.now_us())
        await self.publish_event(event)

    async def publish_event(self, event: Event) -> None:
        """`emit`, for an event that is made already."""
        await self.session.troubles.admit()
        await self.session.call_partition(ROUTER, Route(event))

    async def list(
        self, *, limit: int | None = None, offset: int = 0, after: RunSummary | None = None, **filters: Unpack[Filters]
    ) -> builtins.list[RunSummary]:
        """Newest first. The filters are the fields of a RunFilter, and `after` is the last run of the page before."""
        return (await self.listing.page(RunFilter(**filters), limit=limit, offset=offset, after=after)).runs

    async def upgrade(
        self,
        workflow: str,
        *,
        to: str | None = None,
        id: str = "*",
        map_state: Mapping[str, str] | None = None,
        dry_run: bool = False,
        patience: float = 10,
    ) -> UpgradeReport:
        """Move the runs whose ids match the glob `id` to the newest version, or to `to`.

        Waits up to `patience` seconds for those that are busy.
        """
        await self.catalog.refresh()
        named = _ref(workflow, self.namespace)
        wanted = named if to is None else _ref({"name": str(named), "version": to}, self.namespace)
        check_can_move_to(target := self.definitions.resolve(wanted))
        rows, _ = await self.listing.rows(RunFilter(workflow=target.name, is_live=True))
        versions = {
            row.id: about.version
            for row in reversed(rows)
            if (about := row.about) is not None
            and (about.namespace, about.package, about.workflow) == (target.namespace, target.package, target.name)
            and about.version not in (None, target.version)
            and row.state != "queued"
            and fnmatchcase(row.id, id)
        }
        report = await move_runs(
            self.session, self.run, [*versions], target.ref, map_state or {}, dry_run=dry_run, patience_sec=patience
        )
        left = {structs.replace(target.ref, version=versions[moved]) for moved in (*report.upgraded, *report.pending)}
        report.kept_defaults = changed_defaults((old for old in self.catalog.ever_published if old.ref in left), target)
        return report

    async def replay(
        self,
        *paths: Source,
        workflow: str | None = None,
        id: str | None = None,
        on_progress: "OnProgress | None" = None,
    ) -> "ReplayReport":
        """Whether that Python code fits the live runs of its workflows, or of one, or the run `id`. Nothing changes."""
        from callboard.client.checking.reports import replay_live, replay_one

        if id is not None and workflow is not None:
            raise Refused("give either the id of a run or a workflow, and not both")
        functions = Sources.of(paths, self.namespace).workflows
        if id is not None:
            return await replay_one(self.store, functions, id)
        return await replay_live(self.store, self.listing, functions, workflow, on_progress)

    async def triggers(self, *, ask_node: bool = True) -> builtins.list[TriggerStatus]:
        """Unless a node is asked and answers, the lag is that at the last checkpoint."""
        return await trigger_statuses(self.store, self.session if ask_node else None, self.catalog, self.listing)

    async def pause_triggers(self, workflow: Named) -> int:
        """All the workflow's, in later versions too. Their events are kept as dead letters. Gives their number."""
        ref = structs.replace((await self.definitions.find(_ref(workflow, self.namespace))).ref, version=None)
        if count := await pause_triggers(self.catalog, ref):
            await self.audit.note("trigger.pause", str(ref))
        return count

    async def resume_triggers(self, workflow: Named) -> int:
        """Those of the workflow's that are paused or set aside. Gives their number.

        The events that a pause has kept go through them first. If that is cut short, call it again.
        """
        ref = structs.replace((await self.definitions.find(_ref(workflow, self.namespace))).ref, version=None)
        if count := await resume_triggers(self.catalog, self.dead_letters, ref):
            await self.audit.note("trigger.resume", str(ref))
        return count

    async def queues(self, name: str | None = None, *, fresh: bool = True) -> builtins.list[QueueStatus]:
        """The queues of limits that are in use, the longest first. `name` is a workflow's or an activity's."""
        return await queue_statuses(self.listing, self.session, name, fresh=fresh)

    async def nodes(self) -> builtins.list[Member]:
        """The nodes and workers that are there. None in memory."""
        return await members_of(self.store)

    async def final_context(self, run: Run, started_at: datetime) -> dict[str, Any]:
        """The variables with which the steps run that started then has ended. It is replayed for them."""
        from callboard.client.final_context import final_context

        return await final_context(self.catalog, run, started_at)

    async def _open(
        self,
        workflow: Named,
        values: Any,
        run_id: str | None,
        labels: Mapping[str, Any] | None,
        priority: int,
        options: RunOptions | None,
    ) -> tuple[Run, asyncio.Future[Answer]]:
        await self.session.troubles.admit()
        ref, unique = _ref(workflow, self.namespace), os.urandom(16).hex()
        if run_id is not None:
            check_may_choose(run_id)
        lineage = Lineage(unique) if options is None else options.lineage(unique)
        if labels:
            lineage = structs.replace(lineage, labels=checked_labels(labels))
        if priority != 0:
            lineage = with_priority(lineage, checked_priority(priority))
        start = Start(TO_BE_LOOKED_UP, payload_of("the input", values), lineage)
        request = Open(start, "generated" if run_id is None else "new", ref)
        if run_id is None:
            run_id = generated_run_id(ref.name, (await self.definitions.find(ref, fresh=False)).version, unique)
        return self.run(run_id, workflow if isinstance(workflow, WorkflowRef) else None), self.session.call(
            run_id, request
        )
