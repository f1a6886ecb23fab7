"""Makes another thread wait at its next call or return.

Python has no call for that. It does let a debugger set another thread's profile function, and this one waits.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from types import FrameType

_HOLD_LOCKS = ("logging", "importlib", "threading", "queue")
"""The event loop may need a lock that code in these packages holds."""


class Pauser:
    """For the thread that makes it. Others may use it for as long as that thread lives."""

    def __init__(self) -> None:
        self._set_hook = _hook_setter()
        self._may_go_on = threading.Event()
        self._is_allowed = False

    def run(self, function: Callable[[], object]) -> object:
        """The thread is paused only within this."""
        self._is_allowed = sys.getprofile() is None  # Or it would lose its profiler.
        try:
            return function()
        finally:
            self._is_allowed = False

    def pause(self) -> bool:
        """False if it cannot be."""
        if self._set_hook is None or not self._is_allowed:
            return False
        self._may_go_on.clear()
        self._set_hook(self)
        return True

    def resume(self) -> None:
        self._may_go_on.set()

    def wait_if_safe(self, frame: FrameType | None) -> None:
        if self._is_allowed and not self._may_go_on.is_set():
            while frame is not None and frame.f_code is not Pauser.run.__code__:
                if str(frame.f_globals.get("__name__")).partition(".")[0] in _HOLD_LOCKS:
                    return
                frame = frame.f_back
        sys.setprofile(None)
        if self._is_allowed:
            self._may_go_on.wait()


def _take_event(pauser: Pauser, frame: FrameType, _event: int, _argument: int | None) -> int:
    pauser.wait_if_safe(frame)
    return 0


def _hook_setter() -> Callable[[Pauser], object] | None:
    """For the calling thread. None in an interpreter that lacks what it takes."""
    try:
        get_state, set_profile, hook = _interpreters_functions()
    except (ImportError, AttributeError):
        return None
    return partial(set_profile, get_state(), hook)  # The pauser keeps the hook alive, which the interpreter does not.


@cache
def _interpreters_functions() -> tuple[Callable[[], int], Callable[..., int], object]:
    from ctypes import PYFUNCTYPE, c_int, c_void_p, py_object, pythonapi

    hook_type = PYFUNCTYPE(c_int, py_object, py_object, c_int, c_void_p)
    return (
        PYFUNCTYPE(c_void_p)(("PyThreadState_Get", pythonapi)),
        PYFUNCTYPE(c_int, c_void_p, hook_type, py_object)(("_PyEval_SetProfile", pythonapi)),
        hook_type(_take_event),
    )
