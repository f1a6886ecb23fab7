"""Which runs an event goes to, by the triggers. Used for stored events and for requests alike."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from msgspec import Struct, msgpack, structs

from callboard.actors.behaviours.batcher import BATCH_TOPIC, BATCHER, Batched, batched_data
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.gate import GATE, QUEUE_TOPIC, Queued, queued_data
from callboard.actors.behaviours.interpreter import fields
from callboard.actors.behaviours.messages import Deliver, Event, Failure, Lineage, ProgramRef, Quota, Start
from callboard.actors.behaviours.quotas import digest_of, is_priority, quota_for, with_priority
from callboard.actors.runtime.catalog.live_triggers import LiveTrigger, TriggerSet
from callboard.actors.runtime.run.watchdog import THREAD, Watch
from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.limits import OUT_OF_MEMORY, RUN_ID_LENGTH, VALUE_SIZE, Overrun
from callboard.spec.program.labels import with_labels
from callboard.spec.program.refs import Ref, generated_run_id
from callboard.spec.program.trace_context import joined_trace, traceparent_in
from callboard.spec.program.tree import Locals, StartLimit, Value
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, Payload
from callboard.spec.values.moments import as_datetime

TO_BE_LOOKED_UP = ProgramRef("")

TRIGGER_PAUSED = "TriggerPaused"
"""The type of the failure that a paused trigger gives for an event that it would have taken."""

_FEW_TRIGGERS = 4
_NOTHING = frozenset[str]()
_BATCH_BYTES = min(4 * 1024 * 1024, VALUE_SIZE.value // 2)
_decode_quota = msgpack.Decoder(Quota).decode

RandomBytes = Callable[[int], bytes]
AsRequest = Callable[[Event, str, bool], Event]
"""Adds the return address, given the run that is asked and whether the event is only that run's input."""


class Dispatch(Struct, gc=False):
    run: str
    content: Open | Deliver
    hold_sec: float = 0
    holds_event: bool = True


class Moment:
    """All that an expression outside any run can see, besides `event` or `input`."""

    layers: tuple[dict[str, Any], ...] = ()

    def __init__(self, now_us: int, random_bytes: RandomBytes) -> None:
        self.random_bytes = random_bytes
        self.now_us = now_us

    def now(self) -> datetime:
        return as_datetime(self.now_us)

    def uuid4(self) -> str:
        # What a trigger decides is journaled, and never worked out again.
        return str(UUID(bytes=self.random_bytes(16), version=4))

    def computed(self, name: str, local: Locals) -> Any:
        return {}

    def own(self, name: str) -> None: ...


def dispatches(
    listening: TriggerSet,
    event: Event,
    now_us: int,
    random_bytes: RandomBytes,
    as_request: AsRequest | None = None,
) -> Iterator[tuple[LiveTrigger, Event, Dispatch | Failure]]:
    """For each trigger that takes the event: the event as it names it, and the mail or the error. Lazily, because a
    request's return address depends on the mail sent before it."""
    moment, watchdog = Moment(now_us, random_bytes), THREAD.watchdog
    overruns: dict[str, Failure] = {}
    triggers = listening.candidates(event)
    for live in _sifted(triggers, event, moment, overruns) if len(triggers) > _FEW_TRIGGERS else triggers:
        named = live.named(event)
        if live.breaker.cause is not None or (overruns and live.key in overruns):
            yield live, named, overruns.get(live.key) or Failure("TriggerError", live.why_set_aside, code=503)
            continue
        token = SURROUNDINGS.set(moment)
        try:
            watchdog.watch = Watch()
            outcome: Dispatch | Failure | None = _dispatch(live, named, moment, as_request)
        except WorkflowError as error:
            outcome = _failure(live, f"{error.error_type}: {error.error_message}")
        except (Overrun, MemoryError) as overrun:
            outcome = _ran_away(live, overrun, now_us)
        finally:
            watchdog.watch = None
            SURROUNDINGS.reset(token)
        if outcome is not None:
            yield live, named, outcome


def _sifted(
    triggers: list[LiveTrigger], event: Event, moment: Moment, overruns: dict[str, Failure]
) -> list[LiveTrigger]:
    """Without those whose condition is plainly false. They share one copy of the event, and mostly one watch.

    One that runs away is entered in `overruns`, so that it need not do so again for the same event.
    """
    local, watchdog, left = {"event": event.as_mapping()}, THREAD.watchdog, []
    token, index = SURROUNDINGS.set(moment), 0
    watch = watchdog.watch = Watch()
    try:
        for index, live in enumerate(triggers):  # noqa: B007
            if watch.seconds:  # None is to be blamed for the time of those before it.
                watch = watchdog.watch = Watch()
            condition = live.trigger.condition
            if (
                condition is None
                or condition.mutated != _NOTHING
                or live.trigger.stream
                or live.breaker.cause
                or condition.evaluate(moment, local)
            ):
                left.append(live)
    except WorkflowError:
        left += triggers[index:]  # Each on its own, so that the error is laid at the right door.
    except (Overrun, MemoryError) as overrun:
        overruns[triggers[index].key] = _ran_away(triggers[index], overrun, moment.now_us)
        left += triggers[index:]
    finally:
        watchdog.watch = None
        SURROUNDINGS.reset(token)
    return left


def _ran_away(live: LiveTrigger, overrun: BaseException, now_us: int) -> Failure:
    cause = str(overrun) or OUT_OF_MEMORY
    live.breaker.note_overrun(now_us, cause)
    return _failure(live, f"{type(overrun).__name__}: {cause}")


def _failure(live: LiveTrigger, cause: str) -> Failure:
    error = WorkflowError(f"the trigger at {live.trigger.position} failed with {cause}", "TriggerError")
    return structs.replace(Failure.of(error), code=400)


def input_as_seen(given: Payload, defaults: Mapping[str, Any]) -> Any:
    """By the expressions of a workflow's header."""
    values = codec.decode(given)
    return {**defaults, **(values or {})} if defaults and isinstance(values, Mapping | None) else values


def workflow_quota(limit: StartLimit, workflow: Ref, place: str, given: Payload, moment: Moment) -> Quota:
    """Raises WorkflowError."""
    key = limit.key and limit.key.evaluate(moment, {"input": input_as_seen(given, limit.defaults)})
    owner = f"{structs.replace(workflow, version=None)}/{place}"
    return quota_for("workflow", workflow.name, owner, key, limit.running, limit.per_sec, limit.max_queued)


def stated_quota(opening: Start) -> Quota | None:
    """Of the start that brings a trigger's event to a gate, if the queue has a stated length."""
    return None if opening.input == EMPTY_MAPPING else _decode_quota(codec.decode(opening.input))


def _dispatch(
    live: LiveTrigger, event: Event, moment: Moment, as_request: AsRequest | None
) -> Dispatch | Failure | None:
    trigger, seen = live.trigger, event.as_mapping()

    def value_of(value: Value) -> Any:
        return value.evaluate(moment, {"event": seen})

    if trigger.condition is not None and not value_of(trigger.condition):
        return None
    if live.is_paused:
        return Failure(TRIGGER_PAUSED, live.why_paused, code=503)
    run_id = None if trigger.workflow_id is None else _run_id(value_of(trigger.workflow_id))
    if trigger.action == "deliver":
        assert run_id is not None
        return Dispatch(run_id, Deliver(as_request(event, run_id, False) if as_request else event), trigger.hold_sec)
    if trigger.batch is not None:
        values = {}
    elif trigger.input is not None:
        values = value_of(trigger.input)
    else:
        values = data = codec.decode_to_pass_on(event.data) if codec.may_hold_long_numbers(event.data) else seen["data"]
        if live.declared is not None:
            values = {name: data[name] for name in live.declared if name in data} if isinstance(data, Mapping) else {}
    # Also in the run's id, which must be new even if the run joins a caller's trace.
    trace_id = moment.random_bytes(16).hex()
    joined = joined_trace(traceparent_in(seen["metadata"]))
    lineage = Lineage(trace_id) if joined is None else Lineage(joined[0], (), codec.encode(joined[1]))
    labelled = lineage
    if trigger.labels is not None:
        labelled = structs.replace(lineage, labels=with_labels({}, value_of(trigger.labels)))
    if trigger.priority is not None:
        labelled = with_priority(labelled, _priority(value_of(trigger.priority)))
    start = Start(TO_BE_LOOKED_UP, codec.to_payload(values), labelled)
    if trigger.action == "start_or_deliver":
        assert run_id is not None
        start = structs.replace(start, events=(as_request(event, run_id, False) if as_request else event,))
        return Dispatch(run_id, Open(start, "unless_failed", live.ref))
    rule: Literal["new", "once", "generated"] = "new"
    if run_id is None and event.dedupe_key is not None and trigger.batch is None:
        # So that a repeat of the event finds its run there.
        run_id, rule = f"{live.ref.name[:128]}:{digest_of(live.key, event.dedupe_key)}", "once"
    elif run_id is None:
        run_id, rule = generated_run_id(live.ref.name, live.version, trace_id), "generated"
    quota = None
    if (limit := trigger.limit) is not None:
        key = None if limit.key is None else value_of(limit.key)
        quota = quota_for("trigger", live.ref.name, live.key, key, limit.running, limit.per_sec, limit.max_queued)
    if (batch := trigger.batch) is not None:
        if as_request is not None:
            raise WorkflowError("a trigger with a 'batch' takes no requests", "ValueError")
        key = None if batch.key is None else value_of(batch.key)
        bounds = batch.quiet_sec, batch.max_wait_sec, batch.max_events, _BATCH_BYTES
        return _to_batcher(live, key, Batched(event, run_id, Open(start, rule, live.ref), quota, *bounds), lineage)
    if quota is None and trigger.workflow_limit is not None:  # By way of its gate, so that the starts keep their order.
        quota = workflow_quota(trigger.workflow_limit, live.ref, "", start.input, moment)
    if as_request is not None:
        event = as_request(event, run_id if quota is None else quota.gate, True)
        start = structs.replace(start, events=(event,))
    request = Open(start, rule, live.ref)
    if quota is None:
        return Dispatch(run_id, request, holds_event=False)
    queued = queued_data(Queued(run_id, request, quota.running, quota.per_sec, quota))
    wrapped = structs.replace(event, topic=QUEUE_TOPIC, event_type=None, data=queued, metadata=EMPTY_MAPPING)
    if as_request is None:  # The run's id sees to repeats, and the gate need not remember a flood's ids.
        wrapped = structs.replace(wrapped, dedupe_key=None)
    stated = EMPTY_MAPPING if quota.max_queued is None else codec.encode(msgpack.encode(quota))
    return Dispatch(quota.gate, Open(Start(GATE, stated, lineage, (wrapped,)), "entity"), holds_event=False)


def _to_batcher(live: LiveTrigger, key: Any, batched: Batched, lineage: Lineage) -> Dispatch:
    data = batched_data(batched)
    wrapped = structs.replace(batched.event, topic=BATCH_TOPIC, event_type=None, data=data, metadata=EMPTY_MAPPING)
    batcher = f"batch:{live.ref.name[:128]}:{digest_of(live.key, codec.to_payload(key).hex())}"
    return Dispatch(batcher, Open(Start(BATCHER, EMPTY_MAPPING, lineage, (wrapped,)), "entity"), holds_event=False)


def _priority(value: Any) -> int:
    if not is_priority(value):
        raise fields.misfit("priority", "a whole number", value, "ValueError")
    return value


def _run_id(value: Any) -> str:
    run_id = fields.as_text("workflow_id", value, None)
    if not run_id:
        raise fields.misfit("workflow_id", "a run's id", value, "ValueError")
    if len(run_id) > RUN_ID_LENGTH.value:
        raise WorkflowError(RUN_ID_LENGTH.exceeded_by("workflow_id"), "ValueError")
    return run_id
