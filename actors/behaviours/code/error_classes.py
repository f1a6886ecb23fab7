"""Lets workflow code catch an activity's failure by the class that the activity raised.

A failure crosses as a name and a message. The name is looked up only where the code's own imports lead, and not among
all the classes that happen to be loaded, so that every node finds the same one.
"""

import builtins
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

from callboard.spec.errors import ActivityError, WorkflowError

_MEAN_SOMETHING_ELSE = (TimeoutError, StopIteration, StopAsyncIteration, BaseExceptionGroup)
"""`except TimeoutError` is for the timeout of `ctx.wait`, and Python treats the others specially."""


def activity_error(error: WorkflowError, activity: Callable[..., Any], home: Mapping[str, Any]) -> WorkflowError:
    """An ActivityError that is also of the class with its type's name. `home` has the globals of the workflow."""
    plain = error.typed(ActivityError)
    scopes = (getattr(inspect.unwrap(activity), "__globals__", {}), home)
    found = next((cls for cls in _named(error.error_type, scopes) if _is_an_error(cls)), None)
    if found is None or (both := _also(found)) is None:
        return plain
    try:
        caught = both.__new__(both)  # Not `__init__`, whose arguments did not cross.
    except TypeError:
        return plain
    caught.args = plain.args
    vars(caught).update(vars(plain))
    return caught


def _named(name: str, scopes: tuple[Mapping[str, Any], ...]) -> Iterator[object]:
    for scope in scopes:
        yield scope.get(name)
    yield vars(builtins).get(name)
    for scope in scopes:
        yield from (vars(value).get(name) for value in list(scope.values()) if type(value) is ModuleType)


def _is_an_error(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Exception) and not issubclass(value, _MEAN_SOMETHING_ELSE)


@lru_cache(maxsize=1024)
def _also(cls: type[Exception]) -> type[WorkflowError] | None:
    plain_ways = {"__str__": Exception.__str__, "__repr__": Exception.__repr__, "__module__": cls.__module__}
    try:
        return type(cls.__name__, (ActivityError, cls), plain_ways)
    except TypeError:  # It is one of ActivityError's own bases, or allows no subclass.
        return None
