"""`builtin.schedule.*`: what the `schedule` verbs do, from inside a workflow."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol, TypeVar

from msgspec import Meta, Struct, structs

from callboard.activities.common.declaring import declare
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.program.activities import ActivityContext, ActivityType, RetryPolicy, Terms

_Input = TypeVar("_Input", bound=Struct)

_READ = Terms()
_WRITE = Terms(RetryPolicy(max_attempts=1))
_LISTED = (
    *("schedule_id", "namespace", "name", "wfspec_name", "wfspec_version", "owner"),
    *("spec", "paused", "note", "declared", "next_fire_times"),
)
_DESCRIBED = (*_LISTED, "input_data", "recent_runs")


class _Schedules(Protocol):
    """The part of `board.schedules` that is used here. Its calls raise Refused."""

    @property
    def create(self) -> Callable[..., Awaitable[Struct]]: ...

    @property
    def update(self) -> Callable[..., Awaitable[Struct]]: ...

    def once(self, key: str, /) -> "_Schedules": ...

    async def describe(self, schedule_id: str, /) -> Struct: ...

    async def list(self, namespace: str | None, /, *, limit: int) -> Sequence[Struct]: ...

    async def declared(self, workflow: str, version: str | None, /) -> Struct: ...

    async def pause(self, schedule_id: str, note: str | None, /) -> object: ...

    async def resume(self, schedule_id: str, note: str | None, /) -> object: ...

    async def trigger(self, schedule_id: str, /) -> object: ...

    async def delete(self, schedule_id: str, /) -> object: ...


class ScheduleAccess(Struct, frozen=True):
    """What a node gives these activities."""

    schedules: _Schedules


class OfWorkflow(Struct, frozen=True, kw_only=True):
    wfspec_name: str
    wfspec_version: str | int | None = None

    @property
    def version(self) -> str | None:
        return None if self.wfspec_version is None else str(self.wfspec_version)


class ListDeclared(OfWorkflow, frozen=True, kw_only=True):
    """Gives the schedule templates of a published workflow or package."""


class Update(OfWorkflow, frozen=True, kw_only=True):
    """Replaces all of a schedule but its pause, and gives `{schedule_id}`."""

    namespace: str | None = None
    name: str | None = None
    spec: dict[str, Any] | None = None
    input_data: Any = None
    declared: str | None = None

    def __post_init__(self) -> None:
        for field in ("namespace", "name", "spec") if self.declared is None else ():
            if getattr(self, field) is None:
                raise ValueError(f"the field {field!r} is required, unless 'declared' names a key")

    @property
    def schedule_id(self) -> str | None:
        return self.name if self.namespace is None else f"{self.namespace}/{self.name or ''}"


class Create(Update, frozen=True, kw_only=True):
    """Schedules a published workflow, and gives `{schedule_id, action}`."""

    if_exists: Literal["replace", "keep", "fail"] = "replace"


class Named(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str

    @property
    def schedule_id(self) -> str:
        return f"{self.namespace}/{self.name}"


class Describe(Named, frozen=True, kw_only=True):
    """Gives a schedule's spec and input, its next fire times and its recent runs."""


class Pause(Named, frozen=True, kw_only=True):
    """Stops a schedule firing, and gives `{schedule_id, done}`."""

    note: str | None = None


class Unpause(Pause, frozen=True, kw_only=True):
    """Lets a paused schedule fire again, and gives `{schedule_id, done}`."""


class Trigger(Named, frozen=True, kw_only=True):
    """Fires a schedule now, subject to its `overlap`, and gives `{schedule_id, done}`."""


class Delete(Named, frozen=True, kw_only=True):
    """Deletes a schedule, but not the runs that it started, and gives `{schedule_id, done}`."""


class Listing(Struct, frozen=True, kw_only=True):
    """Gives `{schedules}`: those of one namespace, or of all."""

    namespace: str | None = None
    max_results: Annotated[int, Meta(ge=1, le=1000)] = 100


def _plain(value: Any) -> Any:
    if isinstance(value, Struct):
        return _fields(value, value.__struct_fields__)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value


def _fields(result: Struct, names: Sequence[str]) -> dict[str, Any]:
    """Times become text, but the user's input stays as it was given."""
    return {name: getattr(result, name) if name == "input_data" else _plain(getattr(result, name)) for name in names}


async def _create(given: Create, schedules: _Schedules) -> Any:
    arguments = given.schedule_id, given.wfspec_name, given.spec, given.input_data
    return _plain(
        await schedules.create(*arguments, version=given.version, declared=given.declared, if_exists=given.if_exists)
    )


async def _update(given: Update, schedules: _Schedules) -> Any:
    arguments = given.schedule_id, given.wfspec_name, given.spec, given.input_data
    return _fields(await schedules.update(*arguments, version=given.version, declared=given.declared), ["schedule_id"])


async def _describe(given: Named, schedules: _Schedules) -> Any:
    return _fields(await schedules.describe(given.schedule_id), _DESCRIBED)


async def _list(given: Listing, schedules: _Schedules) -> Any:
    found = await schedules.list(given.namespace, limit=given.max_results)
    return {"schedules": [_fields(schedule, _LISTED) for schedule in found]}


async def _list_declared(given: OfWorkflow, schedules: _Schedules) -> Any:
    return _plain(await schedules.declared(given.wfspec_name, given.version))


async def _done(given: Named, change: Awaitable[object]) -> Any:
    await change
    return {"schedule_id": given.schedule_id, "done": True}


def _declare(
    verb: str, shape: type[_Input], terms: Terms, perform: Callable[[_Input, _Schedules], Awaitable[Any]]
) -> ActivityType:
    name = f"builtin.schedule.{verb}"

    def perform_once(given: _Input, context: ActivityContext) -> Awaitable[Any]:
        # Under the call's key, an attempt that is made again after a crash changes nothing twice.
        return perform(given, context.given(ScheduleAccess).schedules.once(context.key))

    declared = declare(name, shape, lambda _: terms, perform_once)

    async def execute(given: dict[str, Any], context: ActivityContext) -> Any:
        assert declared.execute is not None
        try:
            return await declared.execute(given, context)
        except PermanentError as bad_input:
            raise PermanentError(bad_input.error_message, "WorkflowRuntimeError") from None
        except Refused as refusal:
            raise PermanentError(f"{name}: {refusal}", "WorkflowRuntimeError") from None

    return structs.replace(declared, execute=execute)


ACTIVITIES = (
    _declare("create", Create, _WRITE, _create),
    _declare("update", Update, _WRITE, _update),
    _declare("describe", Describe, _READ, _describe),
    _declare("list", Listing, _READ, _list),
    _declare("list_declared", ListDeclared, _READ, _list_declared),
    _declare("pause", Pause, _WRITE, lambda given, api: _done(given, api.pause(given.schedule_id, given.note))),
    _declare("unpause", Unpause, _WRITE, lambda given, api: _done(given, api.resume(given.schedule_id, given.note))),
    _declare("trigger", Trigger, _WRITE, lambda given, api: _done(given, api.trigger(given.schedule_id))),
    _declare("delete", Delete, _WRITE, lambda given, api: _done(given, api.delete(given.schedule_id))),
)
