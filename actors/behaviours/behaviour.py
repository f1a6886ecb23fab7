"""What a run does with its timers, mail and calls: interpret a program, drive a function, or work for the engine."""

from typing import Any, Protocol

from callboard.actors.behaviours.messages import Outcome, Start


class Behaviour(Protocol):
    budget: int
    """How many more tasks it may run in this step."""
    outcome: Outcome | None

    @property
    def has_work(self) -> bool: ...

    def start(self, start: Start) -> None: ...

    def advance(self) -> None:
        """Work until there is nothing to do, or no budget."""

    def stop(self, outcome: Outcome) -> None:
        """End at once, giving up all that it waits for."""

    def snapshot(self) -> Any: ...

    def restore(self, old: Any) -> None: ...
