import pytest
from aiohttp import web
from support.counterparts import USAGE, completion, completion_chunks, free_port

from callboard.activities.catalog import builtin_activities

MESSAGES = [{"role": "user", "content": "Weather?"}]
ENDED = {"finish_reason": "stop", "usage": USAGE}
CALL = {"id": "call-1", "type": "function", "function": {"name": "forecast", "arguments": '{"town": "Bergen"}'}}


class Model:
    def __init__(self):
        self.replies, self.requests, self.bodies, self.connections = [], [], [], set()

    async def __call__(self, request):
        self.requests.append(request)
        self.connections.add(request.transport)
        self.bodies.append(await request.json())
        if (reply := self.replies.pop(0) if self.replies else completion(content="Rain")) is None:
            request.transport.close()
        return web.Response() if reply is None else reply


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def ask(caller, site, model, secret):
    secret("LLM", "sk-4be09f1c")
    fields = {"base_url": f"http://{site(model)}/v1", "model_name": "small", "messages": MESSAGES}
    return caller("openai.chat.completions", apikey_secret_key="LLM", **fields)


def test_only_what_the_task_gives_is_sent_and_a_result_can_be_sent_back(ask, model):
    answer, limits = ask(), {"max_completion_tokens": 50, "reasoning_effort": "low"}
    ask(messages=[answer], **limits)

    assert answer == {"role": "assistant", "content": "Rain", "tool_calls": None, "refusal": None} | ENDED
    assert model.bodies == [
        {"model": "small", "messages": MESSAGES},
        {"model": "small", "messages": [{"role": "assistant", "content": "Rain"}], **limits},
    ]
    assert model.requests[0].path == "/v1/chat/completions"


def test_the_tasks_key_is_the_only_credential_that_is_sent(ask, model, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: ambient")

    ask()

    assert model.requests[0].headers["Authorization"] == "Bearer sk-4be09f1c"
    assert "ambient" not in str(model.requests[0].headers)


def test_both_spellings_of_temperature_are_taken_on_one_connection(ask, model):
    ask(temporature=0.5)
    ask(temperature=0)

    assert [body["temperature"] for body in model.bodies] == [0.5, 0]
    assert len(model.connections) == 1


def test_a_streamed_answer_is_the_same_whole_message(ask, model):
    first = {"index": 0, "id": "call-1", "type": "function", "function": {"name": "forecast", "arguments": '{"town": '}}
    rest = {"index": 0, "function": {"arguments": '"Bergen"}'}}
    deltas = (
        {"role": "assistant", "content": "One "},
        {"content": "moment", "tool_calls": [first]},
        {"tool_calls": [rest]},
    )
    model.replies += [completion(content="One moment", tool_calls=[CALL]), completion_chunks(*deltas)]
    tools = {"tools": [{"type": "function", "function": {"name": "forecast"}}], "tool_choice": "auto"}

    whole = ask(**tools)

    assert whole == {"role": "assistant", "content": "One moment", "tool_calls": [CALL], "refusal": None} | ENDED
    assert ask(stream=True, **tools) == whole
    assert model.bodies[1].items() >= tools.items()


def test_the_server_and_model_fall_back_to_the_nodes_settings(ask, model, site, monkeypatch):
    assert "CALLBOARD_OPENAI_BASE_URL" in str(ask.failure(base_url=None))
    assert "CALLBOARD_OPENAI_MODEL" in str(ask.failure(model_name=None))
    monkeypatch.setenv("CALLBOARD_OPENAI_BASE_URL", f"http://{site(model)}/own")
    monkeypatch.setenv("CALLBOARD_OPENAI_MODEL", "large")

    ask(base_url=None, model_name=None)

    assert (model.requests[0].path, model.bodies[0]["model"]) == ("/own/chat/completions", "large")


@pytest.mark.parametrize(
    ("reply", "stream", "kind"),
    [
        (lambda: web.Response(status=429), False, ("RateLimitError", "retried")),
        (lambda: web.Response(status=503), True, ("InternalServerError", "retried")),
        (lambda: web.Response(status=401, text="bad key sk-4be09f1c"), False, ("AuthenticationError", "permanent")),
        (lambda: None, False, ("ConnectionError", "permanent")),
        (lambda: completion_chunks({"content": "Ra"}, finish_reason=None), True, ("ConnectionError", "permanent")),
        (lambda: web.Response(text="<html>"), False, ("APIError", "permanent")),
        (lambda: web.json_response({"choices": []}), False, ("APIError", "permanent")),
    ],
)
def test_a_call_that_may_have_been_paid_for_is_not_repeated(ask, model, reply, stream, kind):
    model.replies.append(reply())

    error = ask.failure(stream=stream)

    assert (error.kind, len(model.requests)) == (kind, 1)
    assert "4be09f1c" not in str(error)


def test_a_failed_connect_is_retried_and_a_timeout_is_not(ask):
    policy = builtin_activities()["openai.chat.completions"].terms({}).policy

    assert ask.failure(base_url=f"http://127.0.0.1:{free_port()}").kind == ("ConnectionError", "retried")
    assert (policy.max_attempts, policy.non_retryable_error_types) == (3, ("TimeoutError",))


def test_certificates_are_verified_and_a_proxy_is_used(ask, model, site, tls):
    secure, proxy = f"https://{site(model, tls)}/v1", Model()

    assert "certificate" in str(ask.failure(base_url=secure))
    assert ask(base_url=secure, skip_cert_verify=True)["content"] == "Rain"
    ask(proxy=site(proxy))
    assert (len(model.requests), len(proxy.requests)) == (1, 1)


def test_tokens_are_relayed_only_to_a_task_that_says_where(ask, model, context):
    model.replies += [completion_chunks({"role": "assistant"}, {"content": "Ra"}, {"content": "in"}) for _ in range(2)]

    assert ask(stream=True) == ask(stream=True, relay_topic="tokens")
    assert context.relayed == [{"index": 0, "content": "Ra"}, {"index": 1, "content": "in"}]
    assert "'relay_topic' needs 'stream: true'" in str(ask.failure(relay_topic="tokens"))


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_an_answer_that_was_cut_off_fails_unless_the_task_allows_it(ask, model, reason):
    model.replies += [completion_chunks({"content": "Ra"}, finish_reason=reason), completion(reason, content="Ra")]

    error = ask.failure(stream=True)

    assert (error.kind, error.error_detail["content"]) == (("TruncatedAnswerError", "permanent"), "Ra")
    assert ask(allow_truncated=True)["finish_reason"] == reason
