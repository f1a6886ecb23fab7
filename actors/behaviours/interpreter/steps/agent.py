"""A react loop. Each turn of the model and each call of a tool is a task of its own, so neither is ever repeated."""

from typing import Any

from callboard.actors.behaviours.calls import RunChild
from callboard.actors.behaviours.interpreter.calling import CallFrame
from callboard.actors.behaviours.interpreter.frame import Step, Unwinding
from callboard.actors.behaviours.interpreter.steps.frames import StepFrame
from callboard.actors.behaviours.interpreter.stored import AgentState
from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import constant
from callboard.spec.program.tree import Arguments, ByRef, Child, Task
from callboard.spec.steps import agents, nodes
from callboard.spec.steps.actions import ACCOUNT
from callboard.spec.steps.agents import Settings
from callboard.spec.steps.properties import Properties, output_name
from callboard.spec.steps.references import as_text
from callboard.spec.values.moments import timestamp

_DEEPEST = 5
_REPORT = "__agent"
_SHOWN_TO_THE_MODEL = ("thought", "action", "action_input", "observation", "success")


class AgentFrame(StepFrame[nodes.Agent, AgentState]):
    __slots__ = ("_settings",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._settings: Settings | None = None

    @property
    def settings(self) -> Settings:
        if self._settings is None:
            self._settings = agents.read_settings(self.task.properties.resolve(self.visible))
        return self._settings

    @property
    def trace(self) -> list[dict[str, Any]]:
        """It lies in the context, where an operator can see it, also after a failure."""
        trace: list[dict[str, Any]] = self.written[_REPORT]["trace"]
        return trace

    def begin(self) -> Step:
        settings, state = self.settings, self.state
        for tool in settings.declared:
            assert tool.name is not None
            described = {"description": f"Runs the workflow {tool.name}, with action_input as its input."}
            if tool.type == "action":
                described = agents.describe(tool.name, self.action_at(self.find_action(tool.name)))
            if tool.description:
                described["description"] = tool.description
            state.tools.append({"name": tool.name, **described})
        self.written[_REPORT] = {"objective": as_text(settings.objective), "trace": [], "triggered_runs": []}
        state.left_us = round(settings.timeout_ms * 1000)
        self._start_clock()
        return self.running("")

    def rejoin(self) -> None:
        self.run.core.timers.set(self.state.deadline, self._timed_out)

    def revive(self) -> None:
        if self.state.deadline is not None:  # The time that the run lay failed is not the agent's.
            self.release()
            self.state.left_us = round(self.settings.timeout_ms * 1000)
            self._start_clock()

    def release(self) -> None:
        self.run.core.timers.cancel(self.state.deadline)

    def running(self, place: str) -> Task:
        state = self.state
        if state.phase == "thinking":
            return self.call("steps.agent_turn", self._prompt)
        given = state.turn["action_input"]
        if state.phase != "acting":
            asked = {"question": as_text(given.get("question")), "context": given.get("context"), "trace": self.trace}
            return nodes.Question(**self._part(self.task.kind, asked), topic="agent", is_quiet=True)
        name = state.turn["action"]
        if name == agents.RUN_WORKFLOW:
            workflow = given.get("workflow_id") or given.get("workflow_name")
            return self._child(workflow, given.get("input"), waits=given.get("wait") is not False)
        if any(tool.name == name and tool.type == "workflow" for tool in self.settings.declared):
            return self._child(name, given, waits=True)
        passed = {key: value for key, value in given.items() if key == ACCOUNT or not key.startswith("__")}
        passed.pop("outputKey", None)
        return nodes.Act(**self._part(name, passed), is_tool=True)

    def go_on(self, value: Any) -> Step:
        state = self.state
        if state.phase == "thinking":
            return self._act_on(value)
        if state.phase != "acting":
            self._start_clock()
        if state.phase == "escalating":
            return self._recover_with(as_text(value))
        if state.turn["action"] == agents.RUN_WORKFLOW and "run_id" not in state.turn:
            self.note_child(value)
            value = {"run_id": value, "status": "running"}
        return self._observe(value, success=True)

    def recover(self, unwinding: Unwinding) -> Step:
        if isinstance(unwinding, WorkflowError) and self.state.phase == "timed_out":
            raise self.run.trail.dead_end(unwinding)
        if not isinstance(unwinding, WorkflowError) or self.state.phase != "acting":
            raise unwinding
        return self._observe(f"{unwinding.error_type}: {unwinding.error_message}", success=False)

    def note_child(self, run_id: str) -> None:
        self.state.turn["run_id"] = run_id
        self.written[_REPORT]["triggered_runs"].append(run_id)

    def _prompt(self) -> dict[str, Any]:
        state, settings = self.state, self.settings
        assert state.deadline is not None
        turns = [{field: turn[field] for field in _SHOWN_TO_THE_MODEL} for turn in self.trace]
        for count, guidance in state.guidance.items():
            turns[count - 1]["guidance"] = guidance
        return {
            "objective": as_text(settings.objective),
            "tools": state.tools,
            "turns": turns,
            "model": settings.model,
            "temperature": settings.temperature,
            "timeout_sec": max(state.deadline.due_us - self.run.core.clock_us, 1000) / 1e6,
        }

    def _act_on(self, reply: dict[str, Any]) -> Step:
        state, name, given = self.state, reply["action"], reply["action_input"] or {}
        state.turn = {
            "iteration": len(self.trace) + 1,
            "timestamp": timestamp(self.run.core.now()),
            "thought": reply["thought"],
            "action": name,
            "action_input": given,
        }
        if (problem := reply["problem"] or self._flaw_in(name, given)) is not None:
            return self._observe(problem, success=False)
        if name == agents.COMPLETE:
            return self._complete(given)
        if name == agents.PAUSE:
            return self._pause("asking")
        if name == agents.STORE:
            state.memory[as_text(given["key"])] = given.get("value")
            return self._observe({"stored": given["key"]}, success=True)
        if name == agents.RETRIEVE:
            return self._observe(state.memory.get(as_text(given["key"])), success=True)
        if name == agents.LOG:
            self.run.core.observer.value_logged("progress", as_text(given["message"]))
            return self._observe({"logged": True}, success=True)
        state.phase = "acting"
        return self.running("")

    def _flaw_in(self, name: str, given: dict[str, Any]) -> str | None:
        known = [*(tool["name"] for tool in self.state.tools), *agents.ALWAYS_THERE]
        if name not in known:
            return f"there is no tool {name!r}; the tools are {', '.join(known)}"
        if (needed := agents.NEEDED_INPUT.get(name)) is not None and needed not in given:
            return f"{name} needs {needed!r} in its action_input"
        confidence = given.get("confidence") if name == agents.COMPLETE else None
        if confidence is not None and (type(confidence) not in (int, float) or not 0 <= confidence <= 1):
            return "'confidence' must be a number from 0 to 1"
        if name == agents.RUN_WORKFLOW and len(self.scope.activation.callers) + 1 >= _DEEPEST:
            return f"workflows can be started at most {_DEEPEST} runs deep"
        return None

    def _complete(self, given: dict[str, Any]) -> Step:
        settings = self.settings
        self.trace.append(self.state.turn | {"observation": None, "success": True})
        confidence = 1 if given.get("confidence") is None else given["confidence"]
        result = {"answer": given["answer"], "confidence": confidence, "summary": given.get("summary")}
        key = output_name(settings.result_key, settings.output_key) or "agent_result"
        self.written[key] = result | ({"trace": self.trace} if settings.include_trace else {})

    def _observe(self, observation: Any, *, success: bool) -> Step:
        state, trace, settings = self.state, self.trace, self.settings
        trace.append(state.turn | {"observation": agents.cut_short(observation), "success": success})
        self.run.core.observer.value_logged(f"turn {len(trace)}", trace[-1])
        state.phase, state.turn = "thinking", {}
        on_stuck = settings.on_stuck
        reason = agents.why_stuck(trace[state.watched_from :], on_stuck.iterations)
        if reason is not None and on_stuck.action == "fail":
            raise self._giving_up(f"the agent is stuck: {reason}", "AgentStuck")
        if len(trace) >= settings.max_iterations:
            raise self._giving_up(
                f"the agent has no answer after max_iterations ({len(trace)})", "MaxIterationsReached"
            )
        if reason is None:
            return self.running("")
        if on_stuck.action == "retry_with_hint":
            return self._recover_with(on_stuck.hint or agents.DEFAULT_HINT)
        state.turn = {"action_input": {"question": f"The agent is stuck: {reason}. How should it go on?"}}
        return self._pause("escalating")

    def _giving_up(self, message: str, error_type: str) -> WorkflowError:
        """A retry could only begin the agent again, and repeat what its tools have done."""
        return self.run.trail.dead_end(WorkflowError(message, error_type))

    def _recover_with(self, guidance: str) -> Step:
        state = self.state
        state.watched_from = len(self.trace)
        state.guidance[state.watched_from], state.phase = guidance, "thinking"
        return self.running("")

    def _pause(self, phase: Any) -> Step:
        state = self.state
        assert state.deadline is not None
        self.release()
        state.left_us, state.deadline, state.phase = max(state.deadline.due_us - self.run.core.now_us, 1), None, phase
        return self.running("")

    def _start_clock(self) -> None:
        self.state.deadline = self.run.core.set_deadline(self.state.left_us / 1e6, self._timed_out)

    def _timed_out(self) -> None:
        self.state.phase, self.state.deadline = "timed_out", None
        message = f"the agent has no answer after timeout_ms ({self.settings.timeout_ms:g})"
        self.run.interrupt(self, WorkflowError(message, "TimeoutError"))

    def _part(self, kind: str, properties: dict[str, Any]) -> dict[str, Any]:
        task = self.task
        return {
            "place": f"{task.place}/{self.state.phase}",
            "position": task.position,
            "kind": kind,
            "name": task.label if kind == task.kind else f"{task.label}: {kind}",
            "index": task.index,
            "top_index": task.top_index,
            "is_in_loop": task.is_in_loop,
            "properties": Properties(properties, is_data=True),
        }

    def _child(self, workflow: Any, given: Any, *, waits: bool) -> Task:
        task = self.task
        return (nodes.ToolChild if waits else Child)(
            place=f"{task.place}/child",
            position=task.position,
            kind="workflow",
            name=f"{task.label}: {as_text(workflow)}",
            source=ByRef(constant(workflow)),
            mode="sync" if waits else "detached",
            arguments=Arguments(constant(given)),
            policy={},
            info={},
            is_always_nested=True,
        )


class ToolChildFrame(CallFrame):
    """Tells its agent the id of the run that it starts."""

    __slots__ = ()

    def start(self) -> Step:
        step, agent = super().start(), self.fiber.frames[-2]
        if self.call is not None and isinstance(self.call.work, RunChild) and isinstance(agent, AgentFrame):
            agent.note_child(self.run.calls.child_id_of(self.call))
        return step
