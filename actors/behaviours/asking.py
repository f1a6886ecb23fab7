"""A question to a person, as the work of a call, and the rules for its answer.

An answer is an event on a topic of its own. It goes straight to its call and never into the mailbox, so the workflow
sees only one that fits. The verdict is recorded with the step, because it depends on a library and on users' classes.
"""

import sys
from functools import reduce
from typing import Any

from msgspec import ValidationError

from callboard.actors.behaviours.messages import Event, Fact, printable
from callboard.actors.behaviours.world import Command, Fault, World
from callboard.spec.program.activities import ASK
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.durations import parse_duration
from callboard.spec.values.json_payload import json_of
from callboard.spec.wording import brief

ANSWER_TOPIC, ANSWER_TYPE = "callboard.inbox", "answer"
ASK_KIND = "ask"

_NO_FIELDS = {"type": "object"}


class Ask(Fact, frozen=True, tag="ask"):
    title: str
    details: Payload
    fields: Payload
    assignee: str | None
    timeout_sec: float | None
    answer_class: str | None = None
    """As `module:name`, if Python code reads the answer as a class, which may have checks of its own."""
    id: str = ""
    since_us: int = 0
    """These two are set when it is asked."""

    def described(self) -> dict[str, Any]:
        return {
            "kind": ASK_KIND,
            "question_id": self.id,
            "topic": ANSWER_TOPIC,
            "event_type": ANSWER_TYPE,
            "title": self.title,
            "details": codec.decode(self.details),
            "fields": json_of(self.fields),
            "assignee": self.assignee,
        }

    @property
    def in_words(self) -> str:
        return f"an answer to {brief(self.title)}" + ("" if self.assignee is None else f" from {self.assignee}")


def asked_of(assignee: str | None) -> str:
    """Stands beside the kinds in a run's row of the index, so that one person's inbox is found without loading runs."""
    return f"{ASK_KIND}:{assignee or ''}"


def question_id(incarnation: bytes, number: int) -> str:
    """No other question has it, whether of this run or of another with the same id."""
    return f"{incarnation.hex()}-{number}"


def question_named_by(event: Event) -> Any:
    metadata = codec.decode(event.metadata)
    return metadata.get("question_id") if isinstance(metadata, dict) else None


def read_ask(given: dict[Any, Any], answer_class: str | None = None) -> Ask:
    """Raises ValueError."""
    from callboard.spec.values.answers import flaw_in_schema

    names = ("title", "details", "fields", "assignee", "timeout_sec")
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"{ASK} has no input field {brief(unknown[0])}")
    title, details, fields, assignee, timeout = map(given.get, names)
    if not isinstance(title, str) or not title.strip():
        raise ValueError(f"{ASK}: 'title' must be text and not empty, not {brief(title)}")
    if assignee is not None and not (isinstance(assignee, str) and assignee):
        raise ValueError(f"{ASK}: 'assignee' must be text and not empty, not {brief(assignee)}")
    schema = codec.to_payload(_NO_FIELDS if fields is None else fields)
    if (flaw := flaw_in_schema(schema)) is not None:
        raise ValueError(f"{ASK}: 'fields' is not a JSON Schema: {flaw}")
    seconds = None if timeout is None else float(parse_duration(timeout))
    return Ask(
        printable(title), codec.to_payload(details), schema, assignee and printable(assignee), seconds, answer_class
    )


def name_of_class(annotation: Any) -> str | None:
    """None unless another process could find it by that name."""
    if not isinstance(annotation, type):
        return None
    name = f"{annotation.__module__}:{annotation.__qualname__}"
    return name if _class_named(name) is annotation else None


def flaw_in(ask: Ask, answer: Payload, world: World) -> str | None:
    if world.recorded is None:
        flaw = _flaw_in(ask, answer)
        world.note(Command("answer", printable(flaw or "")))
        return flaw and printable(flaw)
    recorded = world.recorded.popleft() if world.recorded else None
    if not isinstance(recorded, Command) or recorded.kind != "answer":
        raise Fault("replaying its log, the run looked at an answer that it did not the first time")
    return recorded.target or None


def completed(ask: Ask, answer: Payload) -> Payload:
    """With the schema's defaults. A class has its own."""
    from callboard.spec.values.answers import with_defaults

    if ask.answer_class is not None:
        return answer
    return codec.encode(with_defaults(json_of(ask.fields), codec.decode_to_pass_on(answer)))


def _flaw_in(ask: Ask, answer: Payload) -> str | None:
    from callboard.spec.values.answers import flaws_in_answer
    from callboard.spec.values.python_values import inward

    if (flaws := flaws_in_answer(json_of(ask.fields), json_of(answer))) is not None:
        return flaws
    if ask.answer_class is not None and (wanted := _class_named(ask.answer_class)) is not None:
        try:
            inward(codec.decode_to_pass_on(answer), wanted)
        except ValidationError as error:
            return str(error) or "the workflow does not take it"
    return None


def _class_named(name: str) -> Any:
    module, _, path = name.partition(":")
    return reduce(lambda holder, part: getattr(holder, part, None), path.split("."), sys.modules.get(module))
