"""Makes one attempt of a user's function, and gives that function its attempt's details and its secrets."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from traceback import walk_tb
from typing import TYPE_CHECKING, Any

from callboard.activities.authoring.loading import Reference
from callboard.activities.authoring.signatures import Signature
from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import ActivityContext, ActivityInfo

if TYPE_CHECKING:
    from callboard.activities.authoring.processes import RemoteAttempt

ERROR_LOG = logging.getLogger("callboard.activities")

_attempt: ContextVar[tuple[ActivityContext, asyncio.AbstractEventLoop]] = ContextVar("callboard_attempt")
_remote_attempt: ContextVar["RemoteAttempt"] = ContextVar("callboard_remote_attempt")
"""In place of that, in an activity's own process."""


def wait_for_secret(which: str | Mapping[str, str]) -> str:
    if (remote := _remote_attempt.get(None)) is not None:
        return remote.secret(which)
    loop = _running("secret")[1]
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is loop:
            raise TypeError("activity.secret() would block; in an async def, await activity.fetch_secret()")
    return asyncio.run_coroutine_threadsafe(read_secret(which), loop).result()


async def read_secret(which: str | Mapping[str, str]) -> str:
    from callboard.activities.secrets.access import mask_from_now_on, open_envelope, reveal

    if (remote := _remote_attempt.get(None)) is not None:
        return remote.secret(which)
    context = _running("fetch_secret")[0]
    reading = reveal(context, which) if isinstance(which, str) else open_envelope(context, which)
    return mask_from_now_on(await reading)


def attempt_info() -> ActivityInfo:
    return _remote_attempt.get(None) or _running("info")[0]


def _running(method: str) -> tuple[ActivityContext, asyncio.AbstractEventLoop]:
    try:
        return _attempt.get()
    except LookupError:
        raise RuntimeError(f"activity.{method}() works only in an activity that a workflow has called") from None


async def execute_function(
    function: Callable[..., Any], signature: Signature, is_async: bool, given: dict[str, Any], context: ActivityContext
) -> Any:
    token = _attempt.set((context, asyncio.get_running_loop()))
    try:
        arguments = signature.arguments(given)
        if is_async:
            return signature.result(await function(**arguments))
        returned = await context.in_thread(partial(_contained, partial(function, **arguments)))
        # A plain decorator around an `async def` also gives a coroutine.
        return signature.result(await returned if inspect.iscoroutine(returned) else returned)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise WorkflowError("the activity awaited something that was cancelled", "CancelledError") from error
    except (WorkflowError, KeyboardInterrupt, GeneratorExit):
        raise
    except Exception as error:
        _log_place(function, error)
        raise
    except BaseException as error:  # SystemExit would end the event loop, and with it every run on the node.
        raise WorkflowError.of(error) from error
    finally:
        _attempt.reset(token)


async def execute_in_process(name: str, reference: Reference, given: dict[str, Any], context: ActivityContext) -> Any:
    from callboard.activities.authoring.processes import in_process

    token = _attempt.set((context, asyncio.get_running_loop()))
    try:
        work = partial(_call_remotely, name, reference, given, ERROR_LOG.getEffectiveLevel())
        return await in_process(name, work, context, wait_for_secret)
    finally:
        _attempt.reset(token)


def _call_remotely(
    name: str, reference: Reference, given: dict[str, Any], log_level: int, attempt: "RemoteAttempt"
) -> Any:
    """In the other process. The arguments are converted here, so the user's classes need not survive pickling."""
    function, signature = _resolved(name, reference)
    ERROR_LOG.setLevel(log_level)
    _remote_attempt.set(attempt)
    try:
        returned = function(**signature.arguments(given))
        return signature.result(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)
    except WorkflowError:
        raise
    except Exception as error:
        _log_place(function, error)
        raise


@cache
def _resolved(name: str, reference: Reference) -> tuple[Callable[..., Any], Signature]:
    function = reference.resolve()
    return function, Signature(name, function)


def _log_place(function: Callable[..., Any], error: Exception) -> None:
    """The run keeps only an error's type and message. The place is the last in the activity's own file."""
    if not ERROR_LOG.isEnabledFor(logging.INFO):
        return
    file = inspect.unwrap(function).__code__.co_filename
    if lines := [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == file]:
        trace = error if ERROR_LOG.isEnabledFor(logging.DEBUG) else None
        ERROR_LOG.info("%s:%d: %s raised %s", file, lines[-1], function.__name__, type(error).__name__, exc_info=trace)


def _contained(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except BaseException as error:
        # A future cannot carry StopIteration, and whoever awaits it would wait for ever.
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            raise
        raise WorkflowError.of(error) from error
