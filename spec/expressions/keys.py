"""The key of an activity's own limit. It is declared as text, so that a worker can offer it to the nodes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from callboard.spec.expressions.compiler import compile_value
from callboard.spec.expressions.indexes import NO_VARIABLES
from callboard.spec.program.tree import Value


@lru_cache(maxsize=1024)
def compile_key(text: str) -> Value:
    """Raises ValueError."""

    def refuse(_: object, message: str, hint: str | None) -> None:
        raise ValueError(f"the key {text!r} is wrong: {message}" + (f"; {hint}" if hint else ""))

    return compile_value(text, refuse)


def key_for(text: str | None, given: Mapping[str, Any]) -> Any:
    """Raises WorkflowError."""
    return None if text is None else compile_key(text).evaluate(NO_VARIABLES, {"input": given})
