"""Reads the file of `run --events`, and warns of the events that a run does not take."""

from hashlib import sha256
from pathlib import Path

import click
from msgspec import ValidationError, convert

from callboard.cli.progress import harmless
from callboard.cli.values import parse_json
from callboard.sources.files import read_text
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.values import codec
from callboard.testing.scripted_events import ScriptedEvent

_FORM = '; write one JSON object on each line, such as {"at": 5, "event_type": "approve"}'
_FIELDS = "an event may have at (a number of seconds after the start), topic, event_type, data, metadata and event_id"


def read_script(path: Path) -> list[ScriptedEvent]:
    events = []
    repeats: dict[bytes, int] = {}
    for number, line in enumerate(read_text(path, VALUE_SIZE).split("\n"), start=1):
        if not line.strip():
            continue
        written = parse_json(line, str(path), number, _FORM)
        if not isinstance(written, dict):
            raise Refused(f"{path}:{number}: this is not an event{_FORM}")
        try:
            event, content = convert(written, ScriptedEvent), codec.to_payload(written)
        except ValidationError as error:
            raise Refused(f"{path}:{number}: {error}; {_FIELDS}") from None
        except WorkflowError as error:
            raise Refused(f"{path}:{number}: {error}") from None
        # The same line has the same id each time, so a run that is picked up again takes it once.
        repeats[content] = repeats.get(content, 0) + 1
        event.event_id = event.event_id or f"script-{sha256(content).hexdigest()[:16]}-{repeats[content]}"
        events.append(event)
    return events


def warn_of_event(event: ScriptedEvent, fate: str) -> None:
    name = "" if event.event_type is None else f" {event.event_type!r}"
    click.echo(harmless(f"warning: the event{name} on topic {event.topic!r} at {event.at:g} s {fate}"), err=True)
