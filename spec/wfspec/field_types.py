"""The kinds of field that both the header and the tasks of a wfspec document have."""

from typing import Annotated, Any

from msgspec import Meta

from callboard.spec.wfspec.shape import Model


def about(description: str) -> Meta:
    return Meta(description=description)


def expected(words: str, **constraints: Any) -> Meta:
    """`words` complete the sentence "... must be"."""
    return Meta(extra={"expected": words}, **constraints)


Expression = Annotated[str, expected("one {{ expression }}", pattern=r"^\s*\{\{(?![\s\S]*\{\{)[\s\S]*\}\}\s*$")]
Condition = Annotated[Any, Meta(extra_json_schema={"type": ["string", "boolean", "object"]})]
Flag = bool | Expression
Count = Annotated[int, expected("a whole number, 0 or more", ge=0)]
PositiveCount = Annotated[int, expected("a whole number, 1 or more", ge=1)]
Factor = Annotated[float, expected("a number, 0 or more", ge=0)] | Expression
LiteralSeconds = Annotated[float, expected("a number of seconds, 0 or more", ge=0)]
LiteralPositiveSeconds = Annotated[float, expected("a number of seconds above 0", gt=0)]
Seconds = LiteralSeconds | Expression
PositiveSeconds = LiteralPositiveSeconds | Expression
Mapping = dict[str, Any] | Expression
Topic = Annotated[str | None, about("The channel of the event; `default` if left out.")]
Description = Annotated[str | None, about("For readers; it has no effect.")]


class RetryPolicy(Model):
    max_attempts: Annotated[Count | Expression | None, about("Attempts, counting the first; 0 is no limit.")] = None
    timeout_sec: Annotated[Seconds | None, about("The limit on one attempt.")] = None
    schedule_to_close_timeout_sec: Annotated[Seconds | None, about("The limit on all attempts and pauses.")] = None
    initial_interval_sec: Annotated[Seconds | None, about("The first pause between attempts.")] = None
    backoff_coefficient: Annotated[Factor | None, about("Each pause is this many times the one before.")] = None
    maximum_interval_sec: Annotated[Seconds | None, about("The longest pause.")] = None
    non_retryable_error_types: Annotated[list[str] | None, about("Error types that are not retried.")] = None
    heartbeat_timeout_sec: Annotated[Seconds | None, about("An attempt that is silent this long fails.")] = None
    heartbeat_interval_sec: Annotated[Seconds | None, about("How often an attempt shows that it is alive.")] = None
