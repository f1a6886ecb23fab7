"""Places in a user's Python source, for histories and error messages."""

from functools import lru_cache
from traceback import walk_tb
from types import FrameType

from callboard.spec.errors import Position
from callboard.spec.program.tree import Task

_OUR_MODULES = ("callboard.", "asyncio.")
NOWHERE = Position("", 0, 0)


@lru_cache(maxsize=4096)
def task_at(at: Position, name: str, kind: str) -> Task:
    return Task(place="", position=at, kind=kind, name=name)


def is_users(frame: FrameType) -> bool:
    return not frame.f_globals.get("__name__", "").startswith(_OUR_MODULES)


def place_of(error: BaseException, default: Position) -> Position:
    """The last line of the user's own that it passed through."""
    passed = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__) if is_users(frame)]
    return Position(*passed[-1], 1) if passed else default
