"""An exception inside an expression, as the workflow sees it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.wording import did_you_mean, message_of

_PYTHON_SPELLINGS = {"true": "True", "false": "False", "null": "None", "none": "None", "nil": "None", "datetime": "dt"}


def failure(exception: Exception, visible: Iterable[Mapping[str, Any]] = ()) -> WorkflowError:
    """`visible` holds the variables that the expression could have read."""
    if isinstance(exception, WorkflowError):
        return exception
    if isinstance(exception, MemoryError):  # It depends on the machine, so no workflow may catch it.
        raise exception
    hint = _hint(exception, visible)
    return WorkflowError(message_of(exception) + (f"; {hint}" if hint else ""), type(exception).__name__)


def _hint(exception: Exception, visible: Iterable[Mapping[str, Any]]) -> str | None:
    if isinstance(exception, NameError) and exception.name in _PYTHON_SPELLINGS:
        return f"write {_PYTHON_SPELLINGS[exception.name]}"
    if isinstance(exception, NameError) and exception.name in ("input", "inputs", "context"):
        return "each entry is a variable of its own, so write only its name"
    if isinstance(exception, NameError) and exception.name:
        return _closest(exception.name, frozenset().union(*visible))
    if isinstance(exception, AttributeError) and isinstance(exception.obj, Mapping):
        return f'to read a key, write ["{exception.name}"]'
    return None


@lru_cache(maxsize=64)  # A machine may read an unset variable, to no harm, for each of its events.
def _closest(name: str, known: frozenset[str]) -> str | None:
    return did_you_mean(name, known)
