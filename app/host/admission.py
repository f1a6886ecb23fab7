"""What code a node brings to a cluster, and whether it can be of any use there."""

import asyncio

from callboard.actors.runtime.catalog.publications import Functions
from callboard.actors.runtime.cluster.code import Code, listed
from callboard.actors.runtime.cluster.eligibility import standard_among
from callboard.actors.runtime.cluster.membership import Heartbeat, last_heartbeats
from callboard.bus.store.store import Store
from callboard.sources import fingerprints
from callboard.spec.errors import Refused
from callboard.spec.program.activities import Activities

_LOOKS_PER_LEASE = 20


def code_of(namespace: str, functions: Functions, activities: Activities) -> Code:
    return Code(
        namespace,
        {name: fingerprints.of_module_and_neighbours(each.function.__module__) for name, each in functions.items()},
        {name: fingerprints.of_module(each.module) for name, each in activities.items() if each.module is not None},
        frozenset(name for name, each in activities.items() if each.module is None and each.queue is not None),
    )


async def admit(store: Store, code: Code, lease_sec: float) -> None:
    """Raises Refused if the node could run nothing: neither the cluster's code, nor its own while the cluster runs.

    The member list still shows nodes that were killed, so only one that is heard again counts.
    """
    members, deadline = await last_heartbeats(store), asyncio.get_running_loop().time() + lease_sec
    if (standard := standard_among(members)) is None or not code.is_foreign_to(standard.code):
        return
    first_seen = {member.member: member.number for member in members}
    alive: list[Heartbeat] = []
    while asyncio.get_running_loop().time() < deadline and all(each.member != standard.member for each in alive):
        await asyncio.sleep(lease_sec / _LOOKS_PER_LEASE)
        alive = [each for each in await last_heartbeats(store) if each.number > first_seen.get(each.member, 0)]
    if (standard := standard_among(alive)) is not None and code.is_foreign_to(standard.code):
        raise Refused(_refusal(code, standard))


def _refusal(code: Code, standard: Heartbeat) -> str:
    theirs = standard.code
    as_in = "" if theirs.namespace == code.namespace else f", as in `{theirs.namespace}=FILE.py`"
    return (
        f"this node could serve nothing. It lacks {listed(code.lacks(theirs))}, which {standard.in_words} has, "
        f"and that node lacks {listed(theirs.lacks(code))}. A partition's owner needs all the code, so give this "
        f"node the other's files too{as_in}. Or else give it a store of its own with --prefix, "
        "stop the other nodes first, or use --no-partitions for just the dashboard and the API"
    )
