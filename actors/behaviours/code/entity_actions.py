"""What an entity's log holds besides the actions of its handlers' commands. Tags never change."""

from msgspec import msgpack

from callboard.actors.behaviours.code.actions import Action
from callboard.actors.behaviours.messages import Fact, Outcome
from callboard.spec.values.codec import Payload

Fields = dict[str, Payload]
"""Each is encoded apart, so that a step logs only those that it has changed."""


class Keep(Fact, frozen=True, tag="keep"):
    changed: Fields
    removed: tuple[str, ...] = ()


class Begin(Fact, frozen=True, tag="begin"):
    """A handler begins on the oldest event."""


class Rest(Fact, frozen=True, tag="rest"):
    """The step leaves a handler unfinished, or events that it had no budget for."""

    tick: int
    has_work: bool


class Woken(Fact, frozen=True, tag="woken"):
    tick: int


class Done(Fact, frozen=True, tag="done"):
    """The handler has returned."""

    keep: Keep | None
    timers: dict[str, int | None]
    """When each that it has set is due, and None for those that it has cancelled."""
    reply: Payload | None


class SetAside(Fact, frozen=True, tag="set_aside"):
    """The event becomes a dead letter."""

    reason: str
    code: int
    """For a requester outside."""


class End(Fact, frozen=True, tag="end"):
    outcome: Outcome


EntityAction = Action | Keep | Begin | Rest | Woken | Done | SetAside | End

encode_actions = msgpack.Encoder().encode
decode_actions = msgpack.Decoder(list[EntityAction]).decode
