"""What can be asked of a run id that is in memory. `slot.py` keeps the fields up to date."""

from collections.abc import Collection
from typing import TypeVar

from pykka import ActorRef

from callboard.actors.behaviours.description import Description, Detail, Identity
from callboard.actors.behaviours.mailbox import EventKind
from callboard.actors.behaviours.messages import (
    Message,
    Outcome,
    QueryAnswer,
    Retry,
    Start,
    Upgrade,
)
from callboard.actors.behaviours.requests import ReturnAddress
from callboard.actors.runtime.protocol.records import (
    Early,
    Entry,
    Parking,
    SeenId,
    Unstarted,
)
from callboard.actors.runtime.run.actor_messages import (
    AnswerQuery,
    Asking,
    Awaits,
    CheckUpgrade,
    DependsOnEvents,
    Describe,
    FindMisfit,
    Identify,
    ListOpenRequests,
    TakeSnapshot,
    WouldTake,
)
from callboard.actors.runtime.run.backlog import Backlog
from callboard.actors.runtime.run.run_actor import RunActor
from callboard.actors.runtime.run.salvage import Salvage
from callboard.actors.runtime.run.seen_ids import SeenIds
from callboard.actors.runtime.run.slot_states import Absent, Broken, Ended, Held, Parked, Running, SlotState
from callboard.spec.limits import UNTAKEN_BYTES, UNTAKEN_EVENTS

_Answer = TypeVar("_Answer")


class SlotView:
    __slots__ = (
        *("_actor", "_early_due_us", "_seen_ids", "_waiting_bytes"),
        *("backlog", "early", "salvage", "state", "unstarted"),
    )

    state: SlotState
    early: list[Early]
    """Events that wait for the run to exist."""
    backlog: Backlog | None
    unstarted: Unstarted | None
    salvage: Salvage | None
    """While it is being loaded, and from then on if it is broken."""
    _actor: ActorRef[RunActor] | None
    """Present while the run is running or can be retried, also under a pause."""
    _early_due_us: int | None
    _waiting_bytes: int
    """Of its early events, and those kept while it is parked."""
    _seen_ids: SeenIds | None

    @property
    def exists(self) -> bool:
        return type(self.state) is not Absent

    @property
    def is_running(self) -> bool:
        return type(self.state) is Running

    @property
    def is_forgotten(self) -> bool:
        return type(self.state) is Absent and self.state.is_forgotten

    @property
    def outcome(self) -> Outcome | None:
        return self.state.outcome if type(self.state) is Ended else None

    @property
    def has_failed(self) -> bool:
        return type(self.state) is Ended and self.state.outcome.state == "failed"

    @property
    def parking(self) -> Parking | None:
        """Present while it keeps its mail for a fault."""
        state = self.state
        return state.parking if type(state) is Parked or type(state) is Broken else None

    @property
    def held(self) -> Held | None:
        """Also if it is parked on top of that."""
        state = self.state
        under = state.before if type(state) is Parked else state.held if type(state) is Broken else state
        return under if type(under) is Held else None

    @property
    def keeps_mail(self) -> bool:
        return self.parking is not None or self.held is not None

    @property
    def kept(self) -> list[Entry]:
        """Since it was parked, or else since it was held."""
        state = self.state
        if type(state) is Broken and state.parking is None and state.held is not None:
            return state.held.kept
        return state.kept if type(state) is Parked or type(state) is Broken or type(state) is Held else []

    @property
    def was_turned_away(self) -> bool:
        """Its queue was full. Its id is as good as unused."""
        return self.unstarted is not None and self.has_failed

    @property
    def has_begun(self) -> bool:
        """It is running, or is paused in the middle of that."""
        return type(self.state.before if type(self.state) is Held else self.state) is Running

    @property
    def fault(self) -> Parking | None:
        """Why it cannot be rebuilt."""
        return self.state.fault if type(self.state) is Broken else None

    @property
    def must_be_reloaded(self) -> bool:
        """Before it can resume."""
        state = self.state
        return (type(state) is Parked and state.before is None) or (type(state) is Broken and state.must_be_reloaded)

    @property
    def wake_at_us(self) -> int | None:
        if self.backlog is not None:
            return self.backlog.wake_at_us
        return self.state.standing.wake_at_us if type(self.state) is Running else self._early_due_us

    def is_full(self) -> bool:
        if self.backlog is None and type(self.state) is Running and not self.state.standing.untaken_events:
            return False
        count, size = self.untaken()
        return count >= UNTAKEN_EVENTS.value or size >= UNTAKEN_BYTES.value

    def untaken(self) -> tuple[int, int]:
        """How many events wait for it, and their bytes."""
        if type(self.state) is not Running:
            return len(self.kept) + len(self.early), self._waiting_bytes
        standing, backlog = self.state.standing, self.backlog
        if backlog is None:
            return standing.untaken_events, standing.untaken_bytes
        return standing.untaken_events + len(backlog), standing.untaken_bytes + backlog.size

    def takes(self, message: Message) -> bool:
        state = self.state
        if type(state) is Running:
            return type(message) is not Retry
        return type(message) is Start or (type(state) is Ended and bool(self._ask(WouldTake(message))))

    def describe(self, detail: Detail) -> Description | None:
        """None if no actor has the run. Raises whatever the actor does."""
        return self._ask(Describe(detail))

    def answer(self, query: str) -> QueryAnswer | None:
        """None unless it is running or has ended."""
        if type(self.state) is Ended:
            return self.state.outcome.answer(query)
        return self._ask(AnswerQuery(query)) if self.has_begun else None

    def awaits(self, kinds: Collection[EventKind], topic: str | None = None) -> bool:
        return self.is_running and bool(self._ask(Awaits(kinds, topic)))

    def ignores_events(self) -> bool:
        return self.is_running and self._ask(DependsOnEvents()) is False

    def open_requests(self) -> list[ReturnAddress]:
        if self.salvage is not None:
            return self.salvage.open_requests()
        return self._ask(ListOpenRequests()) or []

    def misfit(self) -> Parking | None:
        """Why the loaded code cannot rebuild the run, or could not take its next step."""
        return self.fault or self._ask(FindMisfit())

    def identify(self) -> Identity | None:
        return self._ask(Identify())

    def snapshot(self) -> bytes | None:
        return self._ask(TakeSnapshot())

    def check_upgrade(self, upgrade: Upgrade) -> bool | str:
        """Of a running run: whether it has that version already, or why it could never move there."""
        return self._ask(CheckUpgrade(upgrade)) or False

    def seen(self, dedupe_key: str | None, since_us: int) -> SeenId | None:
        """What is remembered of an earlier event with the same chosen id."""
        return None if dedupe_key is None or self._seen_ids is None else self._seen_ids.get(dedupe_key, since_us)

    def _ask(self, question: Asking[_Answer]) -> _Answer | None:
        return None if self._actor is None else self._actor.ask(question)  # type: ignore[return-value]
