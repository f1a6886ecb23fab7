"""A program's flowchart with a place for everything, for `diagram.html` to draw as SVG."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from unicodedata import east_asian_width

from msgspec import Struct

from callboard.spec.diagram.graph import Edge, Node, flowchart
from callboard.spec.program.tree import Program, StateMachine
from callboard.web.dashboard.layout import Arrow, Box, Point, arrange

MOST_PARTS = 600
"""Nodes and edges. A larger diagram is of no use to the eye."""

LINE_HEIGHT = 15
_CHARACTER_WIDTH = 7.3
"""Of the monospaced type in which it is set."""
_LABEL_SCALE = 11 / 12
_LONGEST_LINE = 30
_GROUP_MARGIN, _GROUP_HEADING = 14, 30


class Link(Struct):
    path: str
    lines: list[str]
    label: Box
    leads_back: bool


class Figure(Struct):
    width: float
    height: float
    parts: "list[Part]"
    links: list[Link]


class Part(Struct):
    box: Box
    shape: str
    lines: list[str]
    title: str
    mark: str | None
    """What a run's place is matched with: its task's position, or else `state_mark` or `rule_mark`."""
    inside: Figure | None = None


def state_mark(machine: StateMachine, state: str) -> str:
    return f"{machine.position} {state}"


def rule_mark(engines_line: int | None, rule_id: str | None) -> str:
    return f"rule {engines_line} {rule_id}"


@lru_cache(maxsize=32)
def figures_of(program: Program) -> list[Figure] | None:
    """One for `main`, and one for each function. None if there is too much to draw."""
    nodes, edges = flowchart(program)
    paths = dict(_paths(nodes, ()))
    if len(paths) + len(edges) > MOST_PARTS:
        return None
    builder = _FigureBuilder(paths, [edge for edge in edges if not edge.is_dashed])
    count = len(nodes) - len(program.functions)
    main = nodes[:count]
    if isinstance(program.body.main, StateMachine) and len(main) <= 3 and main[1].task is program.body.main:
        first = builder.figure(main[1].members, main[1])  # Its frame, start and end would say nothing.
    else:
        first = builder.figure(main, None)
    return [first, *(builder.figure([function], None) for function in nodes[count:])]


def _paths(nodes: list[Node], above: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for node in nodes:
        yield node.id, (*above, node.id)
        yield from _paths(node.members, (*above, node.id))


class _FigureBuilder:
    """Each group is arranged by itself, and is one box to its neighbours: an edge that crosses its frame ends there."""

    def __init__(self, paths: dict[str, tuple[str, ...]], edges: list[Edge]) -> None:
        self._labels: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for edge in edges:
            forks = (pair for pair in zip(paths[edge.source], paths[edge.target], strict=False) if pair[0] != pair[1])
            source, target = next(forks, (edge.source, edge.target))
            self._labels[source, target][edge.label] = None

    def figure(self, nodes: list[Node], group: Node | None) -> Figure:
        parts = {node.id: self._part(node) for node in nodes}
        boxes = [part.box for part in parts.values()]
        if group is not None and isinstance(machine := group.task, StateMachine):
            for part, state in zip(parts.values(), machine.states.values(), strict=False):
                part.mark = state_mark(machine, state.name)
                part.shape = "state terminal" if state.is_terminal else "state"
            boxes.insert(0, boxes.pop(list(machine.states).index(machine.initial_state)))
        for node in nodes:
            if node.rule_id is not None and group is not None and group.task is not None:
                parts[node.id].mark = rule_mark(group.task.position.line, node.rule_id)
        arrows = {}
        for (source, target), labels in self._labels.items():
            if source != target and source in parts and target in parts:
                lines = [_clipped(line) for label in labels for line in label.replace(", do ", "\ndo ").splitlines()]
                label = Box(_width(lines) * _LABEL_SCALE, (LINE_HEIGHT - 2) * len(lines))
                arrows[Arrow(parts[source].box, parts[target].box, label)] = lines
        width, height = arrange(boxes, list(arrows)) if boxes else (0, 0)
        links = [Link(_path(arrow.points), lines, arrow.label, arrow.is_turned) for arrow, lines in arrows.items()]
        return Figure(width, height, list(parts.values()), links)

    def _part(self, node: Node) -> Part:
        # A transition that stays in its state is a line in that state's box.
        loops = (label.replace(", internal", "") for label in self._labels.get((node.id, node.id), ()))
        whole = [*filter(None, node.lines), *(f"↻ {label}" for label in loops)]
        lines, mark = [_clipped(line) for line in whole], str(node.task.position) if node.task else None
        box, inside = Box(max(_width(lines), 30) + 26, LINE_HEIGHT * max(len(lines), 1) + 14), None
        if node.shape == "group":
            inside = self.figure(node.members, node)
            box = Box(max(box.width, inside.width + 2 * _GROUP_MARGIN), inside.height + _GROUP_HEADING + _GROUP_MARGIN)
        return Part(box, node.shape, lines, "\n".join(whole), mark, inside)


def _clipped(line: str) -> str:
    line = " ".join(line.split())
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 1]}…"


def _width(lines: list[str]) -> float:
    cells = (sum(2 if east_asian_width(character) in "WF" else 1 for character in line) for line in lines)
    return max(cells, default=0) * _CHARACTER_WIDTH


def _path(points: list[Point]) -> str:
    steps = ["M{:.1f} {:.1f}".format(*points[0])]
    for (x0, y0), (x1, y1) in pairwise(points):
        if (x0, y0) != (x1, y1):
            middle = (y0 + y1) / 2
            steps.append(f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}")
    return "".join(steps)
