"""Blocking methods that are made from async ones, with the same parameters and types."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Concatenate, Generic, ParamSpec, TypeVar

__tracebackhide__ = True

_Inner = TypeVar("_Inner")
_P = ParamSpec("_P")
_T = TypeVar("_T")


class Facade(ABC, Generic[_Inner]):
    _inner: _Inner

    @abstractmethod
    def _wait(self, call: Callable[[], Awaitable[_T]]) -> _T:
        """Make the call on the inner object's event loop."""


def blocking(
    method: Callable[Concatenate[_Inner, _P], Awaitable[_T]],
) -> Callable[Concatenate[Facade[_Inner], _P], _T]:
    @wraps(method)
    def call(self: Facade[_Inner], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return self._wait(lambda: method(self._inner, *args, **kwargs))

    return call
