"""The steps of the steps language that call something or loop. The calls and the loop are ordinary tasks."""

from collections.abc import Callable
from typing import Any, TypeVar

from callboard.actors.behaviours.interpreter.frame import Frame
from callboard.actors.behaviours.interpreter.frame import Step as Next
from callboard.actors.behaviours.interpreter.stored import StepState
from callboard.actors.behaviours.messages import ProgramRef
from callboard.actors.behaviours.world import follows_new_rule
from callboard.spec.expressions import constant
from callboard.spec.program.refs import action_ref
from callboard.spec.program.tree import Activity, Arguments, Task, Value
from callboard.spec.steps import nodes
from callboard.spec.steps.actions import MATCHER, TABLE, Plan, plan_for
from callboard.spec.steps.columns import fields_measured, fields_needed, fields_read, keys_in
from callboard.spec.steps.properties import NeedsDocument, Visible, misfit, output_name
from callboard.spec.values.moments import as_datetime
from callboard.spec.values.plain import packed

StepT = TypeVar("StepT", bound=nodes.Step)
StateT = TypeVar("StateT", bound=StepState)

_ONE_ATTEMPT = {"max_attempts": constant(1)}
"""The language's own types have no more than that by themselves, unless they are throttled."""


class StepFrame(Frame[StepT, StateT]):
    """Reads the documents that its properties name, and then begins.

    Its context does not change while it lasts, and its `@now` is when it began. So what it resolves is the same
    each time, and need not be stored.
    """

    __slots__ = ()

    @property
    def step_id(self) -> str:
        if not self.task.is_in_loop:
            return str(self.task.index)
        loop, item = (self.scope.holder(name) or {} for name in (nodes.LOOP_ID, nodes.ITEM_INDEX))
        return f"{loop[nodes.LOOP_ID]}.{item[nodes.ITEM_INDEX]}.{self.task.index}"

    @property
    def written(self) -> dict[str, Any]:
        """Where its outputs go."""
        return self.scope.nearest if self.task.is_in_loop else self.scope.context[0]

    @property
    def visible(self) -> Visible:
        return Visible(self.scope, self.task.top_index, lambda: as_datetime(self.since_us), self.state.documents)

    def begin(self) -> Next:
        """Raises NeedsDocument before it has changed anything."""
        raise NotImplementedError

    def go_on(self, value: Any) -> Next:
        raise NotImplementedError

    def running(self, place: str) -> Task:
        return super().task_at(place)

    def start(self) -> Next:
        try:
            return self.begin()
        except NeedsDocument as needed:
            self.state.loading = needed.reference
            return self.task_at("")

    def resume(self, value: Any) -> Next:
        if self.state.loading is None:
            return self.go_on(value)
        self.state.documents[self.state.loading], self.state.loading = value, None
        return StepFrame.start(self)

    def task_at(self, place: str) -> Task:
        if self.state.loading is None:
            return self.running(place)
        return self.call(
            "steps.document", lambda: {"reference": self.state.loading, "columns": self.column_use()}, folds_result=True
        )

    def column_use(self) -> dict[str, list[str]]:
        workflow = self.scope.activation.definition.program.body.main
        assert isinstance(workflow, nodes.Workflow)
        return {"read": workflow.fields_read, "measured": workflow.fields_measured}

    def call(self, activity_type: str, arguments: Callable[[], dict[str, Any]], *, folds_result: bool = False) -> Task:
        task = self.task
        return Activity(
            place=f"{task.place}/call",
            position=task.position,
            kind=task.kind,
            name=task.name,
            is_quiet=True,
            activity_type=activity_type,
            arguments=Arguments(Value(lambda *_: packed(arguments()))),
            policy={} if activity_type.startswith("steps.") else _ONE_ATTEMPT,
            folds_result=folds_result,
        )

    def find_action(self, name: str) -> ProgramRef | None:
        if name in (MATCHER, TABLE):
            return None
        found = self.run.core.world.resolve(action_ref(name), self.scope.activation.definition.ref)
        return found if isinstance(found, ProgramRef) else None

    def action_at(self, ref: ProgramRef | None) -> nodes.Registered | None:
        action = None if ref is None else self.run.core.world.definition(ref).program.body.main
        assert action is None or isinstance(action, nodes.Registered)
        return action


class ActFrame(StepFrame[nodes.Act, StepState]):
    __slots__ = ("_plan",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = plan_for(self.task, self.action_at(self.state.action), self.visible)
        return self._plan

    def column_use(self) -> dict[str, list[str]]:
        use, action = super().column_use(), self.action_at(self.state.action)
        if (action or self.task).kind != MATCHER:
            return use
        written = (action.written if action else {}) | self.task.properties.written
        measured, keys = fields_measured(written), keys_in(self.state.loading, written, self.visible)
        return {
            "read": use["read"] + fields_read(written),
            "measured": use["measured"] + measured,
            "keys": keys,
            "priced_against": list(self.state.documents) if "amount" in (*measured, *keys) else [],
        }

    def start(self) -> Next:
        self.state.action = self.find_action(self.task.kind)
        return super().start()

    def begin(self) -> Next:
        return self.running("")

    def running(self, place: str) -> Task:
        plan = self.plan
        is_only_stored = plan.outputs is None and self.task.writes_at_the_top
        return self.call(plan.activity_type, lambda: plan.arguments, folds_result=is_only_stored)

    def go_on(self, value: Any) -> Next:
        plan = self.plan
        if plan.outputs is not None:
            value = plan.outputs(value)
        if not self.task.is_tool:
            self.written.update({} if plan.outputs is None else value)
            if plan.output_key is not None:
                self.written[plan.output_key] = value
        return value


class ForEachFrame(StepFrame[nodes.ForEach, StepState]):
    __slots__ = ()

    def rejoin(self) -> None:
        self.inner = self.scope.nested(self.state.variables)

    def column_use(self) -> dict[str, list[str]]:
        use, needed = (
            super().column_use(),
            fields_needed(self.state.loading, self.task.properties.written, self.visible),
        )
        return use | {"needed": needed} if needed and follows_new_rule(self.run.core.world, "needed") else use

    def begin(self) -> Next:
        visible, state = self.visible, self.state
        given = self.task.properties.resolve(visible, but=("actions_to_execute",))
        items = visible.opened(given["items_path"])
        if not isinstance(items, list):
            raise misfit("items_path", "an array", items)
        limit = 1 if given.get("max_concurrency") is None else given["max_concurrency"]
        if type(limit) not in (int, float) or limit < 1 or limit % 1:
            raise misfit("max_concurrency", "a whole number from 1", limit)
        key = output_name(given.get("result_key"), given.get("outputKey"), "results")
        state.variables |= {nodes.LOOP_ID: self.step_id, nodes.ITEMS: items, nodes.LIMIT: limit}
        state.variables[nodes.RESULT_KEY] = key if given.get("collect_results") else None
        state.documents = {}
        self.rejoin()
        return self.task.in_order if limit == 1 else self.task.at_once

    def go_on(self, value: Any) -> Next:
        if (key := self.state.variables[nodes.RESULT_KEY]) is not None:
            self.written[key] = value
