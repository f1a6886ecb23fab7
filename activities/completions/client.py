"""Completions through OpenAI's own client, and which of its failures may be repeated."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.resources.chat import AsyncCompletions

from callboard.activities.completions.inputs import Prompt
from callboard.activities.http.client import Client, open_client
from callboard.activities.http.headers import header_lines
from callboard.activities.http.hops import checked_url
from callboard.activities.http.httpx_bridge import Bridge
from callboard.activities.http.relay import Relay
from callboard.activities.http.statuses import status_detail
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import TOO_MANY_REQUESTS
from callboard.spec.values.json_form import json_form

_URL_SETTING = "CALLBOARD_OPENAI_BASE_URL"
_MODEL_SETTING = "CALLBOARD_OPENAI_MODEL"
_CLIENTS = 64
_PASSED_ON = ("max_tokens", "max_completion_tokens", "reasoning_effort", "response_format", "tools", "tool_choice")
_HEADERS_SENT = frozenset({"accept", "content-type", "host", "user-agent"})


class Models:
    def __init__(self, pool: Client) -> None:
        self._pool = pool
        self._client_for = lru_cache(_CLIENTS)(self._new_client)

    async def complete(self, prompt: Prompt, api_key: str, relay: Relay | None) -> dict[str, Any]:
        """Raises ValueError for bad input."""
        base_url = _stated_or_set(prompt.base_url, "base_url", _URL_SETTING)
        self._pool.proxy_for(checked_url(base_url, "'base_url'"), prompt.proxy)
        # A reasoning model refuses a call that has some of these, whatever their values.
        optional = {name: getattr(prompt, name) or None for name in _PASSED_ON}
        optional["temperature"] = prompt.temporature if prompt.temperature is None else prompt.temperature
        arguments = json_form(
            {
                "model": _stated_or_set(prompt.model_name, "model_name", _MODEL_SETTING),
                "messages": [_as_message(message) for message in prompt.messages],
                **{name: value for name, value in optional.items() if value is not None},
            }
        )
        client = self._client_for(base_url, api_key, prompt.proxy, prompt.skip_cert_verify)
        try:
            answer = await (_streamed(client, arguments, relay) if prompt.stream else client.create(**arguments))
            return _result_of(answer)
        except openai.APIStatusError as error:
            may_pass = error.status_code == TOO_MANY_REQUESTS or error.status_code >= 500
            kind = WorkflowError if may_pass else PermanentError
            detail = status_detail(error.status_code, error.response.headers)
            raise kind(error.message, type(error).__name__, error_detail=detail) from None
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, WorkflowError):
                raise cause from None
            kind = WorkflowError if isinstance(cause, httpx2.ConnectError) else PermanentError
            raise kind(f"the call to the model failed: {cause}", "ConnectionError") from None
        except openai.OpenAIError as error:
            raise PermanentError(str(error), type(error).__name__) from None
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):  # The client checks no answer.
            raise PermanentError(
                "the answer is not a chat completion; does 'base_url' end in /v1?", "APIError"
            ) from None

    def _new_client(self, base_url: str, api_key: str, proxy: str | None, skip_cert_verify: bool) -> AsyncCompletions:
        authorization = header_lines({"Authorization": f"Bearer {api_key.strip()}"})

        async def keep_own_headers(request: httpx2.Request) -> None:
            """The client adds the node's OPENAI_ variables, which are not for whatever server a task names."""
            kept = [line for line in request.headers.items() if line[0] in _HEADERS_SENT]
            request.headers = httpx2.Headers(kept + authorization)

        bridge = Bridge(self._pool, proxy, skip_cert_verify=skip_cert_verify)
        http = httpx2.AsyncClient(transport=bridge, trust_env=False, event_hooks={"request": [keep_own_headers]})
        client = openai.AsyncOpenAI(
            api_key="set above", base_url=base_url, max_retries=0, timeout=None, http_client=http
        )
        return client.chat.completions


@asynccontextmanager
async def open_models() -> AsyncIterator[Models]:
    async with open_client() as pool:
        yield Models(pool)


def _stated_or_set(stated: str | None, field: str, setting: str) -> str:
    if value := stated or os.environ.get(setting):
        return value
    raise ValueError(f"give {field!r}, or set {setting} on the node")


def _as_message(message: dict[str, Any]) -> dict[str, Any]:
    """An earlier result is often sent back as it is, and some servers refuse its `usage` or `tool_calls: null`."""
    sent = {name: value for name, value in message.items() if value is not None or name == "content"}
    return {name: value for name, value in sent.items() if name not in ("finish_reason", "usage")}


async def _streamed(client: AsyncCompletions, arguments: dict[str, Any], relay: Relay | None) -> Any:
    state: ChatCompletionStreamState[Any] = ChatCompletionStreamState()
    is_finished, usage, relayed = False, None, 0
    async with await client.create(**arguments, stream=True, stream_options={"include_usage": True}) as chunks:
        async for chunk in chunks:
            state.handle_chunk(chunk)
            usage = chunk.usage or usage
            is_finished = is_finished or any(choice.finish_reason for choice in chunk.choices)
            if relay is not None and chunk.choices and (text := chunk.choices[0].delta.content):
                relay.post({"index": relayed, "content": text}, len(text))
                relayed += 1
                await relay.room()
    if not is_finished:
        raise httpx2.ReadError("the stream ended before the answer did")
    return state.current_completion_snapshot.model_copy(update={"usage": usage})


def _result_of(answer: Any) -> dict[str, Any]:
    choice, usage = answer.choices[0], answer.usage
    counted = None if usage is None else usage.model_dump(mode="json", exclude_none=True, warnings=False)
    return _message_of(choice.message) | {"finish_reason": choice.finish_reason, "usage": counted}


def _message_of(message: Any) -> dict[str, Any]:
    added_by_streaming = {"index": True, "function": {"parsed_arguments"}}
    calls = [
        call.model_dump(mode="json", exclude=added_by_streaming, warnings=False) for call in message.tool_calls or ()
    ]
    role = message.role or "assistant"
    return {"role": role, "content": message.content, "tool_calls": calls or None, "refusal": message.refusal}
