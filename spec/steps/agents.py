"""The rules of a react loop that need no run: its settings, its tools, and when it is stuck."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from callboard.spec.errors import WorkflowError
from callboard.spec.steps.actions import MATCHER, MATCHER_FIELDS, OAUTH_TOOLS, TABLE, TABLE_FIELDS
from callboard.spec.steps.conditions import equal
from callboard.spec.steps.nodes import Registered
from callboard.spec.steps.references import as_text, paths_in

COMPLETE, PAUSE, RUN_WORKFLOW = "__complete__", "__pause_for_human__", "__run_workflow__"
STORE, RETRIEVE, LOG = "__store_memory__", "__retrieve_memory__", "__log_progress__"
ALWAYS_THERE = (COMPLETE, PAUSE, STORE, RETRIEVE, LOG)
NEEDED_INPUT = {COMPLETE: "answer", PAUSE: "question", STORE: "key", RETRIEVE: "key", LOG: "message"}

DEFAULT_HINT = "You are repeating yourself. Try another approach, or finish with what you have."
_LONGEST_OBSERVATION = 8000
_Count = Annotated[int, Meta(ge=1)]
_DESCRIPTIONS = {
    "gmail_send": "Sends an email.",
    "slack_post": "Posts a message to a Slack channel.",
    MATCHER: "Pairs the records of two arrays.",
    TABLE: "Reads or changes the rows of a table.",
}


class Tool(Struct):
    type: Literal["action", "workflow"] = "action"
    name: str | None = None
    id: str | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        self.name = self.name or self.id
        if not self.name:
            raise ValueError("a tool needs a 'name'")


class OnStuck(Struct):
    iterations: _Count = 3
    action: Literal["fail", "escalate", "retry_with_hint"] = "fail"
    hint: str | None = None


class Settings(Struct):
    objective: Any
    tools: list[Tool | str] = []
    max_iterations: _Count = 10
    timeout_ms: Annotated[float, Meta(gt=0, le=1e14)] = 300_000
    model: str | None = None
    temperature: float | None = None
    on_stuck: OnStuck = msgspec.field(default_factory=OnStuck)
    result_key: str | None = None
    output_key: str | None = msgspec.field(default=None, name="outputKey")
    include_trace: bool = False

    @property
    def declared(self) -> list[Tool]:
        tools = (Tool(name=tool) if isinstance(tool, str) else tool for tool in self.tools if tool)
        return [tool for tool in tools if tool.name not in ALWAYS_THERE]


def read_settings(given: dict[str, Any]) -> Settings:
    stated = {name: value for name, value in given.items() if value is not None}
    if isinstance(on_stuck := stated.get("on_stuck"), dict):
        stated["on_stuck"] = {name: value for name, value in on_stuck.items() if value is not None}
    try:
        return msgspec.convert(stated, Settings)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise WorkflowError(f"in the properties of the react loop: {error}", "ValidationError") from None


def describe(name: str, action: Registered | None) -> dict[str, Any]:
    """For the model: what an action does, and the names of the inputs that it is known to take."""
    kind, written = (name, {}) if action is None else (action.kind, action.written)
    fields = OAUTH_TOOLS.get(kind) or {MATCHER: MATCHER_FIELDS, TABLE: TABLE_FIELDS}.get(kind, ())
    parameters = [field for field in fields if field not in written]
    filled_in = [written.get(field) for field in ("url", "template", "params", *fields)]
    parameters += [path[0] for path in paths_in(filled_in) if len(path) == 1 and not path[0].startswith("__")]
    described = {"description": written.get("description") or _DESCRIPTIONS.get(kind, "")}
    if kind == "db" and written.get("params") is None:
        return described | {"parameters": {"params": "the values of $1, $2 and so on in: " + written["query"]}}
    return described | ({"parameters": list(dict.fromkeys(parameters))} if parameters else {})


def cut_short(observation: Any) -> Any:
    text = as_text(observation)
    if len(text) <= _LONGEST_OBSERVATION:
        return observation
    return f"{text[:_LONGEST_OBSERVATION]}... (cut short; {len(text)} characters in all)"


def why_stuck(turns: Sequence[dict[str, Any]], count: int) -> str | None:
    """`turns` are the latest entries of the trace, since the last recovery."""

    def repeats(window: int, period: int, *fields: str) -> bool:
        last = turns[-window:]
        return (
            len(last) == window
            and all(turn[fields[0]] for turn in last)
            and all(equal(one[f], other[f]) for one, other in zip(last, last[period:], strict=False) for f in fields)
        )

    if repeats(max(count, 2), 1, "action", "action_input"):
        return f"it repeats the call of {turns[-1]['action']!r}"
    # Until both calls have come round again, it may be checking on what the other one did.
    if repeats(max(count, 4), 2, "action", "action_input", "observation"):
        return f"it swings between {turns[-2]['action']!r} and {turns[-1]['action']!r}"
    return "it repeats one thought" if repeats(max(count, 2), 1, "thought") else None
