"""Which node should own which partition. Each node works it out from the same member list, and as little as possible
moves."""

from collections.abc import Collection, Mapping


def fair_assignment(partitions: int, owned: Mapping[str, Collection[int]]) -> dict[str, set[int]]:
    """`owned` has each node that is serving, with the partitions that it claims."""
    if not owned:
        return {}
    even, extra = divmod(partitions, len(owned))
    nodes = sorted(owned, key=lambda node: (-len(owned[node]), node))
    quotas = {node: even + (rank < extra) for rank, node in enumerate(nodes)}
    free = set(range(partitions))
    assignment: dict[str, set[int]] = {}
    for node in nodes:
        assignment[node] = set(sorted(free.intersection(owned[node]))[: quotas[node]])
        free -= assignment[node]
    for node in sorted(nodes):
        assignment[node].update(sorted(free)[: quotas[node] - len(assignment[node])])
        free -= assignment[node]
    return assignment
