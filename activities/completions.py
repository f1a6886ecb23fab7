"""`openai.chat.completions`: one answer of a model behind OpenAI's API."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from callboard.activities.declaring import checking_input, declare, needing_extra
from callboard.activities.secret_access import reveal
from callboard.spec.activities import ActivityContext, RetryPolicy, Terms

NAME = "openai.chat.completions"

TERMS = Terms(RetryPolicy(non_retryable_error_types=("TimeoutError",)))
"""An answer that came too late has been paid for."""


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


async def complete(prompt: Prompt, api_key: str, context: ActivityContext) -> dict[str, Any]:
    """Gives what `openai.chat.completions` does."""
    await needing_extra("openai", "callboard.activities.completions_client")
    from callboard.activities.completions_client import open_models

    models = await context.shared(open_models)
    with checking_input(NAME):
        return await models.complete(prompt, api_key)


async def _perform(completion: Completion, context: ActivityContext) -> dict[str, Any]:
    return await complete(completion, await reveal(context, completion.apikey_secret_key), context)


ACTIVITIES = (declare(NAME, Completion, lambda _: TERMS, _perform),)
