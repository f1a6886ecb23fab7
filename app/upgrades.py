"""Moving a workflow's waiting runs to another version."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from callboard.actors.runtime.line import Line
from callboard.actors.runtime.mail import MoveTo
from callboard.handle import Run
from callboard.spec import codec
from callboard.spec.refs import Ref

_MOVES_AT_ONCE = 256
_POLL_SEC = 0.1


class UpgradeReport(Struct):
    workflow: str
    version: str | None
    upgraded: list[str] = []
    """In a dry run, those that fit as far as can be told without evaluating anything."""
    pending: list[str] = []
    """Still busy. Each moves when it next comes to rest."""
    misfits: dict[str, str] = {}
    """They stay on their version, for this reason."""


async def move_runs(
    line: Line,
    handle_of: Callable[[str], Run],
    run_ids: Sequence[str],
    ref: Ref,
    states: Mapping[str, str],
    *,
    dry_run: bool,
    patience_sec: float,
) -> UpgradeReport:
    report = UpgradeReport(ref.name, ref.version)
    move = MoveTo(ref, dict(states), dry_run)

    async def ask(remaining: Iterator[str]) -> None:
        for run_id in remaining:
            answer = await line.call(run_id, move)
            if answer.failure is not None:
                report.misfits[run_id] = answer.failure.message
            else:
                (report.upgraded if dry_run or codec.decode(answer.value) else report.pending).append(run_id)

    remaining = iter(run_ids)
    await asyncio.gather(*(ask(remaining) for _ in range(_MOVES_AT_ONCE)))
    deadline = asyncio.get_running_loop().time() + patience_sec
    while report.pending and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(_POLL_SEC)
        statuses = await asyncio.gather(*(handle_of(run_id).status() for run_id in report.pending))
        report.pending = []
        for status in statuses:
            if status.version == ref.version:
                report.upgraded.append(status.id)
            elif status.state == "running" and status.is_upgrading:
                report.pending.append(status.id)
            elif status.state == "running":
                report.misfits[status.id] = "it did not fit when it came to rest; its history says why"
            else:
                report.misfits[status.id] = f"it was {status.state} before it came to rest"
    return report
