"""The input of `openai.chat.completions`."""

from typing import Annotated, Any

from msgspec import Meta, Struct


class Prompt(Struct, frozen=True, kw_only=True):
    messages: list[dict[str, Any]]
    base_url: str | None = None
    model_name: str | None = None
    max_tokens: Annotated[int, Meta(gt=0)] = 8000
    temporature: float = 0.1
    temperature: float | None = None
    """Outranks `temporature`, which is how wfspec documents spell it."""
    response_format: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    stream: bool = False
    proxy: str | None = None
    skip_cert_verify: bool = False


class Completion(Prompt, frozen=True, kw_only=True):
    """Asks a model behind an OpenAI-style API. Gives its message: `role`, `content`, `tool_calls` and `refusal`."""

    apikey_secret_key: str
