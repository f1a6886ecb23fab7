"""How a workflow function ended, as its last command records it."""

from collections.abc import Sequence

from msgspec import msgpack

from callboard.actors.behaviours.code.transcript import Stopped
from callboard.actors.behaviours.messages import (
    Fact,
    Outcome,
)
from callboard.actors.behaviours.world import Command, Lookup


class Ending(Fact, frozen=True):
    """Of code that has raised."""

    outcome: Outcome
    stopped: Stopped | None


decode_ending = msgpack.Decoder(Ending).decode


def recorded_outcome(lookups: Sequence[Lookup]) -> Outcome | None:
    """Of the function, if it ended in the step that has these lookups. This needs none of its code."""
    for lookup in reversed(lookups):
        if isinstance(lookup, Command) and lookup.output is not None:
            if lookup.kind == "return":
                return Outcome("completed", lookup.output)
            if lookup.kind == "raise":
                return decode_ending(lookup.output).outcome
    return None
