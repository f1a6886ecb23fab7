"""Why tables and documents turn a call down, and what that is to a step."""

from collections.abc import Iterator
from contextlib import contextmanager

from callboard.spec.errors import PermanentError, Refused


class Unknown(Refused):
    """There is no such table, row, document or version."""


class Taken(Refused):
    """That name is in use."""


@contextmanager
def failing_the_step() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise PermanentError(str(refusal), "LookupError" if isinstance(refusal, Unknown) else "ValueError") from None
