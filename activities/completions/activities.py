"""`openai.chat.completions`: one answer of a model behind OpenAI's API."""

from typing import Any

from callboard.activities.common.declaring import checking_input, declare, needing_extra
from callboard.activities.completions.inputs import Completion, Prompt
from callboard.activities.secrets.access import reveal
from callboard.spec.program.activities import ActivityContext, RetryPolicy, Terms

NAME = "openai.chat.completions"

TERMS = Terms(RetryPolicy(non_retryable_error_types=("TimeoutError",)))
"""An answer that came too late has been paid for."""


async def complete(prompt: Prompt, api_key: str, context: ActivityContext) -> dict[str, Any]:
    """Gives what `openai.chat.completions` does."""
    await needing_extra("openai", "callboard.activities.completions.client")
    from callboard.activities.completions.client import open_models

    models = await context.shared(open_models)
    with checking_input(NAME):
        return await models.complete(prompt, api_key)


async def _perform(completion: Completion, context: ActivityContext) -> dict[str, Any]:
    return await complete(completion, await reveal(context, completion.apikey_secret_key), context)


ACTIVITIES = (declare(NAME, Completion, lambda _: TERMS, _perform),)
