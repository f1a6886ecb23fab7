"""What a thread is doing, as told by its stack and its clock."""

import gc
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from types import FrameType

from callboard import spec
from callboard.spec.expressions.guards.budget import LAZY_MODULES
from callboard.spec.expressions.syntax import FILE_NAME
from callboard.spec.program.tree import Task

_SPEC = f"{spec.__name__}."
_ENGINE = "callboard."
_INTERPRETER = "callboard.actors.behaviours.interpreter."
_IMPORTER = "importlib._bootstrap"
_DEBUGGERS = ("bdb", "pydevd", "_pydevd", "debugpy")


def processor_clock() -> Callable[[], float] | None:
    """The calling thread's processor time, for any thread to read while that one lives. macOS has no such clock."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return None
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


@contextmanager
def without_collection() -> Iterator[None]:
    """On Python 3.11, reading another thread's frames allocates, which may start the cycle collector. A finalizer could
    then let that thread go on, and free a frame that is half read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _outwards(frame: FrameType | None) -> Iterator[tuple[FrameType, str]]:
    while frame is not None:
        yield frame, str(frame.f_globals.get("__name__", ""))
        frame = frame.f_back


def _is_users(module: str) -> bool:
    return not module.startswith(_ENGINE) and module.partition(".")[0] not in sys.stdlib_module_names


def is_authors_code(innermost: FrameType | None) -> bool:
    """Whether that is an expression with all that it calls, or a Python workflow outside its calls to the engine."""
    is_in_engine = False
    for frame, module in _outwards(innermost):
        code = frame.f_code
        if module == _IMPORTER:  # An import on first use is the process's cost, and must not be cut off.
            return False
        is_evaluator = code.co_name == "evaluate" and module.startswith(_SPEC)
        # What an expression left lazy runs later, under whatever drains it.
        if is_evaluator or code.co_filename == FILE_NAME or module in LAZY_MODULES:
            return True
        is_in_engine = is_in_engine or module.startswith(_ENGINE)
        if code.co_flags & inspect.CO_COROUTINE and not is_in_engine:
            return True
    return False


def is_being_debugged(innermost: FrameType | None) -> bool:
    return any(module.startswith(_DEBUGGERS) for _, module in _outwards(innermost))


def is_importing(innermost: FrameType | None) -> bool:
    """Within the innermost coroutine. A whole program may be running under an import."""
    for frame, module in _outwards(innermost):
        if module == _IMPORTER or frame.f_code.co_flags & inspect.CO_COROUTINE:
            return module == _IMPORTER
    return False


def users_line(innermost: FrameType | None) -> str | None:
    """If the innermost coroutine is a user's: the innermost line in its file, which is the one to change."""
    lines: dict[str, str] = {}
    for frame, module in _outwards(innermost):
        line = lines.setdefault(frame.f_code.co_filename, line_of(frame))
        if frame.f_code.co_flags & inspect.CO_COROUTINE:
            return line if _is_users(module) else None
    return None


def authors_line(innermost: FrameType | None) -> str | None:
    """In a document, that of the task which is being run. Otherwise as `users_line`."""
    for frame, module in _outwards(innermost):
        if module.startswith(_INTERPRETER):
            names = frame.f_locals  # A task that cannot wait is run without a frame of the interpreter's.
            if isinstance(task := names.get("task") or getattr(names.get("self"), "task", None), Task):
                return str(task.position)
    return users_line(innermost)


def called_line(innermost: FrameType | None, caller: Callable[..., object]) -> str | None:
    """The innermost line in the first file that is a user's, counting inwards from that function."""
    inside = takewhile(lambda pair: pair[0].f_code is not caller.__code__, _outwards(innermost))
    frames = [frame for frame, module in inside if _is_users(module)]
    return next((line_of(frame) for frame in frames if frame.f_code.co_filename == frames[-1].f_code.co_filename), None)


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
