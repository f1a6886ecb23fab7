"""What a schedule can be told. An order is the data of an event, so it is stored: its tag and fields never change."""

from typing import Any, Literal

from msgspec import Struct, msgpack

from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Send
from callboard.actors.behaviours.messages import REPLY_TOPIC, Asker, Failure, ProgramRef, Reply
from callboard.spec.program.refs import Ref
from callboard.spec.program.schedules import Overlap, Timing
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, Payload

SCHEDULE = ProgramRef("schedule")
ORDER_TOPIC = "schedule"
OWNER = "default"

_RUN_PREFIX = "(schedule)"

IfExists = Literal["replace", "keep", "fail"]


def run_id_of(schedule_id: str) -> str:
    return _RUN_PREFIX + schedule_id


def schedule_id_of(run_id: str) -> str:
    return run_id.removeprefix(_RUN_PREFIX)


class Plan(Struct, frozen=True):
    ref: Ref
    input: Payload
    timing: Timing
    overlap: Overlap
    jitter_sec: float | None = None
    catchup_window_sec: float | None = None
    """None makes one fire of all that were missed, however old."""
    declared: dict[str, str] | None = None
    """The template that it is a copy of."""
    is_own: bool = False
    """It is the schedule in its workflow's own document, and changes with that."""


class _Order(Struct, frozen=True, tag_field="order"):
    pass


class Put(_Order, frozen=True, tag="put"):
    plan: Plan
    paused: bool | None
    """None leaves it as it is."""
    note: str | None
    if_exists: IfExists = "replace"


class Follow(_Order, frozen=True, tag="follow"):
    """Be what the newest version of this workflow says. The schedule looks that up, so a late order does no harm."""

    ref: Ref


class Pause(_Order, frozen=True, tag="pause"):
    paused: bool
    note: str | None


class Trigger(_Order, frozen=True, tag="trigger"):
    """The answer is the id of the run that it starts at once, or else null."""


class FireNow(_Order, frozen=True, tag="fire_now"):
    """As Trigger, but in place of null the answer is the time of the fire, by which its fate can be looked up."""


class Delete(_Order, frozen=True, tag="delete"):
    pass


Order = Put | Follow | Pause | Trigger | FireNow | Delete

encode_order = msgpack.Encoder().encode
decode_order = msgpack.Decoder(Order).decode


def answer(core: Core, asker: Asker | None, value: Any = None, failure: Failure | None = None) -> None:
    if asker is not None:
        core.requests.answered(asker.correlation_id)
        event = core.new_event(REPLY_TOPIC, None, codec.encode(value), EMPTY_MAPPING)
        core.effects.append(Send(asker.reply_to, Reply(asker.correlation_id, event, failure)))
