"""The input of `openai.chat.completions`."""

from typing import Annotated, Any

from msgspec import Meta, Struct

Tokens = Annotated[int, Meta(gt=0)]


class Prompt(Struct, frozen=True, kw_only=True):
    messages: list[dict[str, Any]]
    base_url: str | None = None
    model_name: str | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    reasoning_effort: str | None = None
    temporature: float | None = None
    temperature: float | None = None
    """Outranks `temporature`, which is how wfspec documents spell it."""
    response_format: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    stream: bool = False
    proxy: str | None = None
    skip_cert_verify: bool = False


class Completion(Prompt, frozen=True, kw_only=True):
    """Asks a model behind an OpenAI-style API.

    Gives `role`, `content`, `tool_calls`, `refusal`, `finish_reason` and `usage`. An answer that was cut off
    fails, unless `allow_truncated` is set.
    """

    apikey_secret_key: str
    allow_truncated: bool = False
    relay_topic: str | None = None
    relay_event_type: str | None = None
    target_workflow_id: str | None = None

    def __post_init__(self) -> None:
        if self.route and not self.stream:
            raise ValueError(f"{next(iter(self.route))!r} needs 'stream: true'")

    @property
    def route(self) -> dict[str, Any]:
        """Where the tokens go. If it is empty they go nowhere, as a run that expects none could be misled by them."""
        fields = ("relay_topic", "relay_event_type", "target_workflow_id")
        return {field: value for field in fields if (value := getattr(self, field)) is not None}
