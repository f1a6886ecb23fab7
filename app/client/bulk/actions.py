"""Chooses the runs for a bulk action, and starts it: `board.bulk`."""

# The argument `id` and the method `list` have the names that users expect.
# ruff: noqa: A002

import asyncio
import builtins
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, Literal, TypedDict, Unpack, get_args

from callboard.actors.behaviours.bulk.orders import JOB_PREFIX, Order, Plan
from callboard.actors.behaviours.messages import (
    DEFAULT_TOPIC,
    Cancel,
    Deliver,
    Pause,
    Resume,
    Retry,
    Terminate,
    printable,
)
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.records import LIVE_STATES, RunState
from callboard.client.bulk.jobs import BulkJob, BulkReport
from callboard.client.events import check_is_open
from callboard.client.handle import TERMINATED, new_event
from callboard.client.index.order import Found, in_order
from callboard.client.listing import Listing, RunFilter, count_of
from callboard.spec.errors import AlreadyStarted, NoSuchRun, Refused
from callboard.spec.program.callers import CALLER, callers_namespace, past_the_namespace
from callboard.spec.values.moments import as_datetime

BulkAction = Literal["cancel", "terminate", "retry", "pause", "resume", "send"]

_STATES: dict[BulkAction, tuple[RunState, ...]] = {
    "cancel": LIVE_STATES,
    "terminate": LIVE_STATES,
    "retry": ("failed", "parked"),
    "pause": ("queued", "running"),
    "resume": ("paused",),
    "send": LIVE_STATES,
}
_PLAIN_ORDERS: dict[BulkAction, Order] = {"cancel": Cancel(), "retry": Retry(), "pause": Pause(), "resume": Resume()}
_DETAILS = {"terminate": {"reason", "force"}, "send": {"event_type", "data", "topic", "metadata", "event_id"}}
_SAMPLE_SIZE = 10


class Details(TypedDict, total=False):
    """What `terminate` and `send` take, as they do for one run."""

    reason: str
    force: bool
    event_type: str | None
    data: Any
    topic: str
    metadata: Mapping[str, Any] | None
    event_id: str | None


class Selection:
    """The runs that passed the filter at one moment. Starting it acts on those, and on no others."""

    def __init__(
        self, action: BulkAction, wanted: RunFilter, order: Order, found: Found, session: Session, clock: Clock
    ) -> None:
        self._order, self._found, self._session, self._clock = order, found, session, clock
        sample, caller = tuple(islice(self._ids(), _SAMPLE_SIZE)), CALLER.get()
        self._plan = Plan(action, wanted.in_words(), count_of(found), sample, caller.name if caller else "")

    @property
    def count(self) -> int:
        return self._plan.total

    @property
    def report(self) -> BulkReport:
        """Of a dry run."""
        plan = self._plan
        return BulkReport(None, plan.action, plan.filter, "dry_run", plan.total, list(plan.sample))

    @property
    def started_before(self) -> datetime:
        """The earliest time that all of them started before."""
        newest = next(in_order(self._found, newest_first=True), None)
        return as_datetime(1 + (0 if newest is None else newest[0].started[newest[1]]))

    async def start(self, *, id: str | None = None) -> BulkJob:
        """Returns once the action is stored. With the `id` of an earlier action it gives that one, and starts none."""
        job = BulkJob(f"{self._plan.action}-{os.urandom(6).hex()}" if id is None else id, self._session)
        if type(self._order) is Deliver:
            await self._session.troubles.admit()
        with suppress(AlreadyStarted):
            await job.begin(self._plan, self._ids(), self._order, self._clock.now_us())
        return job

    def _ids(self) -> Iterator[str]:
        """The oldest first, so that a parent is ahead of its children."""
        return (page.ids[place] for page, place in in_order(self._found, newest_first=False))


class Bulk:
    def __init__(self, session: Session, listing: Listing, clock: Clock) -> None:
        self._session = session
        self._listing = listing
        self._clock = clock

    async def apply(self, action: BulkAction, wanted: RunFilter, **details: Unpack[Details]) -> BulkReport:
        """`select`, `start` and `wait` in one call."""
        return await (await (await self.select(action, wanted, **details)).start()).wait()

    async def select(self, action: BulkAction, wanted: RunFilter, **details: Unpack[Details]) -> Selection:
        """The runs that pass, and that are in a state which the action applies to. It changes nothing."""
        order = self._order_for(action, details)
        if not wanted.in_words() or wanted.id_contains == "":
            raise Refused("a bulk action needs a filter that is not empty; for all runs, give the id '*'")
        states = (*_STATES[action], "failed") if details.get("force") else _STATES[action]
        # The engine's own runs, such as a limit's queue, have no workflow. They are steered only one by one.
        found = await self._listing.find(
            wanted,
            is_wanted=lambda kind: kind.state in states and kind.workflow != "",
            with_ended="failed" in states and not wanted.is_live,
        )
        return Selection(action, wanted, order, found, self._session, self._clock)

    async def start(
        self,
        action: BulkAction,
        wanted: RunFilter,
        *,
        id: str | None = None,
        at_most: int | None = None,
        **details: Unpack[Details],
    ) -> BulkJob:
        """`select` and `start`. It refuses more runs than `at_most`, such as the number that somebody was shown."""
        if id is not None:
            with suppress(NoSuchRun):
                if (other := (await (earlier := self.job(id)).report()).action) != action:
                    raise Refused(f"the id {id!r} is that of a {other}")
                return earlier
        selection = await self.select(action, wanted, **details)
        if at_most is not None and selection.count > at_most:
            raise Refused(f"{selection.count:,} runs pass the filter now, and not {at_most:,}; nothing was done")
        return await selection.start(id=id)

    def job(self, id: str) -> BulkJob:
        return BulkJob(id, self._session)

    async def list(self, *, limit: int = 100, fresh: bool = True) -> builtins.list[BulkReport]:
        """The newest first. One that has ended is kept as long as a finished run."""
        namespace = callers_namespace()
        wanted = RunFilter(workflow="", id=JOB_PREFIX + ("*" if namespace is None else f"{namespace}:*"))
        with past_the_namespace():
            rows, _ = await self._listing.rows(
                wanted, most=limit, fresh=fresh, is_wanted=lambda kind: kind.state != "parked"
            )
        asked = (self.job(row.id.removeprefix(JOB_PREFIX)).report() for row in rows)
        reports = await asyncio.gather(*asked, return_exceptions=True)
        for error in reports:
            if isinstance(error, BaseException) and not isinstance(error, Refused):  # Or it has just expired.
                raise error
        return [report for report in reports if isinstance(report, BulkReport)]

    def _order_for(self, action: BulkAction, details: Details) -> Order:
        if action not in _STATES:
            raise Refused(f"{action!r} is not a bulk action; expected one of {', '.join(get_args(BulkAction))}")
        if strays := details.keys() - _DETAILS.get(action, ()):
            raise Refused(f"{action} takes no {min(strays)}")
        if action == "terminate":
            return Terminate(printable(details.get("reason", TERMINATED)), bool(details.get("force")))
        if action != "send":
            return _PLAIN_ORDERS[action]
        if "event_type" not in details:
            raise Refused("send needs an event_type")
        topic, metadata, event_id = (
            details.get("topic", DEFAULT_TOPIC),
            details.get("metadata"),
            details.get("event_id"),
        )
        check_is_open(topic)
        return Deliver(
            new_event(topic, details["event_type"], details.get("data"), metadata, event_id, self._clock.now_us())
        )


def applicable_actions(state: RunState | None) -> list[BulkAction]:
    """Those that apply to runs in that state, or to any."""
    return [action for action, states in _STATES.items() if state is None or state in states]
