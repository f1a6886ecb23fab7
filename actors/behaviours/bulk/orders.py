"""What passes between a client, a job and its parts."""

from itertools import islice
from typing import Literal

from msgspec import msgpack

from callboard.actors.behaviours.messages import Cancel, Deliver, Fact, Pause, ProgramRef, Resume, Retry, Terminate

BULK_JOB, BULK_PART = ProgramRef("bulk_job"), ProgramRef("bulk_part")
JOB_PREFIX, PART_PREFIX = "(bulk):", "(bulk-part):"
BULK_TOPIC = "bulk"
IDS, GO, TALLY = "ids", "go", "tally"
"""The types of the events on that topic."""
STANDING_QUERY = "standing"

PART_SIZE = 1000
REFUSALS_KEPT = 100

Order = Cancel | Terminate | Retry | Pause | Resume | Deliver


class Plan(Fact, frozen=True):
    action: str
    filter: str
    """In words."""
    total: int
    sample: tuple[str, ...]
    by: str = ""


class Tally(Fact, frozen=True):
    done: int = 0
    skipped: int = 0
    refusals: dict[str, str] = {}
    """The first few that were skipped, each with its reason."""

    def plus(self, other: "Tally") -> "Tally":
        more = dict(islice(other.refusals.items(), REFUSALS_KEPT - len(self.refusals)))
        return Tally(
            self.done + other.done, self.skipped + other.skipped, self.refusals | more if more else self.refusals
        )


class Standing(Fact, frozen=True):
    plan: Plan
    state: Literal["preparing", "running", "stopping", "stopped", "finished"]
    started_at_us: int
    tally: Tally = Tally()
    ended_at_us: int | None = None


encode = msgpack.Encoder().encode
decode_ids = msgpack.Decoder(list[str]).decode
decode_order = msgpack.Decoder(Order).decode
decode_plan = msgpack.Decoder(Plan).decode
decode_standing = msgpack.Decoder(Standing).decode
decode_tally = msgpack.Decoder(Tally).decode
