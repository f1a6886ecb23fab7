"""The clock, ids and encryption that expressions get from their run, in place of the machine's."""

from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Protocol, runtime_checkable


class Surroundings(Protocol):
    def now(self) -> datetime:
        """The workflow clock, with a time zone."""

    def uuid4(self) -> str:
        """The next id from the run's seed."""


@runtime_checkable
class _Encrypting(Protocol):
    def encrypt(self, text: str, seconds: float) -> dict[str, str]: ...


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


def encrypt(text: str, seconds: float | None = 60) -> dict[str, str]:
    if not isinstance(text, str):
        raise TypeError(f"encrypt() takes text, not a value of type {type(text).__name__!r}")
    if not isinstance(seconds, int | float | None) or seconds != seconds:
        raise TypeError("encrypt() takes the envelope's life as a number of seconds")
    if not isinstance(run := SURROUNDINGS.get(None), _Encrypting):
        raise RuntimeError("encrypt() is available only inside a run")
    return run.encrypt(text, 60 if seconds is None else seconds)
