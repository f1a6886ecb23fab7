"""The clock and the ids that expressions get from their run, in place of the machine's."""

from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Protocol


class Surroundings(Protocol):
    def now(self) -> datetime:
        """The workflow clock, with a time zone."""

    def uuid4(self) -> str:
        """The next id from the run's seed."""


SURROUNDINGS: ContextVar[Surroundings] = ContextVar("surroundings")
"""Set by a run before each step."""


def _current(wanted: str) -> Surroundings:
    surroundings = SURROUNDINGS.get(None)
    if surroundings is None:
        raise RuntimeError(f"{wanted} is available only inside a run")
    return surroundings


def now() -> datetime:
    return _current("the clock").now().astimezone(UTC)


def uuid4() -> str:
    return _current("uuid4()").uuid4()
