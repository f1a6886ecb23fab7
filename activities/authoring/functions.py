"""`@activity`: a user's own function as an activity type.

The decorator only marks a function. Whoever holds a module finds the marks, so there is no registry.
"""

import inspect
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache, partial, wraps
from types import MethodType, ModuleType
from typing import Any, NoReturn, ParamSpec, Protocol, TypeVar, overload

from msgspec import Struct, structs

from callboard.activities.authoring.attempts import (
    attempt_info,
    execute_function,
    execute_in_process,
    read_secret,
    wait_for_secret,
)
from callboard.activities.authoring.loading import Reference
from callboard.activities.authoring.retry import Retry, retry_policy
from callboard.activities.authoring.signatures import Signature, binder_of, check_shape, place_of, result_type
from callboard.spec.errors import NotDurableError, Refused
from callboard.spec.program.activities import QUEUE_NAME, ActivityInfo, ActivityType, Terms
from callboard.spec.program.code import CALL_PLAN, CallPlan, in_workflow_code
from callboard.spec.program.flow_control import CallLimit, LimitKind, call_limit, limit_and_key
from callboard.spec.values.type_checks import check_named_result

__all__ = ["ActivityInfo", "Retry", "activities_in", "activity", "declaration", "is_activity"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_MARK = "__callboard_activity__"


class Activity(Protocol[_P, _T_co]):
    """Outside a workflow, a plain function."""

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _T_co: ...

    def options(self, *, retry: Retry | None = None, timeout: float | timedelta | None = None) -> "Activity[_P, _T_co]":
        """A copy for `ctx.call` and `ctx.queue`, with those of its options changed that are given."""


class _Mark(Struct, frozen=True):
    name: str
    terms: Terms
    queue: str | None
    process: bool
    module_spec: object
    """New for each run of a module, so that one which is reloaded does not clash with its former self."""
    overwrites: Callable[..., Any] | None
    function: Callable[..., Any]
    wrapper: Callable[..., Any]
    declarations: dict[Callable[..., Any], ActivityType] = {}
    """By function, because a decorator applied later copies the mark onto its own wrapper."""


class _Decorator:
    """Marks a `def` or an `async def` as an activity, as `@activity` or with options.

    It has one attempt and no timeout unless they are stated, and is called again if a crash loses its result.
    With `process=True` it runs in another process, which a timeout or a cancel ends, and whose crash fails the attempt.
    `rate`, as in "10/s", and `concurrency` hold over all nodes and workers. Either may be given as `{"limit", "key"}`,
    where the key is a template that reads the arguments as `input`.
    """

    @overload
    def __call__(self, function: Callable[_P, _T], /) -> Activity[_P, _T]: ...

    @overload
    def __call__(
        self,
        /,
        *,
        name: str | None = None,
        retry: Retry | None = None,
        timeout: float | timedelta | None = None,
        queue: str | None = None,
        process: bool = False,
        rate: str | float | Mapping[str, Any] | None = None,
        concurrency: int | Mapping[str, Any] | None = None,
    ) -> Callable[[Callable[_P, _T]], Activity[_P, _T]]: ...

    def __call__(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        retry: Retry | None = None,
        timeout: float | timedelta | None = None,
        queue: str | None = None,
        process: bool = False,
        rate: str | float | Mapping[str, Any] | None = None,
        concurrency: int | Mapping[str, Any] | None = None,
    ) -> Any:
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f"an activity's name must be text that is not empty, not {name!r}")
        if queue is not None and not (isinstance(queue, str) and QUEUE_NAME.fullmatch(queue)):
            raise ValueError(f"a queue's name must be 1 to 64 letters, digits, '_' and '-', not {queue!r}")
        limits = (*_limit("concurrency", concurrency), *_limit("rate", rate))
        mark = partial(
            _marked, name=name, terms=Terms(retry_policy(retry, timeout), limits=limits), queue=queue, process=process
        )
        return mark if function is None else mark(function)

    @overload
    def named(self, name: str, returns: type[_T]) -> Activity[..., _T]: ...

    @overload
    def named(self, name: str, returns: Any = ...) -> Activity[..., Any]: ...

    def named(self, name: str, returns: Any = Any) -> Any:
        """An activity that is defined elsewhere. It takes keyword arguments only, and gets one attempt by default."""
        check_named_result(name, returns)

        def elsewhere(**_: Any) -> NoReturn:
            raise TypeError(f"{name} is defined elsewhere; call it from a workflow, with ctx.call")

        def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
            if args:
                raise TypeError(f"{name} takes keyword arguments only")
            return kwargs

        return _callable_from_workflows(
            _wrapper_of(elsewhere), lambda: CallPlan(name, bind, returns, {"max_attempts": 1})
        )

    def info(self) -> ActivityInfo:
        """The attempt that is running now."""
        return attempt_info()

    def secret(self, which: str | Mapping[str, str]) -> str:
        """A secret, by its name or its envelope, for a `def`. It is masked in the result, in an error and in logs."""
        return wait_for_secret(which)

    async def fetch_secret(self, which: str | Mapping[str, str]) -> str:
        """The same, for an `async def`."""
        return await read_secret(which)


def _limit(kind: LimitKind, written: object) -> tuple[CallLimit, ...]:
    if written is None:
        return ()
    limit, key = limit_and_key(written)
    if key is None:
        return (call_limit(kind, limit),)
    from callboard.spec.expressions.keys import compile_key

    if not isinstance(key, str) or compile_key(key).is_constant:
        raise ValueError(f"""the key of a {kind} must be a template such as '{{{{ input["tenant"] }}}}', not {key!r}""")
    return (structs.replace(call_limit(kind, limit), key=key),)


activity = _Decorator()


def declaration(function: Callable[..., Any]) -> ActivityType:
    """The same object each time for one function. Raises Refused if it is no activity or its annotations are wrong."""
    mark = _mark_of(function)
    if mark is None:
        raise Refused(f"{getattr(function, '__name__', function)!r} is not an activity; mark it with @activity")
    if function not in mark.declarations:
        signature = Signature(mark.name, function)
        # An attempt is never made in workflow code, so it does without the wrapper's check.
        called = mark.function if function is mark.wrapper else function
        execute = partial(execute_function, called, signature, inspect.iscoroutinefunction(function))
        mark.declarations[function] = ActivityType(
            name=mark.name,
            fields=signature.fields,
            required=signature.required,
            terms=lambda _: mark.terms,
            execute=partial(execute_in_process, mark.name, Reference.to(function)) if mark.process else execute,
            schema=signature.schema,
            queue=mark.queue,
            takes_long_numbers=True,
            module=function.__module__,
        )
    return mark.declarations[function]


def activities_in(module: ModuleType) -> dict[str, ActivityType]:
    """The activities that a module defines or imports, by name. Raises Refused if two share a name."""
    found: dict[str, Callable[..., Any]] = {}
    for function in list(vars(module).values()):
        if (mark := _mark_of(function)) is None:
            continue
        first = mark.overwrites or found.setdefault(mark.name, function)
        if first != function:
            raise Refused(
                f"{place_of(function)}: there is already an activity named {mark.name!r}, at {place_of(first)}; "
                "rename one of them"
            )
    return {name: declaration(function) for name, function in found.items()}


def is_activity(value: object) -> bool:
    return _mark_of(value) is not None


def _mark_of(value: object) -> _Mark | None:
    # Statically, since a module may hold proxies and mocks that answer to any attribute.
    mark: _Mark | None = inspect.getattr_static(value.__func__ if type(value) is MethodType else value, _MARK, None)
    return mark


def _marked(
    function: Callable[..., Any], *, name: str | None, terms: Terms, queue: str | None, process: bool
) -> Callable[..., Any]:
    original = inspect.unwrap(function)
    if not hasattr(original, "__code__"):
        raise TypeError(f"@activity goes on a def or an async def, and takes options by keyword; it got {function!r}")
    check_shape(function)
    name = name or function.__name__
    if process and not function.__qualname__.isidentifier():
        raise Refused(
            f"{place_of(function)}: another process could not import the activity {name!r}; "
            "with process=True, define it with `def` at the top level of its module"
        )
    marked, module_spec = _wrapper_of(function), original.__globals__.get("__spec__")
    setattr(
        marked, _MARK, _Mark(name, terms, queue, process, module_spec, _overwritten(original, name), function, marked)
    )

    def plan() -> CallPlan:
        return CallPlan(name, binder_of(function), result_type(function), {})

    return _callable_from_workflows(marked, plan)


def _callable_from_workflows(wrapper: Callable[..., Any], plan: Callable[[], CallPlan]) -> Callable[..., Any]:
    """The plan is made on first use, so annotations may name classes that are defined further down."""
    plan = cache(plan)

    def options(*, retry: Retry | None = None, timeout: float | timedelta | None = None) -> Callable[..., Any]:
        stated = retry_policy(retry, timeout).as_changes()
        timeout_sec = stated.pop("timeout_sec")
        changes = ({} if retry is None else stated) | ({} if timeout is None else {"timeout_sec": timeout_sec})
        copy = _wrapper_of(wrapper)
        copy.__dict__.pop(_MARK, None)  # It is no second definition.
        return _callable_from_workflows(copy, lambda: structs.replace(plan(), policy=plan().policy | changes))

    wrapper.__dict__.update({CALL_PLAN: plan, "options": options})
    return wrapper


def _overwritten(original: Callable[..., Any], name: str) -> Callable[..., Any] | None:
    """The activity of the same name that this `def` is about to hide. Afterwards no trace of it is left."""
    earlier: Any = original.__globals__.get(original.__qualname__)
    mark = _mark_of(earlier)
    if mark is None or mark.name != name or inspect.unwrap(earlier) is original:
        return None
    is_same_run = mark.module_spec is not None and mark.module_spec is original.__globals__.get("__spec__")
    return earlier if is_same_run else None


def _wrapper_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The mark goes on a wrapper, so that one function can be offered under several names."""

    def call(*args: Any, **kwargs: Any) -> Any:
        _check_not_in_workflow(function)
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        _check_not_in_workflow(function)
        return await function(*args, **kwargs)

    return wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


def _check_not_in_workflow(function: Callable[..., Any]) -> None:
    if in_workflow_code():
        name = function.__name__
        raise NotDurableError(
            f"called directly, {name} would run again at each replay; write await ctx.call({name}, ...)"
        )
