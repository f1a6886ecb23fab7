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
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.values.json_form import json_form

_URL_SETTING = "CALLBOARD_OPENAI_BASE_URL"
_MODEL_SETTING = "CALLBOARD_OPENAI_MODEL"
_CLIENTS = 64
_TOO_MANY_REQUESTS = 429
_HEADERS_SENT = frozenset({"accept", "content-type", "host", "user-agent"})


class Models:
    def __init__(self, pool: Client) -> None:
        self._pool = pool
        self._client_for = lru_cache(_CLIENTS)(self._new_client)

    async def complete(self, prompt: Prompt, api_key: str) -> dict[str, Any]:
        """Raises ValueError for bad input."""
        base_url = _stated_or_set(prompt.base_url, "base_url", _URL_SETTING)
        self._pool.proxy_for(checked_url(base_url, "'base_url'"), prompt.proxy)
        optional = {"response_format": prompt.response_format, "tools": prompt.tools, "tool_choice": prompt.tool_choice}
        arguments = {
            "model": _stated_or_set(prompt.model_name, "model_name", _MODEL_SETTING),
            "messages": [_without_nulls(message) for message in prompt.messages],
            "max_tokens": prompt.max_tokens,
            "temperature": prompt.temporature if prompt.temperature is None else prompt.temperature,
        } | {name: value for name, value in optional.items() if value}
        client = self._client_for(base_url, api_key, prompt.proxy, prompt.skip_cert_verify)
        try:
            answer = await (_streamed if prompt.stream else _whole)(client, json_form(arguments))
            return _message_of(answer.choices[0].message)
        except openai.APIStatusError as error:
            may_pass = error.status_code == _TOO_MANY_REQUESTS or error.status_code >= 500
            kind, detail = WorkflowError if may_pass else PermanentError, {"status_code": error.status_code}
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


def _without_nulls(message: dict[str, Any]) -> dict[str, Any]:
    """An earlier result is often sent back as it is, and some servers refuse its `tool_calls: null`."""
    return {name: value for name, value in message.items() if value is not None or name == "content"}


async def _whole(client: AsyncCompletions, arguments: dict[str, Any]) -> Any:
    return await client.create(**arguments)


async def _streamed(client: AsyncCompletions, arguments: dict[str, Any]) -> Any:
    state: ChatCompletionStreamState[Any] = ChatCompletionStreamState()
    is_finished = False
    async with await client.create(**arguments, stream=True) as chunks:
        async for chunk in chunks:
            state.handle_chunk(chunk)
            is_finished = is_finished or any(choice.finish_reason for choice in chunk.choices)
    if not is_finished:
        raise httpx2.ReadError("the stream ended before the answer did")
    return state.current_completion_snapshot


def _message_of(message: Any) -> dict[str, Any]:
    added_by_streaming = {"index": True, "function": {"parsed_arguments"}}
    calls = [
        call.model_dump(mode="json", exclude=added_by_streaming, warnings=False) for call in message.tool_calls or ()
    ]
    role = message.role or "assistant"
    return {"role": role, "content": message.content, "tool_calls": calls or None, "refusal": message.refusal}
