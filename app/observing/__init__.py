"""Logs and traces. Unless they are asked for, nothing is added to a node."""

import logging
import os
from functools import partial
from typing import TYPE_CHECKING

from callboard.observing.logs import RUN_LOG, log_step

if TYPE_CHECKING:
    from callboard.actors.runtime.execution.executor import Executor
    from callboard.actors.runtime.node.node import Node
    from callboard.client.board import Board
    from callboard.observing.traces import Traces

_log = logging.getLogger("callboard")


def observe(node: "Node") -> None:
    if RUN_LOG.isEnabledFor(logging.INFO):
        node.step_listeners.append(log_step)
    if (traces := _traces_around(node.executor)) is not None:
        node.step_listeners.append(traces.on_step)
        node.executor.perform = traces.perform


def observe_worker(executor: "Executor", board: "Board") -> None:
    if (traces := _traces_around(executor)) is not None:
        executor.perform = partial(traces.perform_as_worker, board)


def _traces_around(executor: "Executor") -> "Traces | None":
    if not _exports_traces():
        return None
    try:
        from callboard.observing.traces import Traces
    except ImportError:
        _log.warning(
            "no traces are sent, as they need OpenTelemetry; "
            "install it with `pip install '.[otel]'` in a clone of Callboard"
        )
        return None
    return Traces(executor.perform)


def _exports_traces() -> bool:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER")
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    return bool(
        exporter or any(map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")))
    )
