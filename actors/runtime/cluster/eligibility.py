"""Which nodes may own partitions.

A partition holds runs of every workflow, so its owner needs all the code. One node's code is therefore the standard,
and a node that lacks any of it stands by. The standard is the oldest node's, unless a later one has all of that and
more. So a release that adds code takes over at once, one that removes code takes over when the last node with that code
has gone, and no newcomer takes a run from a node that can serve it to a node that cannot.
"""

from collections.abc import Iterable

from callboard.actors.runtime.cluster.code import Code, listed
from callboard.actors.runtime.cluster.membership import Heartbeat


def candidates(members: Iterable[Heartbeat]) -> list[Heartbeat]:
    """The nodes that would take partitions, oldest first."""
    willing = (each for each in members if each.role == "node" and each.phase == "serving" and each.takes_partitions)
    return sorted(willing, key=lambda node: (node.started_at_us, node.member))


def standard_among(members: Iterable[Heartbeat]) -> Heartbeat | None:
    """The node whose code an owner must have."""
    standard = None
    for node in candidates(members):
        if standard is None or (node.code.covers(standard.code) and not standard.code.covers(node.code)):
            standard = node
    return standard


def eligible(members: list[Heartbeat]) -> list[Heartbeat]:
    standard = standard_among(members)
    return [node for node in candidates(members) if standard is not None and node.code.covers(standard.code)]


def why_it_stands_by(code: Code, standard: Heartbeat) -> str | None:
    """None if a node with that code need not."""
    if not (lacking := code.lacks(standard.code)):
        return None
    reason = f"it lacks {listed(lacking)}, which {standard.in_words} has"
    if unserved := standard.code.lacks(code):
        reason += f"; that node lacks {listed(unserved)}, so runs that need this are parked meanwhile"
    return reason
