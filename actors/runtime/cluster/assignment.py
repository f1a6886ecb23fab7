"""Which node should own which partition. Each node works it out from the same roll, and as little as possible moves."""

from collections.abc import Collection, Mapping


def fair_shares(partitions: int, owned: Mapping[str, Collection[int]]) -> dict[str, set[int]]:
    """`owned` has each node that is serving, with the partitions that it claims."""
    if not owned:
        return {}
    even, extra = divmod(partitions, len(owned))
    nodes = sorted(owned, key=lambda node: (-len(owned[node]), node))
    quotas = {node: even + (rank < extra) for rank, node in enumerate(nodes)}
    free = set(range(partitions))
    shares: dict[str, set[int]] = {}
    for node in nodes:
        shares[node] = set(sorted(free.intersection(owned[node]))[: quotas[node]])
        free -= shares[node]
    for node in sorted(nodes):
        shares[node].update(sorted(free)[: quotas[node] - len(shares[node])])
        free -= shares[node]
    return shares
