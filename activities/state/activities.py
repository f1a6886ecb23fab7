"""`builtin.state.*`: a key/value store that outlives runs."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, structs

from callboard.activities.common.declaring import REPEATABLE, declare
from callboard.activities.state.store import Order, StateStore
from callboard.spec.program.activities import ActivityContext, ActivityType

_Count = Annotated[int, Meta(ge=0)]
_Key = str | int
"""A number, as an id often is, stands for its digits."""


class _Request(Struct, frozen=True, kw_only=True):
    in_global_ns: bool = False


class GetState(_Request, frozen=True, kw_only=True):
    """Gives an entry's value, or null if there is none."""

    namespace: str
    key: _Key


class GetStateWithTime(GetState, frozen=True):
    """Gives `{value, last_update_time}`, both null if there is no entry."""


class DeleteState(GetState, frozen=True):
    """Removes an entry, if there is one."""


class UpdateTopic(GetState, frozen=True, kw_only=True):
    """Changes or removes an entry's topic, and leaves its value and time."""

    topic: str | None = None


class SetState(UpdateTopic, frozen=True, kw_only=True):
    """Stores a value, replacing the whole entry."""

    value: Any = None


class ListStates(_Request, frozen=True, kw_only=True):
    """Gives a namespace's entries as `{key, topic}`."""

    namespace: str
    key_pattern: str | None = None
    topic_pattern: str | None = None
    limit: _Count | None = None
    offset: _Count = 0
    order_by: Order = "key"
    order_direction: Literal["asc", "desc"] = "asc"


class ListNamespaces(_Request, frozen=True, kw_only=True):
    """Gives the sorted names of the namespaces that hold an entry."""

    name_pattern: str | None = None
    limit: _Count | None = None


class DeleteNamespace(_Request, frozen=True, kw_only=True):
    """Removes all of a namespace's entries, and gives how many there were."""

    namespace: str


class DeleteByTopic(DeleteNamespace, frozen=True, kw_only=True):
    """Removes the entries whose topic matches, and gives how many there were."""

    topic_pattern: str


async def _set(state: StateStore, call: SetState) -> None:
    await state.set(call.namespace, str(call.key), call.value, call.topic, shared=call.in_global_ns)


async def _get(state: StateStore, call: GetState) -> Any:
    return await state.get(call.namespace, str(call.key), shared=call.in_global_ns)


async def _get_with_time(state: StateStore, call: GetStateWithTime) -> dict[str, Any]:
    value, time = await state.get_with_time(call.namespace, str(call.key), shared=call.in_global_ns)
    return {"value": value, "last_update_time": time and time.isoformat(timespec="microseconds")}


async def _delete(state: StateStore, call: DeleteState) -> None:
    await state.delete(call.namespace, str(call.key), shared=call.in_global_ns)


async def _update_topic(state: StateStore, call: UpdateTopic) -> None:
    await state.set_topic(call.namespace, str(call.key), call.topic, shared=call.in_global_ns)


async def _list(state: StateStore, call: ListStates) -> list[dict[str, str | None]]:
    entries = await state.entries(
        call.namespace,
        call.key_pattern,
        call.topic_pattern,
        call.order_by,
        descending=call.order_direction == "desc",
        shared=call.in_global_ns,
    )
    return [{"key": entry.key, "topic": entry.topic} for entry in entries[call.offset :][: call.limit]]


async def _list_namespaces(state: StateStore, call: ListNamespaces) -> list[str]:
    return (await state.namespaces(call.name_pattern, shared=call.in_global_ns))[: call.limit]


async def _delete_by_topic(state: StateStore, call: DeleteByTopic) -> int:
    return await state.delete_all(call.namespace, call.topic_pattern, shared=call.in_global_ns)


async def _delete_namespace(state: StateStore, call: DeleteNamespace) -> int:
    return await state.delete_all(call.namespace, shared=call.in_global_ns)


_Call = TypeVar("_Call", bound=_Request)


def _declare(name: str, shape: type[_Call], perform: Callable[[StateStore, _Call], Awaitable[Any]]) -> ActivityType:
    def on_the_store(call: _Call, context: ActivityContext) -> Awaitable[Any]:
        return perform(context.given(StateStore), call)

    return declare(f"builtin.state.{name}", shape, lambda _: REPEATABLE, on_the_store)


_SET = _declare("set_state", SetState, _set)

ACTIVITIES = (
    structs.replace(_SET, required=_SET.required | {"value"}),  # It must be written, but may be null.
    _declare("get_state", GetState, _get),
    _declare("get_state_with_ts", GetStateWithTime, _get_with_time),
    _declare("del_state", DeleteState, _delete),
    _declare("list_states", ListStates, _list),
    _declare("list_namespaces", ListNamespaces, _list_namespaces),
    _declare("update_topic", UpdateTopic, _update_topic),
    _declare("delete_by_topic", DeleteByTopic, _delete_by_topic),
    _declare("delete_namespace", DeleteNamespace, _delete_namespace),
)
