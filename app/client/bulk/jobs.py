"""A bulk action that has been started, and its report."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from itertools import islice
from typing import Literal

from msgspec import Struct

from callboard.actors.behaviours.bulk import orders
from callboard.actors.behaviours.bulk.orders import BULK_JOB, BULK_TOPIC, JOB_PREFIX, PART_SIZE, Order, Plan, Standing
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import (
    Cancel,
    Deliver,
    Event,
    Lineage,
    Start,
)
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Answer, Query, Watch
from callboard.client.calls import value_of
from callboard.spec.errors import NoSuchRun, Refused
from callboard.spec.program.callers import callers_namespace, past_the_namespace
from callboard.spec.values.codec import EMPTY_MAPPING, Payload
from callboard.spec.values.moments import as_datetime

_ID = re.compile(r"(?:([A-Za-z0-9._-]+):)?[A-Za-z0-9_-]{1,64}")
_PARTS_IN_FLIGHT = 8
_POLL_SEC = 0.25


class BulkReport(Struct, frozen=True):
    """How far an action on many runs has come."""

    id: str | None
    """None for a dry run."""
    action: str
    filter: str
    state: Literal["dry_run", "preparing", "running", "stopping", "stopped", "finished"]
    total: int
    """The runs that were chosen."""
    sample: list[str]
    """The oldest few of them."""
    done: int = 0
    skipped: int = 0
    """Those that refused the order, as one does that has ended meanwhile."""
    refusals: dict[str, str] = {}
    """The first hundred of those, each with its reason."""
    started_at: datetime | None = None
    ended_at: datetime | None = None


class BulkJob:
    """An action that the nodes carry out, whatever becomes of this client."""

    def __init__(self, job_id: str, session: Session) -> None:
        if not isinstance(job_id, str) or not (parts := _ID.fullmatch(job_id)):
            raise Refused(f"the id of a bulk action has up to 64 letters, digits, '_' and '-', unlike {job_id!r}")
        if (namespace := callers_namespace()) is not None and parts[1] != namespace:
            if parts[1] is not None:
                raise NoSuchRun(f"there is no bulk action {job_id!r}")
            job_id = f"{namespace}:{job_id}"
        self.id = job_id
        """That of an action in one namespace begins with its name."""
        self._session = session

    async def report(self) -> BulkReport:
        """What it has done so far."""
        try:
            standing = orders.decode_standing(value_of(await self._call(Query(orders.STANDING_QUERY))))
        except NoSuchRun:
            raise NoSuchRun(f"there is no bulk action {self.id!r}") from None
        return _report_of(self.id, standing)

    async def wait(self) -> BulkReport:
        """Until it has ended."""
        await self._call(Watch())
        return await self.report()

    async def progress(self) -> AsyncIterator[BulkReport]:
        """A report every so often, and last the one of its end."""
        ended = self._call(Watch())
        try:
            while (report := await self.report()).ended_at is None:
                yield report
                await asyncio.wait([ended], timeout=_POLL_SEC)
            yield report
        finally:
            ended.cancel()

    async def stop(self) -> None:
        """The runs to which the order is on its way still get it, and no others."""
        if (await self.report()).ended_at is None:
            await self._call(Cancel())

    async def begin(self, plan: Plan, ids: Iterator[str], order: Order, now_us: int) -> None:
        """Nothing happens to any run before the last of these calls, so a client that dies halfway does no harm."""

        def tell(event_type: str, data: Payload) -> asyncio.Future[Answer]:
            return self._call(Deliver(Event(BULK_TOPIC, event_type, data, EMPTY_MAPPING, self.id, None, now_us)))

        value_of(await self._call(Open(Start(BULK_JOB, orders.encode(plan), Lineage("")), "new")))
        calls: deque[asyncio.Future[Answer]] = deque()
        while part := list(islice(ids, PART_SIZE)):
            calls.append(tell(orders.IDS, orders.encode(part)))
            await asyncio.sleep(0)
            if len(calls) == _PARTS_IN_FLIGHT:
                await calls.popleft()
        # If it has been stopped meanwhile it refuses all these, and its report says so.
        await asyncio.gather(*calls, tell(orders.GO, orders.encode(order)))

    def _call(self, content: Open | Deliver | Cancel | Query | Watch) -> asyncio.Future[Answer]:
        with past_the_namespace():
            return self._session.call(JOB_PREFIX + self.id, content)


def _report_of(job_id: str, standing: Standing) -> BulkReport:
    plan, tally = standing.plan, standing.tally
    times = as_datetime(standing.started_at_us), as_datetime(standing.ended_at_us) if standing.ended_at_us else None
    chosen = plan.total, list(plan.sample)
    return BulkReport(
        job_id, plan.action, plan.filter, standing.state, *chosen, tally.done, tally.skipped, tally.refusals, *times
    )
