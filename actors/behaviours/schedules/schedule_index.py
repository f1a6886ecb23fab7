"""The schedule index: one run that knows the ids of all schedules, so that listing them reads no other run.

A schedule tells it when it begins and ends. The schedule index then answers whoever asked for that, and so a list that
is made after the answer is up to date.
"""

from contextlib import suppress

from msgspec import DecodeError, msgpack

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import Description, Detail
from callboard.actors.behaviours.effects import Open, Send
from callboard.actors.behaviours.messages import Asker, Fact, Lineage, Outcome, ProgramRef, Start
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.schedules.orders import ORDER_TOPIC, answer, schedule_id_of
from callboard.spec.values.codec import EMPTY_MAPPING

SCHEDULE_INDEX = ProgramRef("roster")
SCHEDULE_INDEX_RUN = "(schedules)"


class _Change(Fact, frozen=True):
    schedule_id: str
    exists: bool
    asker: Asker | None


class StoredScheduleIndex(Fact, frozen=True, tag="roster"):
    ids: list[str]


_decode_change = msgpack.Decoder(_Change).decode


def tell_schedule_index(core: Core, asker: Asker | None, *, exists: bool) -> None:
    """From a schedule, which hands its asker on."""
    if asker is not None:
        core.requests.answered(asker.correlation_id)
    change = msgpack.encode(_Change(schedule_id_of(core.id), exists, asker))
    event = core.new_event(ORDER_TOPIC, None, change, EMPTY_MAPPING)
    core.effects.append(
        Send(SCHEDULE_INDEX_RUN, Open(Start(SCHEDULE_INDEX, EMPTY_MAPPING, Lineage(""), (event,)), "entity"))
    )


class ScheduleIndex(Behaviour):
    has_work = False

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        self._ids: dict[str, None] = {}

    def start(self, start: Start) -> None:
        pass

    def advance(self) -> None:
        core = self.core
        for letter in core.mailbox.letters():
            core.mailbox.take(letter)
            with suppress(DecodeError):  # Anybody can send a run an event.
                change = _decode_change(letter.event.data)
                if change.exists:
                    self._ids[change.schedule_id] = None
                else:
                    self._ids.pop(change.schedule_id, None)
                answer(core, change.asker, "created" if change.exists else "deleted")
        if not self._ids:
            self.outcome = Outcome("completed")

    def stop(self, outcome: Outcome) -> None:
        """It goes on: without it, schedules would fire that no list shows."""

    def describe(self, detail: Detail) -> Description:
        return Description(variables={"state": msgpack.encode(self.snapshot())} if detail == "variables" else {})

    def snapshot(self) -> StoredScheduleIndex:
        return StoredScheduleIndex(list(self._ids))

    def restore(self, old: StoredScheduleIndex) -> None:
        self._ids = dict.fromkeys(old.ids)
