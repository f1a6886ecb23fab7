"""Steps that wait for a person, and what becomes of an answer that none of them waits for."""

import sys
from collections.abc import Iterable
from typing import Any

from callboard.actors.behaviours.asking import question_id, question_named_by
from callboard.actors.behaviours.interpreter.events import leave_unconsumed
from callboard.actors.behaviours.interpreter.flow import TasksFrame
from callboard.actors.behaviours.interpreter.frame import WAIT, Step
from callboard.actors.behaviours.interpreter.steps.frames import StepFrame
from callboard.actors.behaviours.interpreter.stored import QuestionState
from callboard.actors.behaviours.mailbox import Interest, Letter, Verdict
from callboard.actors.behaviours.messages import Event
from callboard.actors.behaviours.post import checked_reply_address
from callboard.actors.behaviours.timers import Timer
from callboard.spec.errors import WorkflowError
from callboard.spec.steps import nodes
from callboard.spec.steps.decisions import note_decision
from callboard.spec.steps.properties import is_reserved, misfit, output_name
from callboard.spec.steps.references import as_text
from callboard.spec.values import codec
from callboard.spec.values.json_payload import json_of
from callboard.spec.values.moments import as_datetime, timestamp

_EVENT_TYPES = {"approval": "decision", "form": "submit", "agent": "resume"}
_OPENED = {"approval": "pbot_approval_requested", "form": "external_form_created", "agent": "agent_paused"}
_AWAITED = {"approval": "a decision", "form": "a submission of the form", "agent": "an answer to the agent"}
_ADDRESS = ("kind", "topic", "event_type")
_LAST_IN_LINE = [Interest(topic, None, sys.maxsize) for topic in _EVENT_TYPES]


def _named_step(event: Event) -> str | None:
    metadata = codec.decode(event.metadata)
    named = metadata.get("step_id") if isinstance(metadata, dict) else None
    return None if named is None else as_text(named)


class WorkflowFrame(TasksFrame):
    __slots__ = ()
    task: nodes.Workflow

    def start(self) -> Step:
        if self.task.gate is not None and not self.task.gate.evaluate(self.scope, {}):
            self.scope.context[0][nodes.STATUS] = nodes.GATE_WAS_FALSE
            self.run.core.observer.value_logged("status", nodes.GATE_WAS_FALSE)
            return None
        return super().start()

    def rejoin(self) -> None:
        super().rejoin()
        for interest in self._interests:
            self.run.core.mailbox.listen(interest, self._drop)

    def release(self) -> None:
        for interest in self._interests if self.inner is not self.scope else ():
            self.run.core.mailbox.stop_listening(interest)

    @property
    def _interests(self) -> list[Interest]:
        """As an inline child it shares a mailbox, and leaves its caller's events alone."""
        return _LAST_IN_LINE if self.scope.activation.restart is not None else []

    def _drop(self, letter: Letter) -> Verdict:
        named = _named_step(letter.event)
        reason = "no step is waiting for it" if named is None else f"step {named} is not waiting for it"
        leave_unconsumed(self.run.core, letter.event, reason, 409)
        return Verdict.DISCARD


class QuestionFrame(StepFrame[nodes.Question, QuestionState]):
    __slots__ = ()

    def begin(self) -> Step:
        state, core, topic = self.state, self.run.core, self.task.topic
        given = self.task.properties.resolve(self.visible)
        state.output_key = output_name(given.pop("outputKey", None))
        if topic == "approval":
            given = {"comment": as_text(given["comment"]), "request_payload": given.get("request_payload")}
        elif topic == "form":
            given = self._open_form(given)
        state.asks = {"kind": topic, "step_id": self.step_id, "topic": topic, "event_type": _EVENT_TYPES[topic]} | given
        state.interest = core.listen(topic, _EVENT_TYPES[topic], self._offered)
        self._announce(_OPENED[topic])
        return WAIT

    def rejoin(self) -> None:
        core = self.run.core
        if self.state.interest is not None:
            core.mailbox.listen(self.state.interest, self._offered)
        core.timers.set(self.state.deadline, self._expired)
        core.timers.set(self.state.reminder, self._remind)

    def go_on(self, event: dict[str, Any]) -> Step:
        core, data, step_id = self.run.core, event["data"], self.state.asks["step_id"]
        if event["is_request"]:
            self.run.post.reply(checked_reply_address(event), None, codec.encode({"step_id": step_id}), {})
        if isinstance(metadata := event["metadata"], dict) and "answered_by" in metadata:
            self.written["__answered_by"] = metadata["answered_by"]
        if self.task.topic == "agent":
            return data["input"]
        if self.task.topic == "form":
            result = {name: value for name, value in data.items() if isinstance(name, str) and not is_reserved(name)}
            self.written.update(result)
            core.observer.happened("external_form_submitted", {"step_id": step_id, "data": result})
        else:
            result = note_decision(data, self.written)
            core.observer.happened("pbot_approval_decided", {"step_id": step_id, **result})
        if self.state.output_key is not None:
            self.written[self.state.output_key] = result
        return None

    def release(self) -> None:
        core, state = self.run.core, self.state
        core.mailbox.stop_listening(state.interest)
        core.timers.cancel(state.deadline)
        core.timers.cancel(state.reminder)
        state.interest = state.deadline = state.reminder = None

    def waits_for(self) -> str:
        asks = self.state.asks
        return f"{_AWAITED[self.task.topic]} (the event {asks['event_type']!r} on topic {asks['topic']!r})"

    def asks(self) -> dict[str, Any]:
        return self.state.asks | {"question_id": self._question_id}

    def timers(self) -> Iterable[Timer | None]:
        return (self.state.deadline,)

    @property
    def _question_id(self) -> str:
        """An agent asks all its questions under one step's id."""
        assert self.state.interest is not None
        return question_id(self.run.core.incarnation, self.state.interest.since)

    def _is_for_another(self, event: Event) -> bool:
        if _named_step(event) not in (None, self.state.asks["step_id"]):
            return True
        return question_named_by(event) not in (None, self._question_id)

    def _open_form(self, given: dict[str, Any]) -> dict[str, Any]:
        keys, ttl, reminders = given["expected_keys"], given.get("ttl_seconds"), given.get("reminder_intervals") or []
        if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise misfit("expected_keys", "an array of names", keys)
        if ttl is not None and not _is_seconds(ttl):
            raise misfit("ttl_seconds", "a number from 0", ttl)
        if not isinstance(reminders, list) or not all(map(_is_seconds, reminders)):
            raise misfit("reminder_intervals", "an array of numbers from 0", reminders)
        self.since_us = self.run.core.clock_us  # Nobody sees the form before now.
        deadline = self.state.deadline = self.run.core.set_deadline(ttl, self._expired)
        self.state.reminders_sec = sorted(set(reminders), reverse=True)
        self._set_reminder()
        return {"expected_keys": keys, "expires_at": deadline and timestamp(as_datetime(deadline.due_us))}

    def _announce(self, name: str) -> None:
        details = {key: value for key, value in self.state.asks.items() if key not in _ADDRESS}
        self.run.core.observer.happened(name, details)

    def _set_reminder(self) -> None:
        core, state = self.run.core, self.state
        waited_sec = (core.now_us - self.since_us) / 1e6
        state.reminder = core.set_timer(
            state.reminders_sec.pop() - waited_sec if state.reminders_sec else None, self._remind
        )

    def _remind(self) -> None:
        reminders_sec, waited_sec = self.state.reminders_sec, (self.run.core.clock_us - self.since_us) / 1e6
        while reminders_sec and self.run.core.behind_us and reminders_sec[-1] <= waited_sec:
            reminders_sec.pop()  # One stands for all that an outage has held up.
        self._announce("external_form_reminder")
        self.run.core.observer.value_logged("reminder", f"the form of step {self.state.asks['step_id']} is still open")
        self._set_reminder()

    def _expired(self) -> None:
        self.release()
        self.wake(WorkflowError(f"the form of step {self.state.asks['step_id']} expired", "TimeoutError"))

    def _offered(self, letter: Letter) -> Verdict:
        event = letter.event
        if event.metadata != codec.EMPTY_MAPPING and self._is_for_another(event):
            return Verdict.PASS
        data = json_of(event.data)
        if (flaw := self._flaw_in(data if isinstance(data, dict) else None)) is not None:
            leave_unconsumed(self.run.core, event, flaw, 400)
            return Verdict.DISCARD
        self.state.interest = None
        self.release()
        self.wake({"data": data, "metadata": codec.decode(event.metadata), "is_request": event.asker is not None})
        self.fiber.letter = letter
        return Verdict.TAKE

    def _flaw_in(self, data: dict[str, Any] | None) -> str | None:
        if data is None:
            return "its data is not an object"
        if self.task.topic == "approval":
            return None if isinstance(data.get("approved"), bool) else "'approved' must be true or false"
        absent = [key for key in self.state.asks.get("expected_keys", ("input",)) if key not in data]
        return f"it lacks {', '.join(map(repr, absent))}" if absent else None


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e18
