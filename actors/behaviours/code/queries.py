"""Queries: values that a run's code shows to whoever asks. Asking is no step, so nothing is recorded."""

from collections.abc import Callable
from typing import Any

from callboard.actors.behaviours.code.coroutines import without_event_loop
from callboard.actors.behaviours.messages import Failure, QueryAnswer
from callboard.spec.errors import WorkflowError
from callboard.spec.values import codec
from callboard.spec.values.python_values import outward


@without_event_loop()
def answer_of(name: str, view: Callable[[], Any]) -> QueryAnswer:
    """A view that fails harms only the query."""
    try:
        value = view()
        try:
            return codec.to_payload(outward(value))
        except ValueError as error:
            return Failure("ValidationError", f"the answer to the query {name!r} {error}")
    except GeneratorExit:  # What `ctx` raises outside a step.
        return Failure("NotDurableError", f"the query {name!r} uses ctx to act, and a query may only read")
    except (Exception, SystemExit) as error:
        return Failure.of(WorkflowError.of(error))
