"""The tasks that reach outside their workflow: activities, children, functions, events and requests."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from callboard.spec.expressions import constant
from callboard.spec.program import tree
from callboard.spec.program.document import ActivityUse
from callboard.spec.program.tree import PolicyOverrides, Value
from callboard.spec.wfspec import field_types, header_models, models
from callboard.spec.wfspec.flow_control import compile_call_limits
from callboard.spec.wfspec.reader import Common, Reader, constant_of
from callboard.spec.wfspec.shape import fields_of, type_of
from callboard.spec.wfspec.writes import compile_input


class Needs(Struct):
    """What a document needs of the world around it."""

    activity_uses: list[ActivityUse] = []
    constant_refs: list[Any] = []


def _is(value: Value | None, expected: Any) -> bool:
    return value is not None and value.is_constant and constant_of(value) == expected


class CallCompiler:
    """One for each workflow."""

    def __init__(
        self,
        reader: Reader,
        header: header_models.Header,
        functions: Collection[str],
        needs: Needs,
        compile_contents: Callable[[list[models.Document]], None],
    ) -> None:
        self.reader = reader
        self.functions = functions
        self.needs = needs
        self.compile_contents = compile_contents
        self.default_policy = self.policy(header.metadata.default_activity_retry_policy if header.metadata else None)

    def policy(self, written: field_types.RetryPolicy | None) -> PolicyOverrides:
        if written is None:
            return {}
        literal = "non_retryable_error_types"
        policy = self.reader.values(
            written, *(key for key in fields_of(type_of(field_types.RetryPolicy)) if key != literal)
        )
        if written.non_retryable_error_types is not None:
            policy[literal] = self.reader.literal(written.non_retryable_error_types, (*written.at, literal))
        return policy

    def activity(self, call: models.Activity, common: Common) -> tree.Activity:
        source, options = self.reader.source, call.options
        arguments, named = compile_input(self.reader, call)
        own_policy = self.policy(options.retry_policy if options else None)
        topic = self.reader.optional(options, "async_event_topic")
        self.reader.optional(options, "execute_locally")  # It has no effect, but a mistake in it is reported.
        header_attempts = None if "max_attempts" in own_policy else self.default_policy.get("max_attempts")
        fields = named or {}
        written: Any = call.input
        positions = {name: source.position(field.path, of_key=True) for name, field in fields.items()}
        use = ActivityUse(
            activity_type=call.type,
            position=source.position((*call.at, "type")),
            fields=None if named is None else positions,
            constants={name: constant_of(field.value) for name, field in fields.items() if field.value.is_constant},
            computed={name: written[field.path[-1]] for name, field in fields.items() if not field.value.is_constant},
            attempts_from_header=header_attempts is not None and not _is(header_attempts, 1),
        )
        computed_type = self.reader.value(call, "type") if "{{" in (call.type or "") else None
        if computed_type is None:
            self.needs.activity_uses.append(use)
        return tree.Activity(
            **common,
            activity_type=call.type,
            computed_type=computed_type,
            arguments=arguments,
            policy=self.default_policy | own_policy,
            async_topic=(topic or constant("default")) if options and options.async_mode else None,
            async_if=self.reader.optional(options, "async_mode"),
            cache=self.cache_options(options),
            limits=compile_call_limits(self.reader, call),
        )

    def cache_options(self, options: models.ActivityOptions | None) -> dict[str, Value]:
        written = self.reader.values(options, "enable_cache")
        if options and options.cache_policy is not None:
            written["cache_policy"] = constant(True)
            written |= self.reader.values(options.cache_policy, "expire_in_seconds", "disable")
        return written

    def workflow(self, call: models.Workflow, common: Common) -> tree.Task:
        arguments, _ = compile_input(self.reader, call)
        source = self.source(call)
        policy = self.policy(call.options.retry_policy if call.options else None)
        info = self.reader.values(call.options, "debug_mode", "debug_info", "enable_otel_trace")
        entity_arguments = self.reader.optional(call.options, "entity_workflow_args")
        if call.function is None:
            return tree.Child(
                **common,
                source=source,
                mode=call.mode,
                arguments=arguments,
                policy=policy,
                info=info,
                entity_arguments=entity_arguments,
            )
        if call.function not in self.functions:
            hint = self.reader.source.suggestion(call.function, self.functions) or "declare it under 'functions'"
            self.reader.report((*call.at, "function"), f"unknown function {call.function!r}", hint)
        if call.mode != "inline":
            message = f"a function always runs inline, so its 'mode' cannot be {call.mode!r}"
            self.reader.report((*call.at, "mode"), message, "leave 'mode' out, or make it a workflow in 'contents'")
        return tree.CallFunction(**common, function=call.function, arguments=arguments)

    def source(self, call: models.ChildSource) -> tree.Source:
        ref, texts = self.reader.optional(call, "ref"), self.reader.optional(call, "contents_yaml")
        if call.contents:
            self.compile_contents(call.contents)
            return tree.Embedded(self.reader.place(call.contents[0].at))
        if ref and ref.is_constant:
            self.needs.constant_refs.append(constant_of(ref))
        return tree.ByText(texts) if texts else tree.ByRef(ref or constant(None))

    def message(self, written: models.Message) -> tree.Message:
        return tree.Message(**self.reader.values(written, "topic", "event_type", "data", "metadata"))

    def emit(self, emit: models.EmitEvent, common: Common) -> tree.Emit:
        if emit.has("reply_to"):
            for key in filter(emit.has, ("topic", "target_workflow_id", "entity_workflow")):
                hint = "a reply goes where its request asked for it"
                self.reader.report((*emit.at, key), f"{key!r} cannot be used with 'reply_to'", hint, of_key=True)
        elif emit.entity_workflow and not emit.has("target_workflow_id"):
            message = "'entity_workflow' needs a 'target_workflow_id', which is the entity's id"
            self.reader.report((*emit.at, "target_workflow_id"), message, of_key=True)
        return tree.Emit(
            **common,
            message=self.message(emit),
            target=self.reader.optional(emit, "target_workflow_id"),
            suppress_error=self.reader.optional(emit, "suppress_error"),
            entity=self.entity(emit.entity_workflow) if emit.entity_workflow else None,
            reply_to=self.reader.optional(emit, "reply_to"),
        )

    def entity(self, entity: models.EntityWorkflow) -> tree.Entity:
        arguments, _ = compile_input(self.reader, entity)
        return tree.Entity(source=self.source(entity), detached=entity.mode == "detached", arguments=arguments)

    def request(self, request: models.Request, common: Common) -> tree.Request:
        if not request.has("timeout_sec"):
            self.reader.warn(request.at, "this request waits for ever if no reply comes", "give it a 'timeout_sec'")
        return tree.Request(
            **common,
            message=self.message(request),
            target=self.reader.value(request, "target_workflow_id"),
            reply_topic=self.reader.optional(request, "reply_topic"),
            timeout_sec=self.reader.optional(request, "timeout_sec"),
        )
