"""What a step changed in a run's ties to others. It is logged, for the day when the run cannot be replayed."""

from callboard.actors.behaviours.messages import Fact


class ChildLink(Fact, frozen=True):
    """A run that is to be cancelled with its parent, and the attempt of the parent's that started it."""

    run: str
    operation: int
    attempt: int


class Ties(Fact, frozen=True):
    kept: tuple[int, ...]
    """For each event of the step's message, its number in the mailbox, or 0 if it has been taken."""
    taken: tuple[int, ...]
    """The numbers of earlier events."""
    children: tuple[ChildLink, ...]
