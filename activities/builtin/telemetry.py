"""`builtin.event.*`: debug events and metrics. They go to whoever listens on NATS, and are not stored."""

import json
import logging
import re
from typing import Any, Literal

from msgspec import Struct, structs

from callboard.activities.common.declaring import ONCE_WITHOUT_TIMEOUT, bad_input, declare
from callboard.activities.secrets.access import occasion_of
from callboard.spec.program.activities import DEBUG_EVENT, METRIC_EVENT, ActivityContext
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form
from callboard.spec.values.moments import as_datetime

_LONGEST_NAME = 200

_log = logging.getLogger("callboard")


class DebugEvent(Struct, frozen=True, kw_only=True):
    """Publishes a debug event, if the run is in debug mode and there is a server."""

    event_type: Literal[
        "workflow_start",
        "workflow_end",
        "workflow_error",
        "step_start",
        "step_end",
        "step_error",
        "data_log",
        "activity_progress",
    ]
    workflow_id: str
    event_data: Any


class Metric(Struct, frozen=True, kw_only=True):
    """Publishes a measurement, named by `event_type`, if there is a server."""

    event_type: str
    event_value: Any = None
    properties: dict[Any, Any] | None = None
    span_id: str | None = None
    timestamp: Any = None
    trace_id: str | None = None
    wfspec_name: str | None = None
    wfspec_version: str | None = None
    activity_type: str | None = None
    user_id: str | None = None
    debug_mode: bool | None = None
    tier: str | None = None


def _facts(context: ActivityContext) -> dict[str, Any]:
    occasion = occasion_of(context)
    info = codec.decode(occasion.sys_info or codec.EMPTY_MAPPING)
    return {
        "workflow_id": context.workflow_id,
        "timestamp": as_datetime(occasion.began_at_us),
        "trace_id": info.get("trace_id", occasion.family),
        "user_id": "default",
        "debug_mode": bool(info.get("debug_mode")),
        **{name: info.get(name) for name in ("wfspec_name", "wfspec_version", "tier")},
    }


async def _publish(activity_type: str, kind: str, event: dict[str, Any], context: ActivityContext) -> None:
    if context.nats is None:
        return
    words = (re.sub(r"[^\w-]", "_", word) or "_" for word in event["event_type"][:_LONGEST_NAME].split("."))
    subject = ".".join((context.nats.prefix, kind, *words))
    try:
        await context.nats.publish(subject, json.dumps(json_form(event)).encode(), {})
    except ValueError as error:
        raise bad_input(activity_type, str(error)) from None
    except (ConnectionError, PermissionError) as error:  # A run is worth more than a report on it.
        _log.warning("nothing was published on %s: %s", subject, error)


async def _emit_debug_event(event: DebugEvent, context: ActivityContext) -> None:
    if (facts := _facts(context))["debug_mode"]:
        await _publish(DEBUG_EVENT, "debug", facts | structs.asdict(event), context)


async def _emit_metric(metric: Metric, context: ActivityContext) -> None:
    fields = structs.asdict(metric)
    stated = {name: value for name, value in fields.items() if value is not None}
    await _publish(
        METRIC_EVENT, "metrics", fields | {"activity_type": METRIC_EVENT} | _facts(context) | stated, context
    )


ACTIVITIES = (
    declare(DEBUG_EVENT, DebugEvent, lambda _: ONCE_WITHOUT_TIMEOUT, _emit_debug_event),
    declare(METRIC_EVENT, Metric, lambda _: ONCE_WITHOUT_TIMEOUT, _emit_metric),
)
