"""Schedules. One's id is its namespace and its name."""

from typing import Any

from msgspec import Struct

from callboard.client.board import Board
from callboard.client.scheduling.views import Schedule
from callboard.web.api.declaring import Object, Paging, Routes, Text
from callboard.web.roles import needs

route = Routes("schedules")


class ScheduleQuery(Paging):
    namespace: str | None = None


class SchedulePlan(Struct, forbid_unknown_fields=True):
    workflow: Text
    spec: Object | None = None
    input: Any = None
    version: str | None = None
    declared: str | None = None


class NewSchedule(SchedulePlan):
    id: str | None = None


class Remark(Struct, forbid_unknown_fields=True):
    note: str | None = None


class Fired(Struct):
    run_id: str | None


@route("POST /schedules", 201)
@needs("operator")
async def create_schedule(board: Board, body: NewSchedule) -> Schedule:
    """Make a schedule from `spec`, or from a template that the workflow has `declared`; 409 if the id is taken."""
    saved = await board.schedules.create(
        body.id, body.workflow, body.spec, body.input, version=body.version, declared=body.declared, if_exists="fail"
    )
    return await board.schedules.describe(saved.schedule_id)


@route("GET /schedules")
@needs("viewer")
async def list_schedules(board: Board, query: ScheduleQuery) -> list[Schedule]:
    """By id."""
    return await board.schedules.list(query.namespace, limit=query.limit, offset=query.offset)


@route("GET /schedules/{namespace}/{name}")
@needs("viewer")
async def get_schedule(board: Board, namespace: str, name: str) -> Schedule:
    """With its next times and its recent runs."""
    return await board.schedules.describe(f"{namespace}/{name}")


@route("PUT /schedules/{namespace}/{name}")
@needs("operator")
async def replace_schedule(board: Board, namespace: str, name: str, body: SchedulePlan) -> Schedule:
    """Replace all of one that exists."""
    await board.schedules.update(
        f"{namespace}/{name}", body.workflow, body.spec, body.input, version=body.version, declared=body.declared
    )
    return await get_schedule(board, namespace, name)


@route("DELETE /schedules/{namespace}/{name}")
@needs("operator")
async def delete_schedule(board: Board, namespace: str, name: str) -> Schedule:
    """The runs that it started go on."""
    schedule = await get_schedule(board, namespace, name)
    await board.schedules.delete(schedule.schedule_id)
    return schedule


@route("POST /schedules/{namespace}/{name}/pause")
@needs("operator")
async def pause_schedule(board: Board, namespace: str, name: str, body: Remark) -> Schedule:
    """It starts nothing until it is resumed."""
    await board.schedules.pause(f"{namespace}/{name}", body.note)
    return await get_schedule(board, namespace, name)


@route("POST /schedules/{namespace}/{name}/resume")
@needs("operator")
async def resume_schedule(board: Board, namespace: str, name: str, body: Remark) -> Schedule:
    """It goes on from its next time."""
    await board.schedules.resume(f"{namespace}/{name}", body.note)
    return await get_schedule(board, namespace, name)


@route("POST /schedules/{namespace}/{name}/trigger")
@needs("operator")
async def trigger_schedule(board: Board, namespace: str, name: str) -> Fired:
    """Fire now. `run_id` is null if the schedule's `overlap` dropped or queued the fire."""
    return Fired(await board.schedules.trigger(f"{namespace}/{name}"))
