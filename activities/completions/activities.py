"""`openai.chat.completions`: one answer of a model behind OpenAI's API."""

from contextlib import nullcontext
from typing import Any

from callboard.activities.common.declaring import checking_input, declare, needing_extra
from callboard.activities.completions.inputs import Completion, Prompt
from callboard.activities.http.relay import Relay, Relayed, relaying
from callboard.activities.secrets.access import reveal
from callboard.spec.errors import PermanentError
from callboard.spec.program.activities import ActivityContext, RetryPolicy, Terms

NAME = "openai.chat.completions"

TERMS = Terms(RetryPolicy(non_retryable_error_types=("TimeoutError",)))
"""An answer that came too late has been paid for."""
_CUT_OFF = {"length": "it reached the limit on tokens", "content_filter": "a content filter stopped it"}


async def complete(
    prompt: Prompt, api_key: str, context: ActivityContext, relay: Relay | None = None
) -> dict[str, Any]:
    """Gives what `openai.chat.completions` does, even if that was cut off."""
    await needing_extra("openai", "callboard.activities.completions.client")
    from callboard.activities.completions.client import open_models

    models = await context.shared(open_models)
    with checking_input(NAME):
        return await models.complete(prompt, api_key, relay)


def why_cut_off(answer: dict[str, Any]) -> str | None:
    cause = _CUT_OFF.get(str(answer["finish_reason"]))
    return cause and f"the model's answer was cut off, as {cause}"


def whole(answer: dict[str, Any]) -> dict[str, Any]:
    """Raises PermanentError, with the answer as its detail."""
    if problem := why_cut_off(answer):
        raise PermanentError(problem, "TruncatedAnswerError", error_detail=answer)
    return answer


async def _perform(completion: Completion, context: ActivityContext) -> dict[str, Any]:
    api_key = await reveal(context, completion.apikey_secret_key)
    async with relaying(Relayed(**completion.route), context) if completion.route else nullcontext() as relay:
        answer = await complete(completion, api_key, context, relay)
    return answer if completion.allow_truncated else whole(answer)


ACTIVITIES = (declare(NAME, Completion, lambda _: TERMS, _perform),)
