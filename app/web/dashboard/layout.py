"""Places boxes in rows, so that arrows point down wherever they can, and seldom cross.

It is the usual layered method: turn the arrows that close cycles, give each box a row, order the rows, and then pull
each box towards its neighbours. Boxes are in the even rows. An arrow has a waypoint in every row that it passes,
and the first of these makes room for its label.
"""

from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean, median

from msgspec import Struct

_GAP_ACROSS = 18
_GAP_DOWN = 21
_SWEEPS = 4

Point = tuple[float, float]


class Box(Struct, eq=False):
    width: float
    height: float
    x: float = 0
    y: float = 0
    """Of its centre."""


class Arrow(Struct, eq=False):
    source: Box
    target: Box
    label: Box
    points: list[Point] = []
    """In pairs, between which it runs straight up or down."""
    is_turned: bool = False
    """It points up."""


def arrange(boxes: list[Box], arrows: list[Arrow]) -> Point:
    """Fills in the places, and gives the size of the whole. The first box is at the top. No arrow may be a loop."""
    turned = _closing_cycles(boxes, arrows)
    ends = {
        arrow: (arrow.target, arrow.source) if arrow in turned else (arrow.source, arrow.target) for arrow in arrows
    }
    ranks = _ranks(boxes, list(ends.values()))
    chains = {}
    for arrow, (upper, lower) in ends.items():
        waypoints = [Box(0, 0) for _ in range(ranks[lower] - ranks[upper] - 2)]
        chains[arrow] = [upper, *([*waypoints, arrow.label] if arrow in turned else [arrow.label, *waypoints]), lower]
        ranks.update((box, rank) for rank, box in enumerate(chains[arrow], ranks[upper]))
    rows: list[list[Box]] = [[] for _ in range(max(ranks.values()) + 1)]
    for box, rank in ranks.items():
        rows[rank].append(box)
    _place_across(rows, [pair for chain in chains.values() for pair in pairwise(chain)])
    left = min(box.x - box.width / 2 for box in ranks)
    top, heights = 0.0, {}
    for row in rows:
        height = max((box.height for box in row), default=0)
        for box in row:
            box.x, box.y, heights[box] = box.x - left, top + height / 2, height
        top += height + _GAP_DOWN
    _route(chains, heights)
    for arrow in turned:
        arrow.points.reverse()
        arrow.is_turned = True
    return max(box.x + box.width / 2 for box in ranks), top - _GAP_DOWN


def _closing_cycles(boxes: list[Box], arrows: list[Arrow]) -> set[Arrow]:
    leaving = defaultdict(list)
    for arrow in arrows:
        leaving[arrow.source].append(arrow)
    turned, seen = set(), set()
    for root in boxes:
        path = {} if root in seen else {root: iter(leaving[root])}
        seen.add(root)
        while path:
            onward = next(path[next(reversed(path))], None)
            if onward is None:
                path.popitem()
            elif onward.target in path:
                turned.add(onward)
            elif onward.target not in seen:
                seen.add(onward.target)
                path[onward.target] = iter(leaving[onward.target])
    return turned


def _ranks(boxes: list[Box], links: list[tuple[Box, Box]]) -> dict[Box, int]:
    above, below = _neighbours(links)
    ranks = dict.fromkeys(boxes, 0)
    for box in TopologicalSorter({box: above[box] for box in boxes}).static_order():
        ranks[box] = max((ranks[upper] + 2 for upper in above[box]), default=0)
    for box in boxes[1:]:
        if below[box] and not above[box]:
            ranks[box] = min(ranks[lower] for lower in below[box]) - 2
    return ranks


def _neighbours(links: list[tuple[Box, Box]]) -> tuple[dict[Box, list[Box]], dict[Box, list[Box]]]:
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)
    return above, below


def _place_across(rows: list[list[Box]], links: list[tuple[Box, Box]]) -> None:
    above, below = _neighbours(links)
    for row in rows:
        _spread(row, [0] * len(row))
    for sweep in range(2 * _SWEEPS + 1):
        neighbours, order = (below, rows[::-1]) if sweep % 2 else (above, rows)
        for row in order:
            pulls = {box: [other.x for other in neighbours[box]] or [box.x] for box in row}
            if sweep <= _SWEEPS:
                row.sort(key=lambda box: fmean(pulls[box]))
            _spread(row, [median(pulls[box]) for box in row])


def _spread(row: list[Box], wishes: list[float]) -> None:
    """As near to the wishes as the order and the widths allow: boxes that would overlap move as one block."""
    offsets = [0, *accumulate((left.width + right.width) / 2 + _GAP_ACROSS for left, right in pairwise(row))]
    blocks: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        blocks.append([wish - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = [shift for block in blocks for shift in [fmean(block)] * len(block)]
    for box, shift, offset in zip(row, shifts, offsets, strict=False):
        box.x = shift + offset


def _route(chains: dict[Arrow, list[Box]], row_heights: dict[Box, float]) -> None:
    """Arrows that share a side of a box are spread along it."""
    sides = defaultdict(list)
    for chain in chains.values():
        sides[chain[0], 1].append(chain[1])
        sides[chain[-1], -1].append(chain[-2])

    def port(box: Box, side: int, neighbour: Box) -> list[Point]:
        sharing = sorted(sides[box, side], key=lambda other: other.x)
        x = box.x + (sharing.index(neighbour) - (len(sharing) - 1) / 2) * min(16, 0.7 * box.width / len(sharing))
        return [(x, box.y + side * box.height / 2), (x, box.y + side * row_heights[box] / 2)][::side]

    for arrow, chain in chains.items():
        passing = [(box.x, box.y + side * row_heights[box] / 2) for box in chain[1:-1] for side in (-1, 1)]
        arrow.points = [*port(chain[0], 1, chain[1]), *passing, *port(chain[-1], -1, chain[-2])]
