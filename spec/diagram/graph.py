"""A program as a diagram: nodes and edges, for whoever draws it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Literal

from msgspec import Struct

from callboard.spec.program import tree
from callboard.spec.program.tree import Join, Program, StateMachine, Task, Transition, Value
from callboard.spec.routes import nodes as routes
from callboard.spec.steps import nodes as steps

_JOINS = {Join.IN_ORDER: "in order", Join.ALL: "all in parallel", Join.ANY: "first to succeed"}

_Ends = list[tuple[str, str]]
"""The nodes that lead to whatever comes next, each with the label of that edge."""

Shape = Literal["box", "rounded", "choice", "fork", "join", "signal", "call", "group"]


class Node(Struct):
    id: str
    lines: tuple[str, ...]
    shape: Shape
    task: Task | None = None
    """The one that it stands for, if any."""
    members: "list[Node]" = []
    """Of a group. Those of a state machine's begin with its states, in order."""
    rule_id: str | None = None


class Edge(Struct, frozen=True):
    source: str
    target: str
    label: str = ""
    is_dashed: bool = False


def flowchart(program: Program) -> tuple[list[Node], list[Edge]]:
    chart = _Flowchart()
    chart.program(program)
    return chart.nodes, chart.edges


def _shown(value: Value | None, otherwise: str = "") -> str:
    return str(value.evaluate(None, {})) if value and value.is_constant else otherwise  # type: ignore[arg-type]


def _detail(task: Task) -> str:
    match task:
        case steps.ForEach():
            return f"for each {task.in_order.item_name}"
        case steps.Agent():
            return "react"
        case steps.Step():
            written = task.properties.written
            return f"{written['operation']} {written['table']}" if task.kind == "custom-table" else ""
        case routes.Visit():
            called = [task.action.activity_type] if isinstance(task.action, tree.Activity) else []
            called = [
                *(called if task.kind == "activity" else ()),
                *(_shown(spawn.source.ref) for spawn in task.spawns),
            ]
            return " ".join((task.kind, *called)) if task.action else ""
        case tree.Activity():
            return task.activity_type
        case tree.CallFunction():
            return f"call {task.function}"
        case tree.Child():
            ref = _shown(task.source.ref) if isinstance(task.source, tree.ByRef) else ""
            return f"{task.mode} workflow {ref}"
        case tree.Set():
            return f"set {', '.join(dict.fromkeys(write.name for write in task.writes))}"
        case tree.Raise():
            return f"raise {_shown(task.error_type, task.signal)}"
        case tree.Emit() | tree.Request():
            return f"{task.kind} {_shown(task.message.event_type)}"
        case tree.WaitFor(event=None):
            return f"sleep {_shown(task.timeout_sec, 'some')} s"
        case tree.WaitFor(event=tree.EventFilter() as event):
            return f"wait for {_shown(event.event_type, 'an event')}"
        case tree.Loop():
            return f"for each {task.item_name}, {_JOINS[task.join]}"
        case tree.Tasks():
            return _JOINS[task.join]
    return task.kind


def _trigger(transition: Transition) -> str:
    event_type = "computed event" if isinstance(transition.event_type, Value) else transition.event_type
    notes = (
        event_type,
        "if" if transition.condition else None,
        "internal" if transition.to_state is None else None,
        f"do {transition.action.label}" if transition.action else None,
    )
    return ", ".join(filter(None, notes))


def _children(task: Task) -> list[Task | None]:
    match task:
        case tree.Tasks():
            return list(task.children)
        case tree.Loop():
            return [task.do]
        case tree.Switch():
            return [*(do for _, do in task.cases), task.default]
        case tree.Branches():
            return [do for _, do in task.arms]
        case tree.Rules():
            asserting = (value for rule in task.rules for _, value in rule.assertions if isinstance(value, Task))
            return [*task.resolvers.values(), *asserting, *(action for rule in task.rules for action in rule.actions)]
    return []


def _machines_in(*tasks: Task | None) -> Iterator[StateMachine]:
    """The outermost ones only."""
    for task in filter(None, tasks):
        if isinstance(task, StateMachine):
            yield task
        yield from _machines_in(*_children(task), task.on_error.do if task.on_error else None)


def draw_states(machine: StateMachine, draw: Callable[..., str]) -> tuple[dict[str, str], list[tuple[str, str, str]]]:
    """Draws a node for each state. Gives their ids, and the transitions as edges with labels."""
    ids = {}
    for name, state in machine.states.items():
        callbacks = (("on enter", state.on_enter), ("on exit", state.on_exit))
        ids[name] = draw(name, *(f"{when} {task.label}" for when, task in callbacks if task))
    anywhere = [draw("any state")] if any(not transition.from_states for transition in machine.transitions) else []
    edges = [
        (source, source if transition.to_state is None else ids[transition.to_state], _trigger(transition))
        for transition in machine.transitions
        for source in [ids[name] for name in transition.from_states] or anywhere
    ]
    return ids, edges


def nested_machines(machine: StateMachine) -> Iterator[tuple[str, str, StateMachine]]:
    """Each with the state that it belongs to, and the callback that runs it."""
    for name, state in machine.states.items():
        for when, task in (("on enter", state.on_enter), ("on exit", state.on_exit)):
            yield from ((name, when, inner) for inner in _machines_in(task))
    for transition in machine.transitions:
        name = next(iter(transition.from_states), transition.to_state or machine.initial_state)
        yield from ((name, _trigger(transition), inner) for inner in _machines_in(transition.action))


def new_ids() -> Iterator[str]:
    """Ids are numbered and never made from users' names, one of which could be a Mermaid keyword such as `end`."""
    return (f"n{number}" for number in count(1))


class _Flowchart:
    def __init__(self) -> None:
        self.ids = new_ids()
        self.nodes: list[Node] = []
        """Those of the group that is being drawn."""
        self.edges: list[Edge] = []
        self.functions: dict[str, str] = {}
        self.jumps: dict[str, _Ends] = {}
        """For each signal, the ends that lead to where it lands."""

    def program(self, program: Program) -> None:
        self.functions = {name: next(self.ids) for name in program.functions}
        self.routine(program.name, program.body.main)
        for name, function in program.functions.items():
            with self.subgraph(f"function {name}", self.functions[name]):
                self.routine(name, function.main)

    def routine(self, name: str, main: Task) -> None:
        terminated: _Ends = []
        with self.landing({"terminate": terminated}):
            ends = self.task(main, [(self.rounded(name), "")])
        if ends or terminated:
            self.link(ends + terminated, self.rounded("done"))

    def node(self, *lines: str, shape: Shape = "box", task: Task | None = None) -> str:
        self.nodes.append(Node(next(self.ids), lines, shape, task))
        return self.nodes[-1].id

    def rounded(self, *lines: str) -> str:
        return self.node(*lines, shape="rounded")

    def link(self, ends: _Ends, target: str, *, is_dashed: bool = False) -> None:
        self.edges += (Edge(source, target, label, is_dashed) for source, label in ends)

    def step(self, task: Task, ends: _Ends, shape: Shape = "box") -> str:
        node = self.node(task.name or "", _detail(task), shape=shape, task=task)
        self.link(ends, node)
        return node

    @contextmanager
    def subgraph(self, title: str, group_id: str | None = None, task: Task | None = None) -> Iterator[str]:
        outer, group = self.nodes, Node(group_id or next(self.ids), (title,), "group", task)
        outer.append(group)
        self.nodes = group.members
        yield group.id
        self.nodes = outer

    @contextmanager
    def landing(self, jumps: dict[str, _Ends]) -> Iterator[None]:
        outer = self.jumps
        self.jumps = outer | jumps
        yield
        self.jumps = outer

    def task(self, task: Task, ends: _Ends) -> _Ends:
        skipped: _Ends = []
        if task.skip_if:
            guard = self.node(f"skip {task.label}?", shape="choice")
            self.link(ends, guard)
            ends, skipped = [(guard, "no")], [(guard, "yes")]
        if task.on_error is None:
            return self.kind(task, ends) + skipped
        with self.subgraph(f"try {task.label}") as group:
            ends = self.kind(task, ends)
        handled = [(group, "on error")]
        if task.on_error.do:
            handled = self.task(task.on_error.do, handled)
        if task.on_error.catch:
            return ends + handled + skipped
        if handled:
            self.link(handled, self.rounded("the error goes on"))
        return ends + skipped

    def kind(self, task: Task, ends: _Ends) -> _Ends:
        match task:
            case routes.Process():
                return self.process(task, ends)
            case steps.Workflow(gate=Value()):
                gate = self.node("condition", shape="choice", task=task)
                self.link(ends, gate)
                return [*self.container(task, [(gate, "true")]), (gate, steps.GATE_WAS_FALSE)]
            case steps.ForEach(in_order=tree.Loop(do=tree.Tasks() as body)):
                head = self.step(task, ends, "fork")
                self.link(self.container(body, [(head, "each")]) if body.children else [], head)
                return [(head, "done")]
            case tree.Branches(is_quiet=True):
                return self.filtered(task, ends)
            case tree.Tasks():
                return self.container(task, ends)
            case tree.Loop():
                return self.loop(task, ends)
            case tree.Switch():
                arms = [(f"case {number}", do) for number, (_, do) in enumerate(task.cases, 1)]
                return self.choice(task, ends, arms, "default", task.default)
            case tree.Branches():
                arms = [("elif" if index else "if", do) for index, (test, do) in enumerate(task.arms) if test]
                return self.choice(task, ends, arms, "else", next((do for test, do in task.arms if not test), None))
            case tree.StateMachine():
                return self.machine(task, ends)
            case tree.Rules():
                return self.rules(task, ends)
            case tree.Raise():
                node = self.step(task, ends, "signal")
                self.jumps.get(task.signal, []).append((node, task.signal))
                return [(node, "otherwise")] if task.condition else []
            case tree.CallFunction():
                node = self.step(task, ends, "call")
                self.link([(node, "")], self.functions[task.function], is_dashed=True)
                return [(node, "")]
        return [(self.step(task, ends), "")]

    def container(self, task: tree.Tasks, ends: _Ends) -> _Ends:
        exits: _Ends = []
        if not task.children:
            return [(self.step(task, ends), "")]
        with self.landing({"exit": exits}):
            if task.join is Join.IN_ORDER:
                for child in task.children:
                    ends = self.task(child, ends)
                return ends + exits
            fork = self.step(task, ends, "fork")
            ends = [end for child in task.children for end in self.task(child, [(fork, "")])]
        join = self.node("join", shape="join")
        self.link(ends, join)
        return [(join, ""), *exits]

    def loop(self, task: tree.Loop, ends: _Ends) -> _Ends:
        head = self.step(task, ends, "fork")
        breaks: _Ends = []
        continues: _Ends = []
        with self.landing({"break": breaks, "continue": continues}):
            ends = self.task(task.do, [(head, "each")])
        self.link(ends + continues, head)
        return [(head, "done"), *breaks]

    def choice(self, task: Task, ends: _Ends, arms: list[tuple[str, Task]], rest: str, fallback: Task | None) -> _Ends:
        node = self.step(task, ends, "choice")
        ends = [end for label, do in arms for end in self.task(do, [(node, label)])]
        return ends + (self.task(fallback, [(node, rest)]) if fallback else [(node, rest)])

    def filtered(self, chain: tree.Branches, ends: _Ends) -> _Ends:
        """A step with a filter, and those under its `onFalse`."""
        done: _Ends = []
        for test, step in chain.arms:
            if test is None:
                return done + self.task(step, ends)
            choice = self.node("filter", shape="choice")
            self.link(ends, choice)
            done, ends = done + self.task(step, [(choice, "true")]), [(choice, "false")]
        return done + ends

    def process(self, process: routes.Process, ends: _Ends) -> _Ends:
        ids = {
            name: self.step(visit, [], "box" if visit.action else "choice") for name, visit in process.visits.items()
        }
        self.link(ends, next(iter(ids.values())))
        endings: _Ends = []
        for name, visit in process.visits.items():
            arms = [(arm.text or ("else" if len(visit.arms) > 1 else ""), arm.route, False) for arm in visit.arms]
            rules = [(f"on {', '.join(rule.patterns) or 'any error'}", rule.route, True) for rule in visit.rules]
            for label, route, is_error in (*arms, *rules):
                if route is None:
                    continue
                if route.code is not None:
                    stop = self.node(f"{'panic' if route.is_panic else 'raise'} {route.code}", shape="signal")
                    self.link([(ids[name], label)], stop, is_dashed=is_error)
                elif route.goto is not None:
                    self.link([(ids[name], label)], ids[route.goto], is_dashed=is_error)
                else:
                    endings.append((ids[name], label))
        return endings

    def machine(self, machine: StateMachine, ends: _Ends) -> _Ends:
        with self.subgraph(machine.label, task=machine):
            ids, edges = draw_states(machine, self.rounded)
            for name, when, inner in nested_machines(machine):
                self.machine(inner, [(ids[name], when)])
        self.link(ends, ids[machine.initial_state])
        for source, target, label in edges:
            self.link([(source, label)], target)
        return [(ids[name], "") for name, state in machine.states.items() if state.is_terminal]

    def rules(self, engine: tree.Rules, ends: _Ends) -> _Ends:
        with self.subgraph(engine.label, task=engine) as group:
            facts = {name: self.rounded(name) for name in engine.readers | engine.writers | engine.resolvers}
            for name, resolver in engine.resolvers.items():
                self.link([(source, "resolves") for source, _ in self.task(resolver, [])], facts[name])
            for rule in engine.rules:
                node = self.node(rule.id, shape="choice")
                self.nodes[-1].rule_id = rule.id
                self.link([(facts[name], "") for name in rule.facts], node)
                for name, _ in rule.assertions:
                    self.link([(node, "sets")], facts[name])
                fired = [(node, "then")]
                for action in rule.actions:
                    fired = self.task(action, fired)
        self.link(ends, group)
        return [(group, "")]
