"""OpenTelemetry spans for runs, the events that they take, and the attempts of their activities.

Spans are made from stored steps, so a replay makes none. A run's span is made when it ends, with an id that follows
from the run's own: whichever node has a part of the trace can name its parent, and no span is held open for days.
"""

import asyncio
import atexit
import os
import re
import sys
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, Decision, ParentBased, Sampler
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callboard.activities.http.inputs import NAME as HTTP_REQUEST
from callboard.actors.behaviours.effects import CancelAttempt, StartAttempt
from callboard.actors.behaviours.messages import Address, Deliver, Lineage
from callboard.actors.runtime.partition.ready import TakenStep
from callboard.client.board import Board
from callboard.spec.errors import CallboardError, WorkflowError
from callboard.spec.program.activities import ActivityContext, ActivityType, Perform
from callboard.spec.program.trace_context import parse_traceparent, traceparent_in
from callboard.spec.values import codec
from callboard.spec.values.moments import as_microseconds

_REMEMBERED = 100_000
_QUEUED_SPANS = 50_000
_LOOK_UP_SEC = 2


class _ChosenIds(RandomIdGenerator):
    def __init__(self, context: SpanContext) -> None:
        self.context = context

    def generate_trace_id(self) -> int:
        return self.context.trace_id

    def generate_span_id(self) -> int:
        return self.context.span_id


@cache
def _provider_options() -> tuple[Resource, BatchSpanProcessor]:
    """One exporter for the process, flushed when it exits."""
    exporter: SpanExporter
    if os.environ.get("OTEL_TRACES_EXPORTER") == "console":
        exporter = ConsoleSpanExporter(out=sys.stderr)
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        exporter = OTLPSpanExporter()
    processor = BatchSpanProcessor(exporter, _QUEUED_SPANS)
    atexit.register(processor.shutdown)
    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    return Resource.create({} if is_named else {SERVICE_NAME: "callboard"}), processor


def _sampler() -> Sampler:
    """The one that OTEL_TRACES_SAMPLER names. Without that, only what somebody has asked for is traced."""
    is_chosen = os.environ.get("OTEL_TRACES_SAMPLER")
    return TracerProvider(shutdown_on_exit=False).sampler if is_chosen else ParentBased(ALWAYS_OFF)


def _tracer(ids: RandomIdGenerator) -> trace.Tracer:
    resource, processor = _provider_options()
    provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=ids)
    provider.add_span_processor(processor)
    return provider.get_tracer("callboard")


def _hashed(trace_id: str) -> str:
    return blake2b(trace_id.encode(), digest_size=16).hexdigest()


def _span_context(trace_id: str, span_id: str) -> SpanContext:
    if not re.fullmatch("[0-9a-f]{32}", trace_id):  # A workflow may choose any text.
        trace_id = _hashed(trace_id)
    return SpanContext(int(trace_id, 16), int(span_id, 16), True, TraceFlags(TraceFlags.SAMPLED))


def _run_context(lineage: Lineage, incarnation: bytes) -> SpanContext:
    return _span_context(lineage.trace_id, blake2b(incarnation, digest_size=8).hexdigest())


def _under(parent: SpanContext | None) -> Any:
    return trace.set_span_in_context(NonRecordingSpan(parent or trace.INVALID_SPAN_CONTEXT))


def _remember(into: dict[Any, Any], key: object, value: object) -> None:
    into[key] = value
    if len(into) > _REMEMBERED:
        del into[next(iter(into))]


def _attempt_key(address: Address) -> tuple[str, int]:
    return f"{address.incarnation.hex()}-{address.operation}", address.attempt


class Traces:
    def __init__(self, perform: Perform) -> None:
        self._perform = perform
        self._sampler = _sampler()
        self._tracer = _tracer(RandomIdGenerator())
        self._ids = _ChosenIds(trace.INVALID_SPAN_CONTEXT)
        self._run_tracer = _tracer(self._ids)
        self._parents: dict[tuple[str, int], SpanContext] = {}
        """Of attempts that are about to be made."""
        self._enabled_inline: dict[bytes, None] = {}
        """Runs that are traced only because a child that they ran inline is."""
        self._runs: dict[bytes, asyncio.Task[SpanContext | None]] = {}
        """On a worker, by incarnation."""

    async def perform_as_worker(
        self, board: Board, declared: ActivityType, given: dict[str, Any], context: ActivityContext
    ) -> Any:
        """A worker sees no steps, so it asks once for each run how that was started."""
        incarnation = bytes.fromhex(context.key.partition("-")[0])
        if incarnation not in self._runs:
            _remember(
                self._runs, incarnation, asyncio.create_task(self._look_up(board, context.workflow_id, incarnation))
            )
        if (parent := await asyncio.shield(self._runs[incarnation])) is not None:
            self._parents[context.key, context.attempt] = parent
        return await self.perform(declared, given, context)

    async def _look_up(self, board: Board, run_id: str, incarnation: bytes) -> SpanContext | None:
        run, start = board.run(run_id), None
        with suppress(CallboardError, TimeoutError):  # The work matters more than its span.
            async with asyncio.timeout(_LOOK_UP_SEC):
                if (started_at := (await run.status()).started_at) is not None:
                    start = await (await run.log()).start(as_microseconds(started_at))
        if start is None:
            return None
        return self._if_sampled(start.lineage, incarnation, codec.decode(start.lineage.info))

    def _if_sampled(self, lineage: Lineage, incarnation: bytes, info: dict[str, Any]) -> SpanContext | None:
        """The run's span. To the sampler, a run that was asked to be traced is one whose parent is sampled."""
        own, parent = _run_context(lineage, incarnation), None
        if info.get("enable_otel_trace") or incarnation in self._enabled_inline:
            parent = own
        elif info.get("traceparent"):
            parent = SpanContext(own.trace_id, own.span_id, is_remote=True)
        # A ratio needs ids whose bits are all random. A caller's is kept, so that its services decide alike.
        lot = own.trace_id if info.get("traceparent") else int(_hashed(lineage.trace_id), 16)
        return own if self._is_sampled(lot, parent) else None

    def _is_sampled(self, trace_id: int, parent: SpanContext | None) -> bool:
        return self._sampler.should_sample(_under(parent), trace_id, "").decision is Decision.RECORD_AND_SAMPLE

    async def perform(self, declared: ActivityType, given: dict[str, Any], context: ActivityContext) -> Any:
        parent = self._parents.pop((context.key, context.attempt), None)
        if parent is None:
            return await self._perform(declared, given, context)
        attributes: dict[str, Any] = {"callboard.run_id": context.workflow_id, "callboard.attempt": context.attempt}
        # An error's message may hold a secret, which is masked only further out.
        with self._tracer.start_as_current_span(
            f"activity {declared.name}",
            _under(parent),
            attributes=attributes | {"callboard.activity": declared.name},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                return await self._perform(declared, _with_traceparent(declared, given), context)
            except BaseException as error:
                span.set_attribute("error.type", error_type := WorkflowError.of(error).error_type)
                span.set_status(StatusCode.ERROR, error_type)
                raise

    def on_step(self, taken: TakenStep) -> None:
        step, run = taken.step, taken.step.identity
        if step.entry is None or run is None or run.lineage is None:
            return
        if any(name == "trace_enabled" for name, _ in step.news):
            _remember(self._enabled_inline, run.incarnation, None)
        info = codec.decode(run.lineage.info)
        own = self._if_sampled(run.lineage, run.incarnation, info)
        if (parent := self._event_span(taken, own) or own) is None:
            return
        for effect in step.effects:
            if isinstance(effect, StartAttempt):
                _remember(self._parents, _attempt_key(effect.address), parent)
            elif isinstance(effect, CancelAttempt):
                self._parents.pop(_attempt_key(effect.address), None)
        if own is not None and step.entry.marks and (last := step.entry.marks[-1])[0] == "ended":
            self._enabled_inline.pop(run.incarnation, None)
            self._run_span(
                taken, own, _parent_of(run.parent, run.lineage, info), step.entry.time_us, state=last[1], reason=last[3]
            )

    def _event_span(self, taken: TakenStep, run: SpanContext | None) -> SpanContext | None:
        """In the sender's trace, with a link to the run's."""
        step = taken.step
        if not isinstance(step.message, Deliver):
            return None
        event = step.message.event
        if (sender := parse_traceparent(traceparent_in(codec.decode(event.metadata)))) is None or not sender[2]:
            return None
        parent = _span_context(*sender[:2])
        if not self._is_sampled(parent.trace_id, parent):
            return None
        span = self._tracer.start_span(
            f"event {event.event_type or event.topic}",
            _under(parent),
            SpanKind.CONSUMER,
            {"callboard.run_id": taken.run_id, "callboard.topic": event.topic, "callboard.event_id": event.event_id},
            [] if run is None else [Link(run)],
            start_time=min(event.sent_at_us, step.time_us) * 1000,
        )
        span.end(step.time_us * 1000)
        return span.get_span_context()

    def _run_span(
        self,
        taken: TakenStep,
        own: SpanContext,
        parent: SpanContext | None,
        end_us: int,
        *,
        state: str,
        reason: str | None,
    ) -> None:
        if (about := taken.about) is None:
            return
        self._ids.context = own
        attributes = {"run_id": taken.run_id, "workflow": about.workflow, "version": about.version, "state": state}
        span = self._run_tracer.start_span(
            f"workflow {about.workflow}",
            _under(parent),
            attributes={f"callboard.{name}": value for name, value in attributes.items() if value is not None},
            start_time=about.started_at_us * 1000,
        )
        if state != "completed":
            span.set_status(StatusCode.ERROR, reason)
        span.end(end_us * 1000)


def _parent_of(parent: Address | None, lineage: Lineage, info: dict[str, Any]) -> SpanContext | None:
    if parent is not None:
        return _run_context(lineage, parent.incarnation)
    caller = parse_traceparent(info.get("traceparent"))
    return caller and _span_context(*caller[:2])


def _with_traceparent(declared: ActivityType, given: dict[str, Any]) -> dict[str, Any]:
    headers = given.get("headers") or {}
    if declared.name not in (HTTP_REQUEST, "nats.publish", "nats.request") or not isinstance(headers, dict):
        return given
    if not any(str(name).lower() == "traceparent" for name in headers):
        TraceContextTextMapPropagator().inject(headers := dict(headers))
    return given | {"headers": headers}
