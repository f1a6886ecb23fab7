"""An exception inside an expression, as the workflow sees it."""

from collections.abc import Mapping

from callboard.spec.errors import WorkflowError
from callboard.spec.wording import message_of

_PYTHON_SPELLINGS = {"true": "True", "false": "False", "null": "None", "none": "None", "nil": "None", "datetime": "dt"}


def failure(exception: Exception) -> WorkflowError:
    if isinstance(exception, WorkflowError):
        return exception
    if isinstance(exception, MemoryError):  # It depends on the machine, so no workflow may catch it.
        raise exception
    hint = _hint(exception)
    return WorkflowError(message_of(exception) + (f"; {hint}" if hint else ""), type(exception).__name__)


def _hint(exception: Exception) -> str | None:
    if isinstance(exception, NameError) and exception.name in _PYTHON_SPELLINGS:
        return f"write {_PYTHON_SPELLINGS[exception.name]}"
    if isinstance(exception, AttributeError) and isinstance(exception.obj, Mapping):
        return f'to read a key, write ["{exception.name}"]'
    return None
