"""The routes language: a process goes from task to task, and each visit runs its action as an ordinary task."""

from typing import Any

from callboard.actors.behaviours.interpreter import children, stored
from callboard.actors.behaviours.interpreter.events import WaitFrame, leave_unconsumed
from callboard.actors.behaviours.interpreter.frame import Frame, Kinds, Step, Unwinding
from callboard.actors.behaviours.mailbox import Letter, Verdict
from callboard.actors.behaviours.messages import Failure, printable
from callboard.actors.behaviours.retrying import pause_before_retry
from callboard.actors.behaviours.world import Definition
from callboard.spec.errors import Origin, WorkflowError
from callboard.spec.expressions.structures import constant
from callboard.spec.program.activities import RETRY_AFTER
from callboard.spec.program.tree import Activity, Task, WaitFor
from callboard.spec.routes.actions import storable
from callboard.spec.routes.evaluation import as_boolean
from callboard.spec.routes.nodes import EXTERNAL_TOPIC, RAISED, External, Process, Route, Spawn, Visit
from callboard.spec.routes.schemas import Misfit, Schema
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form
from callboard.spec.values.json_payload import exact_json_of

_UNSTARTABLE = {"WorkflowSpecError": "engine.definition", "RecursionError": "engine.spawn"}
_OF_A_FETCH = ("http.", "pre.", "output.", "engine.")
_BY_AN_OPERATOR = ("Cancelled", "Terminated")


class ProcessFrame(Frame[Process, stored.ProcessState]):
    """It holds nothing between two visits, so a loop of any length has the same state at each round."""

    __slots__ = ()

    def start(self) -> Step:
        return next(iter(self.task.visits.values()))

    def resume(self, value: str | None) -> Step:
        return None if value is None else self.task.visits[value]


def _conformed(schema: Schema | None, value: Any, subject: str, code: str) -> Any:
    try:
        return value if schema is None else schema.conform(value)
    except Misfit as misfit:
        raise WorkflowError(misfit.describe(subject), code) from None


def _body_and_rest(reply: Any) -> tuple[Any, dict[str, Any]]:
    """Only a test's mock can give another shape."""
    if not isinstance(reply, dict) or "body" not in reply or type(reply.get("status")) is not int:
        raise WorkflowError("the result of this fetch must be a mapping with a `status` and a `body`", "output.invalid")
    return reply["body"], {name: found for name, found in reply.items() if name != "body"}


def _as(error: WorkflowError, code: str, message: str, detail: Any = None) -> WorkflowError:
    """The same object, so that an operator's retry goes on from where it arose."""
    error.error_type, error.error_message, error.error_detail, error.args = code, message, detail, (message,)
    return error


class VisitFrame(Frame[Visit, stored.VisitState]):
    __slots__ = ()

    def start(self) -> Step:
        if self.task.action is None:
            return self._complete(None)
        self.state.foreign = [index for index, spawn in enumerate(self.task.spawns) if not self._is_process(spawn)]
        return self.task.action

    def revive(self) -> None:
        self.state.retries = 0

    def task_at(self, place: str) -> Task:
        return self._pause(0) if self.state.is_pausing else super().task_at(place)

    def resume(self, value: Any) -> Step:
        task = self.task
        if self.state.verdict is not None:
            raise self._final(self.state.verdict.error())
        if self.state.is_pausing:
            self.state.is_pausing = False
            return task.action
        if task.spawns:
            return self._complete(self._collected(value))
        schema, reply = task.schema, dict[str, Any]()
        try:
            if task.has_reply_fields:
                value, reply = _body_and_rest(value)
                schema = task.responses.schema_for(reply["status"]) if task.responses else schema
            if task.kind == "external":
                if value is None:
                    raise WorkflowError("nothing came in time", "external.timeout")
                value = value["data"]
            value = json_form(value) if task.kind == "activity" else value
            result = _conformed(schema, value, "result", "output.invalid")
        except WorkflowError as error:
            return self._handle(error, {})
        return self._complete(result, reply)

    def recover(self, unwinding: Unwinding) -> Step:
        if not isinstance(unwinding, WorkflowError):
            raise unwinding
        if self.task.spawns:
            return self._child_failed(unwinding)
        code, detail = unwinding.error_type, unwinding.error_detail
        if isinstance(detail, dict) and detail.get("interrupted"):
            code = "only_once.interrupted"
        elif self.task.kind == "activity" and not code.startswith("engine."):
            code = f"activity.{code}"
        elif not code.startswith(_OF_A_FETCH):
            code = "engine.expression"
        if _as(unwinding, code, unwinding.error_message).error_type.startswith("engine."):
            raise unwinding
        if self.task.kind != "fetch" or not isinstance(detail, dict):
            return self._handle(unwinding, {})
        more = {}
        if "body" in detail and self.task.responses is not None:
            status = detail["status_code"]
            schema, subject = self.task.responses.schema_for(status), f"the body of the {status}"
            try:
                more["data"] = _conformed(schema, detail["body"], subject, "output.invalid")
            except WorkflowError as misfit:
                _as(unwinding, misfit.error_type, misfit.error_message)
        return self._handle(unwinding, more, detail.get(RETRY_AFTER))

    def _complete(self, result: Any, reply: dict[str, Any] | None = None) -> Step:
        task, context = self.task, self.scope.context[0]
        own = {"result": result, "previous": context["outputs"].get(task.name)}
        if reply:
            own |= reply
        names = context | {"self": own}
        try:
            if task.shape is not None:
                own["output"] = context["outputs"][task.name] = storable(task.shape(names))
            for arm in task.arms:
                if arm.case is None or as_boolean(arm.case(names)):
                    break
        except WorkflowError as error:
            raise self._final(error) from None
        if arm.route.code is None:
            return arm.route.goto
        stop = self._stopping(WorkflowError(), arm.route)
        # A panic says that something outside is wrong, so a retry visits the task again to see if it still is.
        is_once = isinstance(task.action, Activity) and task.action.unsafe_to_repeat
        raise stop if arm.route.is_panic and not is_once else self._final(stop)

    def _final(self, error: WorkflowError) -> WorkflowError:
        """The run keeps its variables, and the action is never repeated."""
        self.state.verdict = Failure.of(error)
        return error

    def begins_again(self, *, has_failed: bool) -> bool:
        return has_failed and self.state.verdict is None

    def _stopping(self, error: WorkflowError, route: Route) -> WorkflowError:
        error.origin = Origin(self.task.label, self.task.position)
        return _as(error, route.code or "", route.message, None if route.is_panic else dict(RAISED))

    def _handle(self, error: WorkflowError, more: dict[str, Any], retry_after_sec: float | None = None) -> Step:
        """`more` are the further fields of `error`, as an expression sees it."""
        task, state, core = self.task, self.state, self.run.core
        code, message = error.error_type, error.error_message
        rule = next((rule for rule in task.rules if rule.matches(code)), None)
        if rule is None:
            raise error
        attempt, failure = state.retries + 1, Failure(code, message, codec.encode({RETRY_AFTER: retry_after_sec}))
        if (
            pause_sec := pause_before_retry(core, rule.retry, task.label, attempt, failure, has_jitter=True)
        ) is not None:
            state.retries, state.is_pausing, state.last_error = attempt, True, printable(failure.summary)
            return self._pause(pause_sec)
        if rule.route is None:
            raise error
        if rule.route.code is not None:
            raise self._stopping(error, rule.route)
        self.scope.context[0]["error"] = {"code": code, "message": message, "task": task.name, **more}
        core.observer.value_logged("caught", f"{code}: {message}")
        return rule.route.goto

    def _pause(self, seconds: float) -> Task:
        task = self.task
        place, timeout = f"{task.place}/pause", constant(seconds)
        return WaitFor(
            place=place, position=task.position, kind="retry", name=task.name, is_quiet=True, timeout_sec=timeout
        )

    def _is_process(self, spawn: Spawn) -> bool:
        """Raises what would keep any of these children from starting, so that none starts."""
        inputs, world = spawn.inputs.evaluate(self.scope, {}), self.run.core.world
        if not inputs:
            return True
        try:
            definition = world.definition(children.find(spawn.source, self.scope, world))
        except WorkflowError as error:
            raise _as(error, _UNSTARTABLE[error.error_type], error.error_message) from None
        for given in inputs:
            _check_input(definition, given)
        return definition.document.language == "routes"

    def _collected(self, value: Any) -> Any:
        def one(index: int, output: Any, subject: str) -> Any:
            output = json_form(output) if index in self.state.foreign else output
            return _conformed(self.task.spawns[index].schema, output, subject, "engine.collect")

        if self.task.kind == "child":
            return one(0, value, "the child's output")
        if self.task.kind == "child_list":
            return [one(0, output, f"the output of child {index}") for index, output in enumerate(value)]
        keys = (spawn.key for spawn in self.task.spawns)
        return {key: one(index, value[index], f"the output of child {key}") for index, key in enumerate(keys)}

    def _child_failed(self, error: WorkflowError) -> Step:
        kind = self.task.kind
        failures: list[Any] = (
            [[0, error.error_type, error.error_message, error.error_detail]] if kind == "child" else error.error_detail
        )

        def can_be_caught(index: int, code: str, _: str, detail: Any) -> bool:
            if (0 if kind == "child_list" else index) in self.state.foreign:  # It has no `raise` to tell by.
                return code not in _BY_AN_OPERATOR and not code.startswith("engine.")
            return bool(detail == RAISED)

        chosen = min(failures, key=lambda failure: can_be_caught(*failure))
        index, code, message, _ = chosen
        _as(error, code, message)
        if not can_be_caught(*chosen):
            raise error
        if kind == "child_map":
            return self._handle(error, {"child_key": self.task.spawns[index].key})
        return self._handle(error, {"child_index": index} if kind == "child_list" else {})


def _check_input(definition: Definition, given: Any) -> None:
    intake = definition.program.body.intake
    try:
        if intake is not None:
            intake.context(given)
        elif not definition.is_code and not isinstance(given, dict | None):
            raise WorkflowError("the input must be an object")
    except WorkflowError as error:
        raise WorkflowError(f"for {definition.name!r}, {error.error_message}", "engine.input") from None


class ExternalFrame(WaitFrame):
    """A wait that drops the events whose data does not fit."""

    __slots__ = ()
    task: External

    def start(self) -> Step:
        self.task.input.evaluate(self.scope, {})  # If it fails, it must be now, and not when somebody looks.
        mailbox = self.run.core.mailbox
        while (letter := next(mailbox.kept(EXTERNAL_TOPIC, self.task.name), None)) and self._drops(letter):
            mailbox.take(letter)
        return super().start()

    def asks(self) -> dict[str, Any]:
        task = self.task
        return {
            "kind": "external",
            "step_id": task.name,
            "topic": EXTERNAL_TOPIC,
            "event_type": task.name,
            "input": task.input.evaluate(self.scope, {}),
            "result_schema": task.schema and task.schema.written,
        }

    def _if_wanted(self, letter: Letter) -> dict[str, Any] | None:
        event = super()._if_wanted(letter)
        return event and event | {"data": exact_json_of(letter.event.data)}

    def _offered(self, letter: Letter) -> Verdict:
        return Verdict.DISCARD if self._drops(letter) else super()._offered(letter)

    def _drops(self, letter: Letter) -> bool:
        try:
            _conformed(self.task.schema, exact_json_of(letter.event.data), "data", "")
        except WorkflowError as error:
            leave_unconsumed(self.run.core, letter.event, error.error_message, 400)
            return True
        return False


KINDS: Kinds = {
    External: (ExternalFrame, stored.WaitState),
    Process: (ProcessFrame, stored.ProcessState),
    Visit: (VisitFrame, stored.VisitState),
}
