"""What a run does with its timers, mail and calls: interpret a program, drive a function, or work for the engine.

`Run` knows a behaviour only by this interface. The defaults suit one that can be neither retried nor upgraded.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import Description, Detail
from callboard.actors.behaviours.mailbox import EventKind
from callboard.actors.behaviours.messages import (
    CANCELLED,
    Event,
    Lineage,
    Outcome,
    ProgramRef,
    QueryAnswer,
    Start,
    TicketNews,
    Upgrade,
    no_such_query,
)
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.world import Fault


class Behaviour(ABC):
    __slots__ = ("budget", "calls", "core", "outcome", "post", "tasks_skipped", "upgraded_to")

    answers_requests: ClassVar[bool] = True
    """If not, it only passes them on, and whoever gets them answers."""
    is_workflow: ClassVar[bool] = False
    """If not, it works for the engine: it goes by the clock, and the runs that it starts are not its family."""
    events_outside_mailbox = 0
    """Those that it has taken only to keep them elsewhere. They count towards the mailbox's limit."""
    is_replayed: ClassVar[bool] = False
    """Whether it can be stored only at rare moments, and is otherwise rebuilt from its log."""
    repeats_its_effects = True
    """If not, a replay cannot give the recorded effects byte for byte, and it checks the replay itself."""

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        self.core = core
        self.calls = calls
        self.post = post
        self.budget = 0
        self.tasks_skipped = 0
        """In this step. The budget that is recorded for a replay has to include them."""
        """How many more tasks it may run in this step."""
        self.outcome: Outcome | None = None
        self.upgraded_to: ProgramRef | None = None
        """Set by the step in which it moves to another version."""

    # Stepping

    @property
    @abstractmethod
    def has_work(self) -> bool: ...

    @abstractmethod
    def start(self, start: Start) -> None: ...

    def skip(self, tasks: int) -> None:
        """An index has saved that many looks at an event.

        A recorded budget counts every look, made or saved, so a replay pays for them and stops at the same task
        whatever is indexed. A live step gets them free, as if it had begun with that much more.
        """
        if self.core.world.recorded is not None:
            self.budget -= tasks
        elif self.budget > 0:  # After that, more would let the replay go past the place where this step stops.
            self.tasks_skipped += tasks

    @abstractmethod
    def advance(self) -> None:
        """Work until there is nothing to do, or no budget. One step may call this several times."""

    def take_ticket_news(self, news: TicketNews) -> None:  # noqa: B027
        """Only a gate is sent any."""

    def end_step(self) -> None:  # noqa: B027
        """After the step's last `advance`."""

    def set_clock_back(self, by_us: int) -> None:  # noqa: B027
        """The run's time is about to go back."""

    def awaits(self, kinds: Collection[EventKind]) -> bool:
        """Whether it would look at an event of one of those kinds at once."""
        return self.core.mailbox.is_listened_for(kinds)

    @property
    def depends_on_events(self) -> bool:
        """False only if no published event, however early, could change what its timers set off."""
        return self.is_workflow

    # Ending

    @abstractmethod
    def stop(self, outcome: Outcome) -> None:
        """End at once, giving up all that it waits for."""

    def cancel(self, *, may_resume: bool) -> None:
        """Clean up, and then end. With `may_resume`, a retry may follow."""
        self.stop(CANCELLED)

    @property
    def untaken_are_dead_letters(self) -> bool:
        """Once it has ended. If not, the events that it left are shown in its history."""
        return False

    @property
    def spoiled_event(self) -> Event | None:
        """Once it has ended: the event that it failed on, if a retry would not look at that again."""
        return None

    def release(self) -> bool:
        """After its last use, let go of what refers to itself. False if it still needs the run's core."""
        return True

    # Retrying

    @property
    def can_retry(self) -> bool:
        """It has ended, and could go on."""
        return False

    @property
    def refuses_retry(self) -> bool:
        """It is kept as one that `can_retry` is, but only so that its variables can be read."""
        return False

    @property
    def may_be_retried(self) -> bool:
        """It can be retried, or is handling an error after which it could be."""
        return False

    def retry(self) -> bool:
        """Only if it `can_retry`. Gives whether it goes on with being cancelled."""
        raise NotImplementedError

    # Upgrading

    def check_upgrade(self, upgrade: Upgrade) -> bool | str:
        """Whether it has that version already, or why it could never move there."""
        return "it is not in a state machine or live rules engine that is its main"

    def upgrade(self, upgrade: Upgrade) -> None:
        """Only if `check_upgrade` gave False. It moves when it next comes to rest."""
        raise NotImplementedError

    # Describing

    @property
    def lineage(self) -> Lineage | None:
        """None for the engine's own runs."""
        return None

    def describe(self, detail: Detail) -> Description:
        return Description()

    def misfit(self) -> Fault | None:
        """Why the loaded code could not take its next step, if rebuilding it does not show that."""
        return None

    def answer(self, query: str) -> QueryAnswer:
        """It changes nothing."""
        return no_such_query(query, ())

    # Its stored form

    @property
    def can_be_stored(self) -> bool:
        return True

    @abstractmethod
    def snapshot(self) -> Any: ...

    @abstractmethod
    def restore(self, old: Any) -> None: ...
