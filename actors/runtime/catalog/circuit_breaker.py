"""Sets a trigger aside once its expressions have run away several times, since each time holds the whole node up."""

from collections.abc import Callable

_OVERRUNS = 3
_WITHIN_MINUTES = 60
"""A lone odd event costs only itself, and does not stop the trigger for all others."""


class CircuitBreaker:
    """Of one version of one trigger. Each node counts for itself, and the catalog tells the others of the result."""

    __slots__ = ("_on_change", "_overruns_us", "cause", "is_stored")

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.cause: str | None = None
        """Why the trigger is set aside, if it is."""
        self.is_stored = True
        self._on_change = on_change
        self._overruns_us: tuple[int, ...] = ()

    def note_overrun(self, now_us: int, error: str) -> None:
        since_us = now_us - _WITHIN_MINUTES * 60 * 10**6
        self._overruns_us = (*(at_us for at_us in self._overruns_us if at_us > since_us), now_us)
        if len(self._overruns_us) >= _OVERRUNS:
            self.cause = f"it ran away on {_OVERRUNS} events within {_WITHIN_MINUTES} minutes ({error})"
            self.is_stored = False
            self._on_change()

    def note_stored(self, cause: str | None) -> None:
        self.cause, self.is_stored, self._overruns_us = cause, True, ()
        self._on_change()
