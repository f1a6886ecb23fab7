"""A value that does not fit its annotation, with the place in the value."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

Reader = Callable[[Any], Any]
"""Builds a value of one type from JSON's own types."""

_MSGSPECS_PLACE = re.compile(r"(.*) - at `\$([^`]*)`", re.DOTALL)


class Misfit(msgspec.ValidationError):
    """Worded as msgspec words its own, whichever library found it."""

    def __init__(self, *problems: tuple[str, str]) -> None:
        """Each problem is a cause and a path, such as `.lines[0]`."""
        super().__init__("; ".join(f"{cause} - at `${path}`" if path else cause for cause, path in problems))
        self.problems = problems

    @classmethod
    def of(cls, error: Exception) -> "Misfit":
        if isinstance(error, Misfit):
            return error
        if isinstance(error, msgspec.ValidationError) and (placed := _MSGSPECS_PLACE.fullmatch(str(error))):
            return cls((placed[1], placed[2]))
        is_a_verdict = isinstance(error, ValueError | TypeError | msgspec.ValidationError)
        return cls((str(error) if is_a_verdict else f"{type(error).__name__}: {error}", ""))

    def under(self, place: str | int) -> "Misfit":
        return Misfit(*((cause, path_of([place]) + path) for cause, path in self.problems))


def path_of(places: Iterable[str | int]) -> str:
    return "".join(f"[{place}]" if isinstance(place, int) else f".{place}" for place in places)


def read_at(place: str | int, read: Reader, value: Any) -> Any:
    try:
        return read(value)
    except Exception as error:  # A class's own checks are the user's code.
        raise Misfit.of(error).under(place) from None
