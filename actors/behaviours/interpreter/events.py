"""Tasks that send to other runs or wait for them: `emit_event`, `request`, `wait_for`, and children left to run."""

from collections.abc import Iterable
from typing import Any

from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.interpreter import children, fields
from callboard.actors.behaviours.interpreter.frame import WAIT, Frame, Step, Unwinding
from callboard.actors.behaviours.interpreter.scope import Scope
from callboard.actors.behaviours.interpreter.stored import PostState, WaitState
from callboard.actors.behaviours.mailbox import Letter, Verdict
from callboard.actors.behaviours.messages import DEFAULT_TOPIC, REPLY_TOPIC, Event, Failure, printable
from callboard.actors.behaviours.post import checked_reply_address
from callboard.actors.behaviours.timers import Timer
from callboard.spec.errors import WorkflowError
from callboard.spec.expressions.indexes import Selection, selection_of
from callboard.spec.program.tree import Child, Emit, Entity, Message, Request, WaitFor
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload

_UNSTARTABLE = ("WorkflowSpecError", "RecursionError")


def leave_unconsumed(core: Core, event: Event, reason: str, code: int) -> None:
    """Show in the history that it was dropped, and tell whoever waits for a reply to it."""
    core.effects.append(Note("unconsumed", printable(reason), event))
    core.requests.refuse(event, Failure("ServiceError", printable(reason), code=code))


def _content(message: Message, scope: Scope) -> tuple[str | None, Payload, Any]:
    return (
        fields.text("event_type", message.event_type, scope, None),
        codec.to_payload(fields.value_of(message.data, scope)),
        fields.value_of(message.metadata, scope),
    )


def _correlated_content(message: Message, scope: Scope) -> tuple[str | None, Payload, dict[Any, Any]]:
    """The metadata of a request or a reply gains keys, so it has to be a mapping."""
    event_type, data, metadata = _content(message, scope)
    return event_type, data, {} if metadata is None else fields.mapping("metadata", metadata)


class PostFrame(Frame[Emit | Request | Child, PostState]):
    __slots__ = ()

    def start(self) -> Step:
        task = self.task
        if isinstance(task, Emit):
            try:
                return self._emit(task)
            except WorkflowError as error:
                return self.recover(error)
        if isinstance(task, Request):
            self._request(task)
        else:
            self._start_child(task)
        return WAIT

    def rejoin(self) -> None:
        if not self.fiber.is_ready:
            self.run.post.expect(self.state.operation, self._answered)
        self.run.core.timers.set(self.state.timer, self._timed_out)

    def resume(self, value: Any) -> Step:
        return self.state.target if isinstance(self.task, Child) else value

    def recover(self, unwinding: Unwinding) -> Step:
        if self.state.unstartable is not None:
            raise self.state.unstartable.error()
        if self.state.suppress_error and getattr(unwinding, "error_type", None) == "EventDeliveryError":
            self.run.core.warn(f"{self.task.label}: {unwinding}")
            return None
        raise unwinding

    def release(self) -> None:
        if self.state.operation:
            self.run.post.abandon(self.state.operation)
            self.run.core.timers.cancel(self.state.timer)
            self.state.timer = None

    def begins_again(self, *, has_failed: bool) -> bool:
        return has_failed or (isinstance(self.task, Request) and not self.fiber.is_ready)

    def revive(self) -> None:
        if self.run.calls.late.pop(self.state.operation, codec.NULL) is None:  # Its mail was refused.
            self.fiber.frames.pop().release()
            self.wake(self.task)
        elif not self.fiber.is_ready:
            self._answered(None)  # The mail has left, and its receipt went to a run that had ended.

    def waits_for(self) -> str:
        what = "a reply" if isinstance(self.task, Request) else "a receipt"
        return f"{what} from {self.state.target!r}"

    def timers(self) -> Iterable[Timer | None]:
        return (self.state.timer,)

    def _emit(self, task: Emit) -> Step:
        scope, state, core, post = self.scope, self.state, self.run.core, self.run.post
        if task.reply_to is not None:
            request, content = task.reply_to.evaluate(scope, {}), _correlated_content(task.message, scope)
            post.reply(checked_reply_address(request), *content)
            return None
        state.suppress_error = fields.flag(task.suppress_error, scope)
        topic = fields.text("topic", task.message.topic, scope, DEFAULT_TOPIC)
        event_type, data, metadata = _content(task.message, scope)
        event = core.new_event(topic, event_type, data, codec.to_payload({} if metadata is None else metadata))
        target = fields.run_id(task.target, scope)
        if task.entity is not None and not target:
            raise fields.misfit("target_workflow_id", "the entity's id", target, "EventDeliveryError")
        if target is None or target == core.id:
            post.post_to_self(event)
            return None
        state.target = target
        if task.entity is None:
            state.operation = post.send(target, event, self._answered)
        else:
            state.operation = self._send_to_entity(task.entity, event)
        return WAIT

    def _send_to_entity(self, entity: Entity, event: Event) -> int:
        state, post = self.state, self.run.post
        try:
            start = children.prepare_start(
                entity.source, entity.arguments, {}, (event,), self.scope, self.run.core, is_nested=not entity.detached
            )
        except WorkflowError as error:
            if error.error_type not in _UNSTARTABLE:
                raise
            state.unstartable = Failure.of(error)
            return post.send(state.target, event, self._answered)
        return post.start_entity(state.target, start, self._answered, detached=entity.detached)

    def _request(self, task: Request) -> None:
        scope, state = self.scope, self.state
        target = fields.run_id(task.target, scope)
        if target is None:
            raise fields.misfit("target_workflow_id", "a run's id", None, "EventDeliveryError")
        topic = fields.text("topic", task.message.topic, scope, DEFAULT_TOPIC)
        content = _correlated_content(task.message, scope)
        reply_topic = fields.text("reply_topic", task.reply_topic, scope, REPLY_TOPIC)
        timeout_sec = fields.seconds("timeout_sec", task.timeout_sec, scope)
        state.target = target
        state.operation = self.run.post.request(target, topic, *content, reply_topic, self._answered)
        state.timer = self.run.core.set_deadline(timeout_sec, self._timed_out)

    def _start_child(self, task: Child) -> None:
        core = self.run.core
        events = children.first_events(task, self.scope, core)
        is_nested = task.mode != "detached" or task.is_always_nested
        start = children.prepare_start(
            task.source, task.arguments, task.info, events, self.scope, core, is_nested=is_nested
        )
        name = core.world.definition(start.program).name
        self.state.operation, self.state.target = self.run.post.start_child(
            name, start, self._answered, detached=task.mode == "detached"
        )

    def _answered(self, outcome: Any) -> None:
        self.release()
        self.wake(outcome)

    def _timed_out(self) -> None:
        self._answered(WorkflowError(f"{self.state.target!r} did not reply in time", "RequestTimeoutError"))


class WaitFrame(Frame[WaitFor, WaitState]):
    __slots__ = ()

    def start(self) -> Step:
        task, scope, core = self.task, self.scope, self.run.core
        timeout_sec = fields.seconds("timeout_sec", task.timeout_sec, scope)
        if task.event is not None:
            topic = fields.text("topic", task.event.topic, scope, DEFAULT_TOPIC)
            event_type = fields.text("event_type", task.event.event_type, scope, None)
            mailbox, selective = core.mailbox, self._selective
            kept = mailbox.kept(topic, event_type) if selective is None else mailbox.selected((topic, event_type), self)
            for letter in kept:
                if (event := self._if_wanted(letter)) is not None:
                    mailbox.take(letter)
                    return event
            if timeout_sec != 0:
                self.state.interest = core.listen(topic, event_type, self._offered, selective)
        elif timeout_sec is None:
            raise fields.misfit("timeout_sec", "a number", None)
        if timeout_sec == 0:
            return None
        self.state.timer = core.set_timer(core.delay_of_round(task.place, timeout_sec), self._timed_out)
        return WAIT

    def rejoin(self) -> None:
        if self.state.interest is not None:
            self.run.core.mailbox.listen(self.state.interest, self._offered, self._selective)
        self.run.core.timers.set(self.state.timer, self._timed_out)

    def release(self) -> None:
        self.run.core.mailbox.stop_listening(self.state.interest)
        self.run.core.timers.cancel(self.state.timer)
        self.state.interest = self.state.timer = None

    def waits_for(self) -> str:
        interest = self.state.interest
        if interest is None:
            return "a timer"
        what = "any event" if interest.event_type is None else f"the event {interest.event_type!r}"
        return f"{what} on topic {interest.topic!r}"

    def timers(self) -> Iterable[Timer | None]:
        return (self.state.timer,)

    def selection(self, *, is_for_now: bool = False) -> Selection:
        assert self.task.event is not None
        return selection_of(self.task.event.condition, self.scope, None if is_for_now else self.scope.is_private)

    def skipped(self, count: int) -> None:
        self.run.skip(count)

    @property
    def _selective(self) -> "WaitFrame | None":
        event = self.task.event
        return self if event is not None and event.condition is not None and event.condition.comparisons else None

    def _if_wanted(self, letter: Letter) -> dict[str, Any] | None:
        assert self.task.event is not None
        self.run.budget -= 1  # A turn that searched a full mailbox at every task would be a very long one.
        event, condition = letter.event.as_mapping(), self.task.event.condition
        return event if condition is None or condition.evaluate(self.scope, {"event": event}) else None

    def _offered(self, letter: Letter) -> Verdict:
        try:
            outcome: Any = self._if_wanted(letter)
        except WorkflowError as error:
            outcome = error
        if outcome is None:
            return Verdict.PASS
        self.state.interest = None
        self.release()
        self.wake(outcome)
        if isinstance(outcome, WorkflowError):
            return Verdict.LEAVE
        self.fiber.letter = letter
        return Verdict.TAKE

    def _timed_out(self) -> None:
        self.run.core.rounds.ended(self.task.place, awaited_an_event=self.task.event is not None)
        self.release()
        self.wake(None)
