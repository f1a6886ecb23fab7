"""Values, exceptions and suggestions inside error messages.

A workflow can read such a message, so it must be the same in every process, and building it must not fail.
"""

import re
import reprlib
from collections.abc import Iterable
from typing import Any

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}(?=>)")


def without_addresses(text: str) -> str:
    return ADDRESS.sub("", text)


class _Brief(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        try:
            return super().repr1(x, level)
        except ValueError:  # Python will not write out a number with thousands of digits.
            return f"<a huge {type(x).__name__}>"

    def repr_int(self, x: int, level: int) -> str:
        repr(x)  # From Python 3.13, reprlib would catch the error itself, and give the number's address.
        return super().repr_int(x, level)

    def repr_instance(self, x: Any, level: int) -> str:
        text = without_addresses(repr(x))
        return text if len(text) <= self.maxother else f"<{type(x).__name__}>"


brief = _Brief().repr


def message_of(exception: BaseException) -> str:
    try:
        return without_addresses(str(exception))
    except ValueError:  # A KeyError writes out its key.
        return ", ".join(map(brief, exception.args))


def closest(word: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The known name that is most like the word. difflib breaks ties by the names themselves, not by their order.

    Where a run can read the message, its caller's `cutoff` is part of how stored runs replay.
    """
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, known, n=1, cutoff=cutoff)), None)


def suggesting(meant: str | None) -> str | None:
    return None if meant is None else f"did you mean {meant!r}?"


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    return suggesting(closest(word, known, cutoff))
