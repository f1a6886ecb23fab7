"""Tasks: their shared keys, containers and control flow."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET, Struct, structs

from callboard.spec.program import tree
from callboard.spec.program.tree import Join, is_reserved
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import models
from callboard.spec.wfspec.calls import CallCompiler
from callboard.spec.wfspec.machines import MachineCompiler
from callboard.spec.wfspec.reader import Common, Reader
from callboard.spec.wfspec.rules import compile_rules
from callboard.spec.wfspec.writes import compile_writes_and_output, is_name, reads_raw_result


class Setting(Struct, frozen=True):
    """What lies around a task, as far out as the nearest workflow, function, callback or rule."""

    result_is_read: bool = False
    in_container: bool = False
    in_loop: bool = False
    loop_names: frozenset[str] = frozenset()
    is_main: bool = False


def _join(written: models.Props | models.Loop | None) -> Join:
    if written is None or written.execute_mode == "sequential":
        return Join.IN_ORDER
    return Join.ANY if written.join_type == "any" else Join.ALL


class TaskCompiler:
    """One for each workflow. It adds every task that it compiles to `by_place`."""

    def __init__(self, reader: Reader, calls: CallCompiler, by_place: dict[str, tree.Task]) -> None:
        self.reader = reader
        self.calls = calls
        self.by_place = by_place
        self.names: dict[str, Path] = {}

    def task(self, written: models.Task, setting: Setting) -> tree.Task:
        reader = self.reader
        if written.task_name is not None:
            reader.claim(written.task_name, (*written.at, "task_name"), self.names, "task_name")
        kinds = [key for key in written.raw if key in models.KINDS]
        writes, output = compile_writes_and_output(reader, written)
        common = Common(
            place=reader.place(written.at),
            position=reader.source.position(written.at),
            kind=next(iter(kinds), ""),
            name=written.task_name,
            skip_if=reader.optional_condition(written, "skip_if"),
            output=output,
            on_error=self.handler(written.on_error, setting) if written.on_error else None,
            result_is_read=setting.result_is_read,
            raw_is_read=reads_raw_result(output, setting.result_is_read),
        )
        # A task without exactly one kind has been reported already. All that it has is compiled, for the problems.
        task: tree.Task = tree.Set(**common, writes=writes)
        for kind in kinds:
            body = getattr(written, "raise_" if kind == "raise" else kind)
            if kind != "set" and body is not UNSET:
                task = self.of_kind(kind, body, written, common, setting)
        if written.props and written.tasks is UNSET and written.props.execute_mode == "parallel":
            hint = "a loop takes 'execute_mode' as a key of its own" if written.loop else None
            reader.warn((*written.props.at, "execute_mode"), "'props.execute_mode' acts only on 'tasks'", hint)
        self.by_place[task.place] = task
        return task

    def of_kind(self, kind: str, body: Any, written: models.Task, common: Common, setting: Setting) -> tree.Task:
        inner = structs.replace(setting, result_is_read=common["raw_is_read"], is_main=False)
        compilers: dict[str, Callable[[], tree.Task]] = {
            "activity": lambda: self.calls.activity(body, common),
            "workflow": lambda: self.calls.workflow(body, common),
            "emit_event": lambda: self.calls.emit(body, common),
            "request": lambda: self.calls.request(body, common),
            "raise": lambda: self.raise_(body or models.Raise(at=written.at, raw={}), common, setting),
            "wait_for": lambda: self.wait_for(body, common),
            "checkpoint": lambda: self.checkpoint(body or models.Checkpoint(at=written.at, raw={}), common),
            "state_machine": lambda: MachineCompiler(self.reader, body, self.apart).compile(common, setting.is_main),
            "rules_engine": lambda: compile_rules(self.reader, body, common, self.apart),
            "tasks": lambda: self.container(body, written.props, common, inner),
            "loop": lambda: self.loop(body, common, inner),
            "switch": lambda: self.switch(body, common, inner),
            "branches": lambda: self.branches(body, common, inner),
        }
        return compilers[kind]()

    def apart(self, written: models.Task, result_is_read: bool = False) -> tree.Task:
        """A task that no signal leaves and no enclosing scope reaches."""
        return self.task(written, Setting(result_is_read))

    def handler(self, written: models.OnError, setting: Setting) -> tree.Handler:
        setting = structs.replace(setting, is_main=False)
        return tree.Handler(catch=written.catch, do=self.task(written.do, setting) if written.do else None)

    def raise_(self, written: models.Raise, common: Common, setting: Setting) -> tree.Raise:
        signal = written.type
        if signal != "error" and written.has("error_type"):
            message = f"'error_type' goes only with the type 'error', not with {signal!r}"
            self.reader.report((*written.at, "error_type"), message, of_key=True)
        container = ("a 'tasks' container", setting.in_container)
        loop = ("a 'loop'", setting.in_loop)
        target, is_inside = {"exit": container, "break": loop, "continue": loop}.get(signal, ("", True))
        if not is_inside:
            hint = "it cannot leave a function, a child workflow, a state machine's callback or a rule"
            self.reader.report((*written.at, "type"), f"{signal!r} must be inside {target}", hint)
        return tree.Raise(
            **common,
            condition=self.reader.optional_condition(written, "if"),
            signal=signal,
            message=self.reader.optional(written, "message"),
            error_type=self.reader.optional(written, "error_type"),
        )

    def wait_for(self, written: models.WaitFor, common: Common) -> tree.WaitFor:
        event = None
        if written.event:
            event = tree.EventFilter(
                topic=self.reader.optional(written.event, "topic"),
                event_type=self.reader.optional(written.event, "event_type"),
                condition=self.reader.match_expression(written.event),
            )
        return tree.WaitFor(**common, event=event, timeout_sec=self.reader.optional(written, "timeout_sec"))

    def checkpoint(self, written: models.Checkpoint, common: Common) -> tree.Checkpoint:
        return tree.Checkpoint(
            **common,
            keep_context=self.reader.optional(written, "serialize_context"),
            enforce=self.reader.optional(written, "enforce"),
        )

    def container(
        self, children: list[models.Task], props: models.Props | None, common: Common, inner: Setting
    ) -> tree.Tasks:
        inner = structs.replace(inner, in_container=True)
        return tree.Tasks(**common, children=tuple(self.task(child, inner) for child in children), join=_join(props))

    def loop(self, loop: models.Loop, common: Common, inner: Setting) -> tree.Loop:
        names = {"foreach": loop.foreach} | ({} if loop.index is None else {"index": loop.index})
        for key, name in names.items():
            self.check_loop_name(loop, key, name, inner)
        inner = structs.replace(inner, in_loop=True, loop_names=inner.loop_names.union(names.values()))
        return tree.Loop(
            **common,
            items=self.reader.compiled(loop.in_, (*loop.at, "in"), lazy_range=True),
            item_name=loop.foreach,
            index_name=loop.index,
            join=_join(loop),
            do=self.task(loop.do, inner),
        )

    def check_loop_name(self, loop: models.Loop, key: str, name: str, around: Setting) -> None:
        if is_reserved(name):
            fault = "is reserved"
        elif name in self.reader.constants:
            fault = "is a constant's name"
        elif name.startswith("_"):
            fault = "starts with '_'"
        elif not is_name(name):
            fault = "is not a single name of letters, digits and '_'"
        elif key == "index" and name == loop.foreach:
            fault = "is the loop's 'foreach' name too"
        elif name in around.loop_names:
            fault = "is taken by an enclosing loop"
        else:
            return
        self.reader.report((*loop.at, key), f"the loop variable {name!r} {fault}", f"choose another with {key!r}")

    def switch(self, switch: models.Switch, common: Common, inner: Setting) -> tree.Switch:
        for case in switch.cases:
            self.reader.source.report_lookalikes((*case.at, "match"))
        return tree.Switch(
            **common,
            value=self.reader.value(switch, "value"),
            cases=tuple((self.reader.value(case, "match"), self.task(case.do, inner)) for case in switch.cases),
            default=self.task(switch.default, inner) if switch.default else None,
        )

    def branches(self, branches: list[models.Branch], common: Common, inner: Setting) -> tree.Branches:
        arms = []
        for position, branch in enumerate(branches):
            key = next((key for key in branch.one_of if key in branch.raw), None)
            path = (*branch.at, key)
            if position == 0 and key in ("elif", "else"):
                self.reader.report(path, f"the first item of 'branches' must be 'if', not {key!r}", of_key=True)
            elif position > 0 and key == "if":
                self.reader.report(path, "only the first item of 'branches' can be 'if'", "write 'elif'", of_key=True)
            elif key == "else" and position < len(branches) - 1:
                self.reader.report(path, "'else' must be the last item of 'branches'", of_key=True)
            condition = self.reader.condition(branch, key) if key in ("if", "elif") else None
            arms.append((condition, self.task(branch.do, inner)))
        return tree.Branches(**common, arms=tuple(arms))
