"""What `header.metadata` says about a workflow as a service: its triggers, and its function for a cancellation."""

from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime, time
from typing import Literal

from callboard.spec.expressions import compile_value, fixed_opening
from callboard.spec.program.subjects import is_pattern, is_stream_name, is_subject, split_named_parts
from callboard.spec.program.tree import Arguments, CallFunction, StartLimit
from callboard.spec.program.triggers import DEFAULT_HOLD_SEC, HOOK_TOPIC_PREFIX, Hook, Trigger
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import header_models
from callboard.spec.wfspec.brokers import check_shared_topics, compile_broker
from callboard.spec.wfspec.flow_control import compile_batch, compile_limit
from callboard.spec.wfspec.labels import compile_trigger_labels
from callboard.spec.wfspec.reader import Reader


def compile_on_cancel(
    reader: Reader, metadata: header_models.Metadata, functions: Collection[str]
) -> CallFunction | None:
    if metadata.on_cancel is None:
        return None
    path = (*metadata.at, "on_cancel")
    if metadata.on_cancel not in functions:
        hint = reader.source.suggestion(metadata.on_cancel, functions) if functions else "declare it under 'functions'"
        reader.report(path, f"unknown function {metadata.on_cancel!r}", hint)
    return CallFunction(
        place=reader.place(path),
        position=reader.source.position(path),
        kind="on_cancel",
        function=metadata.on_cancel,
        arguments=Arguments(compile_value("{{ __context__ }}", reader.reporter(path))),
        result_is_read=False,
        raw_is_read=False,
    )


def _compile_trigger(reader: Reader, written: header_models.EventTrigger, workflow_limit: StartLimit | None) -> Trigger:
    _check_source(reader, written)
    _check_action(reader, written)
    renamed, limit = written.as_, written.limit
    on_stream, hook = _is_on_stream(written), _hook(reader, written.webhook)
    broker = compile_broker(reader, written)
    topic = written.topic if hook is None else hook.topic
    subject, params = split_named_parts(written.subject or ">")
    return Trigger(
        position=reader.source.position(written.at),
        stream=written.stream if broker is None else broker.name,
        broker=broker,
        subject=subject,
        params=params,
        webhook=hook,
        labels=compile_trigger_labels(reader, written),
        start_from=_start_from(reader, written),
        topic=((renamed.topic if renamed else None) if on_stream else topic) or "default",
        event_type=(renamed.event_type if renamed else None) if on_stream else written.event_type,
        condition=reader.match_expression(written),
        action=written.action,
        workflow_id=reader.optional(written, "workflow_id"),
        id_prefix=fixed_opening(written.raw.get("workflow_id")),
        input=reader.optional(written, "input"),
        hold_sec=DEFAULT_HOLD_SEC if written.hold_sec is None else written.hold_sec,
        limit=compile_limit(reader, limit, {}) if limit else None,
        workflow_limit=workflow_limit,
        batch=compile_batch(reader, written.batch) if written.batch else None,
        priority=reader.optional(written, "priority"),
    )


def compile_triggers(
    reader: Reader, written: Sequence[header_models.EventTrigger], workflow_limit: StartLimit | None
) -> tuple[Trigger, ...]:
    triggers = tuple(_compile_trigger(reader, trigger, workflow_limit) for trigger in written)
    first: dict[str, Hook] = {}
    for trigger, source in zip(triggers, written, strict=True):
        # A delivery is checked once for a workflow, so one trigger must not let in what another would refuse.
        if (hook := trigger.webhook) is not None and first.setdefault(hook.name, hook) != hook:
            message = f"an earlier trigger has other settings for the webhook {hook.name!r}"
            reader.report((*source.at, "webhook"), message, "make them the same, or give this one another name")
    check_shared_topics(reader, triggers, written)
    return triggers


def _hook(reader: Reader, written: header_models.Webhook | None) -> Hook | None:
    if written is None:
        return None
    for key in ("header", "id_header"):
        if written.has(key) and written.verify != "hmac":
            reader.report((*written.at, key), f"{key!r} applies only to 'verify: hmac'", of_key=True)
    return Hook(
        name=written.name,
        verify=written.verify,
        secret_key=written.secret_key,
        header=written.header or "X-Signature",
        id_header=written.id_header or "Idempotency-Key",
    )


def _refuse_unless(
    reader: Reader, written: header_models.EventTrigger, allowed: bool, keys: tuple[str, ...], why: str
) -> None:
    for key in keys if not allowed else ():
        if written.has(key):
            reader.report((*written.at, key), f"{key!r} {why}", of_key=True)


def _is_on_stream(written: header_models.EventTrigger) -> bool:
    return written.stream is not None or written.kafka is not None or written.rabbit is not None


def _check_source(reader: Reader, written: header_models.EventTrigger) -> None:
    on_stream, on_nats = _is_on_stream(written), written.stream is not None
    _refuse_unless(reader, written, on_nats, ("subject",), "needs a 'stream'")
    _refuse_unless(
        reader, written, on_nats or written.kafka is not None, ("start_from",), "needs a 'stream' or 'kafka'"
    )
    _refuse_unless(reader, written, on_stream, ("as",), "needs a 'stream', 'kafka' or 'rabbit'")
    selector = "subject" if on_nats else "match_expression"
    why = f"does not select from a stream; select with {selector!r}, or name the events with 'as'"
    _refuse_unless(reader, written, not on_stream, ("event_type",), why)
    if written.stream is not None and not is_stream_name(written.stream):
        reader.report((*written.at, "stream"), f"{written.stream!r} cannot be the name of a stream")
    if written.subject is not None and not is_pattern(written.subject):
        hint = "write words with dots between them; * stands for one word, and a last > for the rest"
        reader.report((*written.at, "subject"), f"{written.subject!r} is not a NATS subject", hint)
    elif written.subject is not None and "{{" not in written.subject:
        _check_named_parts(reader, (*written.at, "subject"), written.subject)
    for key in ("topic", "event_type", "stream", "subject"):
        if "{{" in str(written.raw.get(key)):
            reader.report((*written.at, key), f"a trigger's {key!r} is literal", "filter with 'match_expression'")
        elif key in ("topic", "event_type") and isinstance(name := written.raw.get(key), str):
            _check_name(reader, (*written.at, key), name, may_have_dots=key == "event_type")


def _check_named_parts(reader: Reader, path: Path, subject: str) -> None:
    pattern, params = split_named_parts(subject)
    names = [name for name, _ in params]
    if twice := [name for name in names if names.count(name) > 1]:
        reader.report(path, f"two parts of the subject are named {twice[0]!r}")
    if odd := [token for token in pattern.split(".") if "{" in token]:
        reader.warn(path, f"{odd[0]!r} matches only itself", "a named part is a whole word, such as {site}")


def _check_name(reader: Reader, path: Path, name: str, *, may_have_dots: bool) -> None:
    if not name:
        reader.report(path, f"a trigger's {path[-1]!r} cannot be empty")
    elif path[-1] == "topic" and name.startswith(HOOK_TOPIC_PREFIX):
        reader.report(path, f"topics that begin with {HOOK_TOPIC_PREFIX!r} belong to webhooks", "use 'webhook'")
    elif not is_subject(name) or ("." in name and not may_have_dots):
        hint = "a topic is one word, and neither it nor a type has wildcards; leave 'event_type' out to take any"
        reader.warn(path, f"no NATS subject can carry {name!r}, so only `emit` reaches this trigger", hint)


def _check_action(reader: Reader, written: header_models.EventTrigger) -> None:
    action = written.action
    if action != "start" and not written.has("workflow_id"):
        reader.report(written.at, f"a trigger with the action {action!r} needs a 'workflow_id'")
    _refuse_unless(reader, written, action == "start", ("limit", "batch"), "applies only to the action 'start'")
    why = "does not go with 'batch', whose runs get ids of their own and the input {events: [...]}"
    _refuse_unless(reader, written, written.batch is None, ("input", "workflow_id"), why)
    if isinstance(written.priority, str) and "{{" not in written.priority:
        reader.report((*written.at, "priority"), f"a priority must be a whole number, not {written.priority!r}")
    _refuse_unless(reader, written, action == "deliver", ("hold_sec",), "applies only to the action 'deliver'")
    _refuse_unless(
        reader,
        written,
        action != "deliver",
        ("input", "labels", "priority"),
        "has no use: the action 'deliver' starts nothing",
    )


def _start_from(reader: Reader, written: header_models.EventTrigger) -> Literal["new", "all"] | int | datetime:
    start = written.start_from
    if start is None or start == "new":
        return "new"
    if start == "all":
        return "all"
    if type(start) is int and 0 < start < 2**63:
        return start
    try:
        moment = datetime.fromisoformat(start) if isinstance(start, str) else start
    except ValueError:
        moment = None
    if isinstance(moment, datetime):
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if isinstance(moment, date):
        return datetime.combine(moment, time(), UTC)
    hint = "write new, all, a sequence number, or a time such as 2031-05-06T08:00:00Z"
    reader.report((*written.at, "start_from"), f"cannot start from {start!r}", hint)
    return "new"
