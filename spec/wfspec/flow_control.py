"""The limits of a workflow, a trigger or a call, and a trigger's `batch`."""

from typing import Any

from callboard.spec.program.activities import ASK, DELAY, LABEL, NOW
from callboard.spec.program.flow_control import (
    DEFAULT_BATCH_EVENTS,
    LIMIT_KINDS,
    Batching,
    LimitKind,
    call_limit,
    limit_and_key,
)
from callboard.spec.program.tree import StartLimit, Value
from callboard.spec.wfspec import header_models, models
from callboard.spec.wfspec.reader import Reader, constant_of


def compile_limit(reader: Reader, written: header_models.StartLimit, defaults: dict[str, Any]) -> StartLimit:
    return StartLimit(
        key=reader.optional(written, "key"),
        running=written.running,
        per_sec=written.per_sec,
        max_queued=written.max_queued,
        defaults=defaults,
    )


def compile_own_limit(
    reader: Reader, metadata: header_models.Metadata | None, defaults: dict[str, Any]
) -> StartLimit | None:
    """What looks nothing like a limit gets only a warning, since a document may have its own use for the key."""
    if metadata is None or metadata.limit is None:
        return None
    path = (*metadata.at, "limit")
    if not isinstance(metadata.limit, dict) or metadata.limit.keys().isdisjoint(("key", "running", "per_sec")):
        reader.warn(path, "'limit' has neither 'running' nor 'per_sec', so it limits nothing", "write {running: 1}")
        return None
    return compile_limit(reader, reader.shapes.read(header_models.StartLimit, metadata.limit, path), defaults)


def compile_batch(reader: Reader, written: header_models.Batching) -> Batching:
    return Batching(
        key=reader.optional(written, "key"),
        quiet_sec=written.quiet_sec,
        max_wait_sec=written.max_wait_sec,
        max_events=written.max_events or DEFAULT_BATCH_EVENTS,
    )


def compile_call_limits(reader: Reader, call: models.Activity) -> tuple[tuple[LimitKind, Value, Value | None], ...]:
    limits, options = [], call.options
    for kind in LIMIT_KINDS:
        if options is None or not options.has(kind):
            continue
        path, written = (*options.at, kind), options.raw[kind]
        if call.type in (ASK, DELAY, LABEL, NOW):
            reader.report(path, f"{call.type} can have no {kind}, because the run carries it out itself")
        try:
            limit, key = limit_and_key(written)
            value = reader.compiled(limit, (*path, "limit") if limit is not written else path)
            if value.is_constant and constant_of(value) is not None:
                call_limit(kind, constant_of(value))
        except ValueError as error:
            reader.report(path, str(error))
        else:
            limits.append((kind, value, None if key is None else reader.compiled(key, (*path, "key"))))
    return tuple(limits)
