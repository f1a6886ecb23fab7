"""How an activity is declared: to the validator, to the run that calls it, and to the node that executes it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from msgspec import Struct, structs

from callboard.spec.program.flow_control import CallLimit

_T = TypeVar("_T")

SHELL = "shell.run"

# The run carries out these four itself.
ASK = "builtin.ask"
DELAY = "builtin.delay"
NOW = "builtin.now"
LABEL = "builtin.label"

# These three are told the run's `__sys_info__`.
EXECUTE_WORKFLOW = "builtin.execute_workflow"
DEBUG_EVENT = "builtin.event.emit_debug_event"
METRIC_EVENT = "builtin.event.emit_metric_event"

SECRET_PATHS = ("secret_paths",)
"""In any activity's input, the key of the places at which secrets are to be filled in. No JSON can spell it."""

ONLY_IF_REPEATABLE = "only_if_repeatable"
"""See `Terms.asks_before_repeat`."""

RETRY_AFTER = "retry_after_sec"
"""In an error's detail: how long the other side has asked to be left alone."""
TOO_MANY_REQUESTS = 429
ATTEMPTS_IF_THROTTLED = 3

QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

ENVELOPE_DATA = "encrypted_data"
ENVELOPE_KEY_NAME = "encrypt_key_name"
"""The two keys of an envelope, the form in which a workflow holds a secret."""
ENVELOPE_MARK = ENVELOPE_DATA.encode()
"""Is in the encoding of any value that holds an envelope."""


class RetryPolicy(Struct, frozen=True, array_like=True, gc=False):
    max_attempts: int = 3
    """Counts the first; 0 is no limit."""
    timeout_sec: float | None = 60.0
    schedule_to_close_timeout_sec: float | None = None
    initial_interval_sec: float = 1.0
    backoff_coefficient: float = 2.0
    maximum_interval_sec: float | None = None
    """None is 100 times the initial interval."""
    non_retryable_error_types: tuple[str, ...] = ()
    heartbeat_timeout_sec: float | None = None
    heartbeat_interval_sec: float | None = None
    attempts_if_throttled: int = 0
    """Raises `max_attempts` for a call that was answered with 429, and so was not acted on."""

    def changed(self, changes: Mapping[str, Any]) -> "RetryPolicy":
        """A number of attempts that a user states holds for every failure."""
        stated = {"attempts_if_throttled": 0} if "max_attempts" in changes else {}
        return structs.replace(self, **{**stated, **changes})

    def as_changes(self) -> dict[str, Any]:
        """For `changed`. It goes into effects, so a field that format 1 lacked is left out unless it is set."""
        return {name: value for name, value in structs.asdict(self).items() if value or name != "attempts_if_throttled"}


class Terms(Struct, frozen=True, array_like=True, gc=False, tag="terms"):
    """An activity type's own defaults for one call."""

    policy: RetryPolicy = RetryPolicy()
    unsafe_to_repeat: bool = False
    """If so, an attempt lost in a crash counts as failed and is not silently made again."""
    asks_before_repeat: bool = False
    """If so, that attempt is made again with ONLY_IF_REPEATABLE in its input, and the activity finds out."""
    limits: tuple[CallLimit, ...] = ()


class Occasion(Struct, frozen=True, array_like=True, gc=False):
    """What a run says about a call besides its input, where that matters to whoever makes it."""

    began_at_us: int
    """When the task began, on the workflow clock. Retries keep it."""
    family: str = ""
    """The trace id, which a run shares with its children."""
    cache_for_sec: float | None = None
    """None if the result cache is off, and infinite for an entry that never expires."""
    sys_info: bytes | None = None
    """A document's `__sys_info__`, encoded, for the types that report it or hand it on."""
    is_deferred: bool = False
    """The input is yet to be evaluated, with secrets from the node's environment."""


class NatsAccess(Protocol):
    """The node's connection to its server.

    A call raises ValueError if the message is too large, PermissionError if the server denies the subject, and
    ConnectionError if the connection is lost, in which case the message may have arrived.
    """

    @property
    def prefix(self) -> str:
        """The first word of Callboard's own subjects."""

    async def publish(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        """Returns once the server has it."""

    async def request(self, subject: str, data: bytes, headers: dict[str, str]) -> tuple[bytes, dict[str, str]] | None:
        """The response's body and headers, or None if nothing listens. It waits until it is cancelled."""


class ActivityInfo(Protocol):
    """What a function can learn of the attempt that it is making."""

    @property
    def key(self) -> str:
        """The same for every attempt of one call, and different for every call, so it is an idempotency key."""

    @property
    def attempt(self) -> int:
        """Counted from 1."""

    @property
    def workflow_id(self) -> str: ...

    @property
    def cancelled(self) -> bool:
        """Turns true once nobody waits for the result. A thread cannot be stopped, so long work should look.

        It is safe to read from a thread.
        """


class ActivityContext(ActivityInfo, Protocol):
    """What the node gives one attempt."""

    @property
    def nats(self) -> NatsAccess | None:
        """None without a server."""

    @property
    def occasion(self) -> Occasion | None: ...

    def given(self, kind: type[_T]) -> _T:
        """The node's one object of that class, such as its `Store`, `Clock` or `Board`."""

    async def shared(self, opener: Callable[[], AbstractAsyncContextManager[_T]]) -> _T:
        """A resource, such as a connection pool, opened once per node and closed when the node stops."""

    def in_thread(self, function: Callable[[], _T], at_once: int | None = None) -> Awaitable[_T]:
        """Run blocking code off the event loop, with the caller's context variables.

        `at_once` lowers the number of calls of this activity type that run together.
        """


class ActivityType(Struct, frozen=True, kw_only=True):
    name: str
    fields: frozenset[str] | None
    """The input fields that it knows; None if it takes any."""
    required: frozenset[str] = frozenset()
    terms: Callable[[Mapping[str, Any]], Terms]
    """Given the input, which may be unchecked or, in the validator, only its constant fields. Must not raise."""
    execute: Callable[[dict[str, Any], ActivityContext], Awaitable[Any]] | None
    """Makes one attempt, and raises PermanentError for bad input. None for the types that the run carries out."""
    schema: Callable[[], dict[str, Any]] | None = None
    """Gives the JSON Schema of its input, whose `description` says what the type does."""
    queue: str | None = None
    """The named queue whose workers make its attempts; None for the node that owns the run."""
    takes_long_numbers: bool = False
    """Whether its input holds a LongNumber where a float would lose digits."""
    module: str | None = None
    """The name of the user's module that defines it, if this process has loaded that."""


Activities = Mapping[str, ActivityType]

Perform = Callable[[ActivityType, dict[str, Any], ActivityContext], Awaitable[Any]]
"""Makes one attempt, with whatever a node does around every activity."""


def expiry_us(now_us: int, seconds: float) -> int | None:
    """When an envelope goes stale. With no seconds left it lasts as long as its run."""
    return now_us + round(seconds * 1e6) if 0 < seconds < 1e11 else None
