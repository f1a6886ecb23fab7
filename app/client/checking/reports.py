"""`board.replay`: one run, or every live run, checked against code that need not be deployed."""

from collections.abc import Callable

from msgspec import Struct

from callboard.actors.runtime.catalog.publications import Functions
from callboard.bus.store.store import Store
from callboard.client.calls import checked_id
from callboard.client.checking.live_runs import LiveRuns
from callboard.client.checking.one_run import misfit_of
from callboard.client.listing import Listing
from callboard.spec.errors import Refused
from callboard.spec.wording import did_you_mean

_AT_ONCE = 32

OnProgress = Callable[[int, int], None]
"""Is given how many runs have been looked at, and of how many."""


class ReplayReport(Struct, frozen=True):
    """Whether changed code fits the runs that it was checked against."""

    checked: int
    misfits: dict[str, str]
    """The runs that the code would park, by id, each with the reason."""

    @property
    def fits(self) -> bool:
        return not self.misfits


def cause_in(run_id: str, reason: str) -> str:
    """Without saying that the run is parked, which it is not yet."""
    return reason.removeprefix(f"{run_id} is parked: ")


async def replay_one(store: Store, functions: Functions, run_id: str) -> ReplayReport:
    reason = await misfit_of(store, checked_id(run_id), functions)
    return ReplayReport(1, {} if reason is None else {run_id: cause_in(run_id, reason)})


async def replay_live(
    store: Store, listing: Listing, functions: Functions, workflow: str | None, on_progress: OnProgress | None
) -> ReplayReport:
    wanted = {name: function for name, function in functions.items() if workflow in (None, name[1])}
    if not wanted and workflow is None:
        raise Refused("the code has no Python workflow")
    if not wanted:
        hint = did_you_mean(workflow or "", {name for _, name in functions})
        raise Refused(f"the code has no Python workflow named {workflow!r}" + (f"; {hint}" if hint else ""))
    runs = LiveRuns(store, listing, wanted)
    ids, checked = await runs.ids(), 0
    misfits: dict[str, str] = {}
    async for done, verdicts in runs.verdicts(ids, _AT_ONCE):
        checked += len(verdicts)
        misfits |= {each.id: cause_in(each.id, each.fault.reason) for each in verdicts if each.fault is not None}
        if on_progress is not None:
            on_progress(done, len(ids))
    return ReplayReport(checked, dict(sorted(misfits.items())))
