"""Checks changed code against all live runs, in the background, so that a bad deploy shows before those runs wake.

The code that is checked is the youngest node's, and of the nodes that have it, only the oldest does the work. While
nodes with other code are there they go on making history, so the check is made again when the last of them has gone.
What it finds travels in the node's heartbeat, and so goes away with the node.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from callboard.actors.runtime.catalog.misfits import MOST_IDS, Check, Misfits, store_checks, stored_checks
from callboard.actors.runtime.catalog.publications import FunctionName, function_in_words
from callboard.actors.runtime.cluster.eligibility import candidates
from callboard.actors.runtime.cluster.membership import Findings, Heartbeat
from callboard.actors.runtime.node.node import Node
from callboard.client.checking.live_runs import LiveRuns, Verdict
from callboard.client.checking.reports import cause_in
from callboard.client.listing import Listing

REST_PER_WORK = 4
"""So it takes a fifth of the node's time at most."""
RECHECK_SEC = 60
"""Runs that did not fit may have been ended since."""

_AT_ONCE = 8
_MOST_UNFINISHED = 3
_EXAMPLE_LENGTH = 500
_AFTER_A_FAILURE_SEC = 10

_log = logging.getLogger("callboard")


class Duty(NamedTuple):
    fingerprint: str
    is_rolling: bool
    """Whether some node has other code for the workflow."""


def duties_of(member: str, nodes: list[Heartbeat]) -> dict[FunctionName, Duty]:
    holders: dict[FunctionName, list[tuple[str, str]]] = defaultdict(list)
    for node in candidates(nodes):
        for name, fingerprint in node.code.workflows.items():
            holders[name].append((node.member, fingerprint))
    duties = {}
    for name, held in holders.items():
        alike = [holder for holder, fingerprint in held if fingerprint == held[-1][1]]
        if alike[0] == member:
            duties[name] = Duty(held[-1][1], len(alike) < len(held))
    return duties


class CodeCheck:
    def __init__(self, node: Node, listing: Listing) -> None:
        self._node = node
        self._listing = listing
        self._done: dict[FunctionName, Duty] = {}
        self._misfits: dict[FunctionName, dict[str, None]] = {}
        self._examples: dict[FunctionName, str] = {}
        self._checked_at = time.monotonic()

    async def keep_checking(self) -> None:
        assert self._node.membership is not None
        changed = asyncio.Event()
        self._node.membership.watchers.add(changed.set)
        while True:
            changed.clear()
            try:
                await self._look()
            except Exception:  # The node's runs do not depend on it.
                _log.exception("the check of the code against the live runs has failed, and will be made again")
                await asyncio.sleep(_AFTER_A_FAILURE_SEC)
            await changed.wait()

    async def _look(self) -> None:
        duties = duties_of(self._node.id, self._node.nodes)
        if new := {name: duty for name, duty in duties.items() if self._done.get(name) != duty}:
            await self._do(new)
        self._done = duties
        if self._misfits and time.monotonic() - self._checked_at > RECHECK_SEC:
            ids = [run_id for found in self._misfits.values() for run_id in found]
            await self._replay(self._runs_of(self._misfits), list(self._misfits), ids)

    async def _do(self, duties: dict[FunctionName, Duty]) -> None:
        store, begun = self._node.store, {}
        stored = await stored_checks(store)
        for name, (fingerprint, is_rolling) in duties.items():
            last = stored[name] if name in stored and stored[name].fingerprint == fingerprint else Check(fingerprint)
            if last.unfinished >= _MOST_UNFINISHED:  # A replay may be what has ended those nodes.
                _log.warning(
                    "%s is not checked against its live runs, as %d nodes in a row have ended during that check; "
                    "use `callboard replay --workflow`",
                    *(function_in_words(name), last.unfinished),
                )
            elif is_rolling or not last.has_passed:
                begun[name] = Check(fingerprint, unfinished=last.unfinished + 1)
        if not begun:
            return
        await self._listing.catch_up()  # So that the index says which runs are parked for killing nodes.
        ids = await (runs := self._runs_of(begun)).ids(with_faulty=False)
        await store_checks(store, begun)
        self._log_result(await self._replay(runs, begun, ids))
        now = duties_of(self._node.id, self._node.nodes)
        is_final = {name for name in begun if now.get(name) == duties[name] and not duties[name].is_rolling}
        passed = is_final - self._misfits.keys()
        await store_checks(store, {name: Check(begun[name].fingerprint, name in passed) for name in begun})

    def _runs_of(self, names: Collection[FunctionName]) -> LiveRuns:
        functions = self._node.catalog.functions
        return LiveRuns(self._node.store, self._listing, {name: functions[name] for name in names})

    async def _replay(self, runs: LiveRuns, names: Collection[FunctionName], ids: list[str]) -> dict[FunctionName, int]:
        """Gives the number of each workflow's runs. Earlier findings stand until the end, so that no alarm lapses."""
        counts, began = dict.fromkeys(names, 0), time.monotonic()
        found: dict[FunctionName, dict[str, None]] = defaultdict(dict)
        self._report(len(ids))
        async for done, verdicts in runs.verdicts(ids, _AT_ONCE):
            for verdict in verdicts:
                counts[verdict.workflow] += 1
                if verdict.fault is not None:
                    self._note(verdict, is_first=verdict.workflow not in found)
                    found[verdict.workflow][verdict.id] = None
            self._report(len(ids) - done)
            await asyncio.sleep(REST_PER_WORK * (time.monotonic() - began))
            began = time.monotonic()
        self._misfits = {name: kept for name, kept in self._misfits.items() if name not in counts} | found
        self._checked_at = time.monotonic()
        self._report(0)
        return counts

    def _note(self, misfit: Verdict, *, is_first: bool) -> None:
        assert misfit.fault is not None
        name = misfit.workflow
        if is_first:
            self._examples[name] = " ".join(f"{misfit.id}: {cause_in(misfit.id, misfit.fault.reason)}".split())
        if name not in self._misfits:
            _log.error("%s does not fit a live run, and would park it. %s", _subject(name), self._examples[name])
        self._misfits.setdefault(name, {})[misfit.id] = None

    def _report(self, unchecked: int) -> None:
        me = self._node.nodes[0].in_words
        misfits = {
            name: Misfits(me, len(ids), frozenset(islice(ids, MOST_IDS)), self._examples[name][:_EXAMPLE_LENGTH])
            for name, ids in self._misfits.items()
        }
        self._node.report(Findings(unchecked, misfits))

    def _log_result(self, counts: dict[FunctionName, int]) -> None:
        for name, count in counts.items():
            if name in self._misfits:
                _log.error(
                    "%s does not fit %d of its %d live runs; roll the deploy back, or guard the change with "
                    "ctx.patched. `callboard replay --workflow %s FILE.py` lists them",
                    *(_subject(name), len(self._misfits[name]), count, name[1]),
                )
            elif count:
                _log.info("%s fits all its %d live runs", _subject(name), count)


def _subject(name: FunctionName) -> str:
    return f"this node's code for {function_in_words(name)}"
