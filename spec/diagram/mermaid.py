"""A program's diagram as Mermaid text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from callboard.spec.diagram.graph import Node, draw_states, flowchart, nested_machines, new_ids
from callboard.spec.program.tree import Program, StateMachine

# Mermaid reads labels as Markdown and HTML, and finds `direction LR` anywhere in a line. So everything is written as
# a character code, but for letters, digits, and the punctuation that is inert between them.
_ACTIVE = re.compile(r"(?<=direction) |(?<![^\W_])[_.-]|[_.-](?![^\W_])|[^\w ,./-]", re.IGNORECASE)
_BRACKETS = {
    "box": ("[", "]"),
    "rounded": ("([", "])"),
    "choice": ("{", "}"),
    "fork": ("{{", "}}"),
    "join": ("((", "))"),
    "signal": ("[/", "/]"),
    "call": ("[[", "]]"),
}


def mermaid(program: Program) -> str:
    """A state diagram if `main` is a state machine, and otherwise a flowchart."""
    main = program.body.main
    if isinstance(main, StateMachine):
        states = _StateDiagram("stateDiagram-v2")
        states.machine(main)
        return states.text()
    nodes, edges = flowchart(program)
    chart = _Flowchart("flowchart TD")
    chart.write_nodes(nodes)
    # Edges come last, because Mermaid moves a node into the first subgraph that mentions it.
    for edge in edges:
        label = f'|"{_escaped(edge.label)}"|' if edge.label else ""
        chart.write(f"{edge.source} {'-.->' if edge.is_dashed else '-->'}{label} {edge.target}")
    return chart.text()


def _escaped(*lines: str) -> str:
    parts = (part.strip() for line in lines for part in line.splitlines())
    return "<br>".join(_ACTIVE.sub(lambda found: f"#{ord(found[0])};", part) for part in parts if part) or "#32;"


class _Diagram:
    def __init__(self, heading: str) -> None:
        self.lines = [heading]
        self.depth = 1
        self.ids = new_ids()

    def write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    @contextmanager
    def block(self, opening: str, closing: str) -> Iterator[None]:
        self.write(opening)
        self.depth += 1
        yield
        self.depth -= 1
        self.write(closing)

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


class _Flowchart(_Diagram):
    def write_nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.shape == "group":
                with self.block(f'subgraph {node.id} ["{_escaped(*node.lines)}"]', "end"):
                    self.write_nodes(node.members)
            else:
                opening, closing = _BRACKETS[node.shape]
                self.write(f'{node.id}{opening}"{_escaped(*node.lines)}"{closing}')


class _StateDiagram(_Diagram):
    def state(self, *lines: str) -> str:
        state = next(self.ids)
        self.write(f'state "{_escaped(*lines)}" as {state}')
        return state

    def edge(self, source: str, target: str, label: str = "") -> None:
        self.write(f"{source} --> {target}" + (f" : {_escaped(label)}" if label else ""))

    def machine(self, machine: StateMachine) -> None:
        ids, edges = draw_states(machine, self.state)
        self.edge("[*]", ids[machine.initial_state])
        for edge in edges:
            self.edge(*edge)
        for name, state in machine.states.items():
            if state.is_terminal:
                self.edge(ids[name], "[*]")
        for name, when, inner in nested_machines(machine):
            composite = self.state(inner.label)
            with self.block(f"state {composite} {{", "}"):
                self.machine(inner)
            self.edge(ids[name], composite, when)
