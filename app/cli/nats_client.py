"""Imports the NATS client without aiohttp, which it needs only for WebSocket and which takes a third of a command."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_DEFERRED = ("aiohttp", "multidict")


class _OnFirstUse(ModuleType):
    """`importlib.util.LazyLoader` will not do: in Python 3.11 an `import` statement counts as a use."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.__name__), name)


def import_nats_client() -> None:
    """Call it before any user's code is loaded, since another thread must not meet the stand-ins."""
    absent = [name for name in _DEFERRED if name not in sys.modules]
    sys.modules.update({name: _OnFirstUse(name) for name in absent})
    try:
        import_module("nats")
    finally:
        for name in absent:
            del sys.modules[name]
