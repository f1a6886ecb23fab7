"""Makes another thread wait at its next call or return.

Python has no call for that. It does let a debugger set another thread's profile function, and this one waits.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from types import FrameType

_HOLD_LOCKS = ("logging", "importlib", "threading", "queue")
"""The event loop may need a lock that code in these packages holds."""

_Hook = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.py_object, ctypes.c_int, ctypes.c_void_p)
_get_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_set_profile: Callable[..., int] | None = None
if hasattr(ctypes.pythonapi, "_PyEval_SetProfile"):
    _SetProfile = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _Hook, ctypes.py_object)
    _set_profile = _SetProfile(("_PyEval_SetProfile", ctypes.pythonapi))


class Pauser:
    """For the thread that makes it. Others may use it for as long as that thread lives."""

    def __init__(self) -> None:
        self._state = _get_state()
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
        if _set_profile is None or not self._is_allowed:
            return False
        self._may_go_on.clear()
        _set_profile(self._state, _hook, self)
        return True

    def resume(self) -> None:
        self._may_go_on.set()

    def _take_event(self, frame: FrameType | None) -> None:
        if self._is_allowed and not self._may_go_on.is_set():
            while frame is not None and frame.f_code is not Pauser.run.__code__:
                if str(frame.f_globals.get("__name__")).partition(".")[0] in _HOLD_LOCKS:
                    return
                frame = frame.f_back
        sys.setprofile(None)
        if self._is_allowed:
            self._may_go_on.wait()


@_Hook
def _hook(pauser: Pauser, frame: FrameType, _event: int, _argument: int | None) -> int:
    pauser._take_event(frame)
    return 0
