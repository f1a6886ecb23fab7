"""Queries: values that a run's code shows to whoever asks. Asking is no step, so nothing is recorded."""

import asyncio
from collections.abc import Callable
from typing import Any

from callboard.actors.behaviours.messages import Failure, QueryAnswer
from callboard.spec.errors import WorkflowError
from callboard.spec.program.code import NO_LOOP
from callboard.spec.values import codec
from callboard.spec.values.python_values import outward


def answer_of(name: str, view: Callable[[], Any]) -> QueryAnswer:
    """A view that fails harms only the query."""
    real_loop = asyncio._get_running_loop()
    asyncio._set_running_loop(NO_LOOP)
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
    finally:
        asyncio._set_running_loop(real_loop)
