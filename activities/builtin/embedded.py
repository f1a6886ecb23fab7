"""`builtin.execute_workflow`: a whole document, run in memory as one activity."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from callboard.activities.common.declaring import declare
from callboard.spec.errors import WorkflowError
from callboard.spec.program.activities import EXECUTE_WORKFLOW, ActivityContext, RetryPolicy, Terms

_POLICY = RetryPolicy(max_attempts=1, timeout_sec=86400.0, heartbeat_timeout_sec=60.0, heartbeat_interval_sec=20.0)


class Wfspec(Struct, frozen=True, forbid_unknown_fields=True):
    name: str | None = None
    version: str | int | float | None = None
    content: str | Annotated[list[str], Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if self.name is None and self.content is None:
            raise ValueError("give the 'name' of a published workflow, or a document's text as 'content'")


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    catch_exception: bool | None = None
    debug_mode: bool | None = None
    trace_id: str | None = None
    workflow_id: str | None = None
    tier: str | None = None
    execute_mode: str | None = None
    retry_policy: dict[str, Any] | None = None
    enable_otel_trace: bool | None = None

    def __post_init__(self) -> None:
        if self.retry_policy:
            _policy(self.retry_policy)


class Execution(Struct, frozen=True):
    """Runs a workflow in memory, with no history of its tasks, and gives its output."""

    wfspec: Wfspec
    input_data: dict[Any, Any] = {}
    options: Options = msgspec.field(default_factory=Options)


class Embedder(ABC):
    """What a node supplies."""

    @abstractmethod
    async def run(self, execution: Execution, context: ActivityContext) -> Any:
        """Gives the workflow's output, or raises its error."""


def _policy(written: Mapping[str, Any]) -> RetryPolicy:
    """Raises ValueError."""
    fields = structs.asdict(_POLICY)
    for name, value in written.items():
        if name not in fields:
            raise ValueError(f"'retry_policy' has no field {name!r}")
        if isinstance(value, int | float) and not value >= 0:
            raise ValueError(f"{name!r} in 'retry_policy' must be 0 or more")
        fields[name] = fields[name] if value is None else value
    try:
        return msgspec.convert(list(fields.values()), RetryPolicy)
    except msgspec.ValidationError:
        raise ValueError("'retry_policy' takes numbers, and a list for 'non_retryable_error_types'") from None


def _terms(given: Mapping[str, Any]) -> Terms:
    try:
        return Terms(_policy(given["options"]["retry_policy"]), unsafe_to_repeat=True)
    except (LookupError, TypeError, AttributeError, ValueError):  # The attempt says what is wrong, if anything is.
        return Terms(_POLICY, unsafe_to_repeat=True)


async def _execute(execution: Execution, context: ActivityContext) -> Any:
    try:
        return await context.given(Embedder).run(execution, context)  # type: ignore[type-abstract]
    except WorkflowError as error:
        if not execution.options.catch_exception:
            raise
        return {
            "error_type": error.error_type,
            "error_message": error.error_message,
            "error_detail": error.error_detail,
        }


ACTIVITIES = (declare(EXECUTE_WORKFLOW, Execution, _terms, _execute),)
