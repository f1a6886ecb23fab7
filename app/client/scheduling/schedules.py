"""Schedules as a client sees them: `board.schedules`. Each is a run of the engine's own, which takes orders."""

# The argument `input` and the method `list` have the names that users expect.
# ruff: noqa: A002

import asyncio
import builtins
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, Protocol, Self, TypeVar, get_args

from msgspec import msgpack

from callboard.activities.builtin.schedules import ScheduleAccess
from callboard.activities.common.audit import Audit
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Deliver, Event, Lineage, Start, printable
from callboard.actors.behaviours.schedules.orders import (
    ORDER_TOPIC,
    SCHEDULE,
    Delete,
    FireNow,
    Follow,
    IfExists,
    Order,
    Pause,
    Put,
    encode_order,
    run_id_of,
)
from callboard.actors.behaviours.schedules.schedule import StoredSchedule
from callboard.actors.behaviours.schedules.schedule_index import SCHEDULE_INDEX_RUN, StoredScheduleIndex
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import Answer, Inspect
from callboard.actors.runtime.protocol.status import RunStatus, load_status
from callboard.client.handle import Run
from callboard.client.scheduling.plans import Planner, PlannersBoard, Workflow, checked_schedule_id, own_schedule_id
from callboard.client.scheduling.views import Declarations, Fire, Saved, Schedule, fire_in, parked_view, view_of
from callboard.spec.errors import Refused
from callboard.spec.program.callers import callers_namespace, is_in_reach, past_the_namespace
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING

_Stored = TypeVar("_Stored", StoredSchedule, StoredScheduleIndex)

_READS_AT_ONCE = 500
_NODE_PATIENCE_SEC = 2
_NOT_RUNNING = 404
_LOOKS_FOR_A_START, _LOOK_EVERY_SEC = 40, 0.05


class NoSuchSchedule(Refused):
    """No schedule has that id."""


class ScheduleExists(Refused):
    """A schedule has that id, and was not to be replaced."""


class _Board(PlannersBoard, Protocol):
    audit: Audit
    session: Session
    clock: Clock

    def run(self, run_id: str, /) -> Run: ...


class Schedules:
    """A schedule's id is `namespace/name`, or a name alone for the board's namespace."""

    def __init__(self, board: _Board) -> None:
        self._board = board
        self._planner = Planner(board)
        self._key: str | None = None

    def once(self, key: str) -> Self:
        """The same, for one change that is made once however often it is asked for under this key."""
        twin = copy(self)
        twin._key = key
        return twin

    async def create(
        self,
        schedule_id: str | None,
        workflow: Workflow,
        spec: Mapping[str, Any] | None = None,
        input: Any = None,
        *,
        version: str | None = None,
        declared: str | None = None,
        if_exists: str = "replace",
    ) -> Saved:
        """With `declared`, the key of a template in the workflow, `spec` and `input` are laid over that template,
        and the id, or its name as in `ops/`, may be left out."""
        if if_exists not in get_args(IfExists):
            raise Refused(f"if_exists must be one of {', '.join(get_args(IfExists))}, not {if_exists!r}")
        schedule_id, plan, full = await self._planner.plan(schedule_id, workflow, version, declared, spec, input)
        put = Put(plan, full.paused, _note(full.note), "replace" if if_exists == "replace" else "keep")
        action = _value_of(schedule_id, await self._send(schedule_id, put, may_create=True))
        if action == "kept" and if_exists == "fail":
            raise ScheduleExists(f"the schedule {schedule_id!r} exists")
        if action != "kept":
            await self._note("create", schedule_id)
        return Saved(schedule_id, action)

    async def update(
        self,
        schedule_id: str | None,
        workflow: Workflow,
        spec: Mapping[str, Any] | None = None,
        input: Any = None,
        *,
        version: str | None = None,
        declared: str | None = None,
    ) -> Saved:
        """Replace all of one that exists. It stays paused, or not, unless `spec` has `paused`."""
        schedule_id, plan, full = await self._planner.plan(schedule_id, workflow, version, declared, spec, input)
        put = Put(plan, (spec or {}).get("paused"), _note(full.note))
        return Saved(schedule_id, await self._order(schedule_id, put, "update"))

    async def pause(self, schedule_id: str, note: str | None = None) -> None:
        await self._order(schedule_id, Pause(paused=True, note=_note(note)), "pause")

    async def resume(self, schedule_id: str, note: str | None = None) -> None:
        await self._order(schedule_id, Pause(paused=False, note=_note(note)), "resume")

    async def trigger(self, schedule_id: str) -> str | None:
        """`fire`, giving only the run's id: None if `overlap` dropped or queued the fire."""
        return (await self.fire(schedule_id)).run_id

    async def fire(self, schedule_id: str) -> Fire:
        """Now, even if it is paused. If that stops the last run, it waits about two seconds for the new one."""
        answer = await self._order(schedule_id, FireNow(), "trigger")
        if isinstance(answer, str):
            return Fire("started", answer)
        for _ in range(_LOOKS_FOR_A_START):
            state = _state_in(await self._status(run_id_of(self.full_id(schedule_id))), StoredSchedule)
            fire = fire_in(state, answer)
            stops_the_last = state and state.plan and state.plan.overlap in ("cancel_other", "terminate_other")
            if fire.fate != "queued" or not stops_the_last:
                break
            await asyncio.sleep(_LOOK_EVERY_SEC)
        return fire

    async def delete(self, schedule_id: str) -> None:
        """The runs that it started go on."""
        schedule_id = self.full_id(schedule_id)
        status = await self._status(run_id_of(schedule_id))
        if status is not None and status.state == "parked":
            with past_the_namespace():
                await self._board.run(status.id).terminate("the schedule was deleted")
            await self._note("delete", schedule_id)
        else:
            await self._order(schedule_id, Delete(), "delete")

    async def describe(self, schedule_id: str) -> Schedule:
        schedule_id = self.full_id(schedule_id)
        if (schedule := await self._view(schedule_id)) is None:
            raise _unknown(schedule_id)
        return schedule

    async def ids(self, namespace: str | None = None) -> builtins.list[str]:
        """Sorted. Unlike `list`, this loads no schedule."""
        status = await self._status(SCHEDULE_INDEX_RUN)
        if status is not None and status.state == "parked":
            raise Refused(
                f"the list of schedules is parked: {status.reason}; see `callboard retry '{SCHEDULE_INDEX_RUN}'`"
            )
        schedule_index = _state_in(status, StoredScheduleIndex)
        if namespace is not None and not is_in_reach(namespace):
            return []
        prefix = "" if (namespace := namespace or callers_namespace()) is None else f"{namespace}/"
        return (
            [] if schedule_index is None else sorted(found for found in schedule_index.ids if found.startswith(prefix))
        )

    async def list(
        self, namespace: str | None = None, *, limit: int | None = None, offset: int = 0
    ) -> builtins.list[Schedule]:
        """Those of one namespace, or of all, sorted by id."""
        if min(limit or 0, offset) < 0:
            raise Refused("limit and offset must not be negative")
        ids = (await self.ids(namespace))[offset : None if limit is None else offset + limit]
        found: builtins.list[Schedule] = []
        for first in range(0, len(ids), _READS_AT_ONCE):
            found += filter(None, await asyncio.gather(*map(self._view, ids[first : first + _READS_AT_ONCE])))
        return found

    async def declared(self, workflow: Workflow, version: str | None = None) -> Declarations:
        """The templates in a workflow or, given a package's name, in all of its workflows."""
        return await self._planner.declarations(workflow, version)

    async def follow(self, changed: Iterable[Publication]) -> None:
        """After these were published or withdrawn: make, change or remove the schedules in their own documents.

        It is harmless to repeat. With no node running it returns once the orders are stored.
        """
        answers = [
            self._send(own_schedule_id(ref), Follow(ref), may_create=has_one)
            for ref, has_one in self._planner.with_own_schedules(changed)
        ]
        if answers and (unanswered := (await asyncio.wait(answers, timeout=_NODE_PATIENCE_SEC))[1]):
            await self._board.session.drain()
            for answer in unanswered:
                answer.cancel()

    def full_id(self, schedule_id: str) -> str:
        return checked_schedule_id(schedule_id, self._board.namespace)

    async def _order(self, schedule_id: str, order: Order, verb: str) -> Any:
        schedule_id = self.full_id(schedule_id)
        value = _value_of(schedule_id, await self._send(schedule_id, order, may_create=False))
        await self._note(verb, schedule_id)
        return value

    async def _note(self, verb: str, schedule_id: str) -> None:
        await self._board.audit.note(f"schedule.{verb}", schedule_id, runs_do_it=True)

    def _send(self, schedule_id: str, order: Order, *, may_create: bool) -> asyncio.Future[Answer]:
        session, run_id, verb = self._board.session, run_id_of(schedule_id), str(order.__struct_config__.tag)
        event = Event(
            ORDER_TOPIC, verb, encode_order(order), EMPTY_MAPPING, verb, None, self._board.clock.now_us(), self._key
        )
        event = session.as_request(event, run_id, False)
        with past_the_namespace():
            if may_create:
                return session.call(run_id, Open(Start(SCHEDULE, EMPTY_MAPPING, Lineage(""), (event,)), "entity"))
            return session.call(run_id, Deliver(event))

    async def _status(self, run_id: str) -> RunStatus | None:
        with past_the_namespace():
            answer = await self._board.session.call(run_id, Inspect(with_variables=True))
        return None if answer.refused else load_status(answer.value)

    async def _view(self, schedule_id: str) -> Schedule | None:
        status = await self._status(run_id_of(schedule_id))
        if status is not None and status.state == "parked":
            return parked_view(schedule_id, status)
        state = _state_in(status, StoredSchedule)
        return None if state is None else view_of(schedule_id, state)


def _state_in(status: RunStatus | None, kind: type[_Stored]) -> _Stored | None:
    if status is not None and status.state == "running" and status.variables:
        with suppress(KeyError):
            return msgpack.decode(status.variables["state"], type=kind)
    return None


def _note(note: str | None) -> str | None:
    return None if note is None else printable(note)


def _unknown(schedule_id: str) -> NoSuchSchedule:
    return NoSuchSchedule(f"there is no schedule {schedule_id!r}")


def _value_of(schedule_id: str, answer: Answer) -> Any:
    if answer.failure is None:
        return codec.decode(answer.value)
    raise _unknown(schedule_id) if answer.failure.code == _NOT_RUNNING else Refused(answer.failure.message)


def dependencies(board: _Board) -> dict[type, object]:
    return {ScheduleAccess: ScheduleAccess(Schedules(board))}
