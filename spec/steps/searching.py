"""The search behind `matches`.

The matcher's rules run in an activity's thread, where no signal reaches, and `re` would hold the interpreter's lock
there for as long as it backtracks. The `regex` library reads the same syntax, and has a time limit of its own.
"""

from functools import lru_cache

import regex

from callboard.spec.expressions.guards.budget import IS_REPLAY
from callboard.spec.limits import COMPUTE_TIME, Overrun

_ESCAPE_OR_PLAIN_BRACE = regex.compile(r"(\\N\{[^}]*\}|\\.)|\{(?![0-9]*,?[0-9]*\})", regex.DOTALL)


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> regex.Pattern[str]:
    # To `re` the braces of `a{e}` are text, and to this library they ask for a fuzzy match.
    return regex.compile(_ESCAPE_OR_PLAIN_BRACE.sub(lambda found: found[1] or r"\{", pattern))


def is_found(pattern: str, text: str) -> bool:
    """Raises Overrun."""
    try:
        timeout_sec = None if IS_REPLAY.get() else COMPUTE_TIME.value / 1000
        return _compiled(pattern).search(text, timeout=timeout_sec) is not None
    except TimeoutError:
        raise Overrun(COMPUTE_TIME.exceeded_by("the time of a regular expression")) from None
