"""Moving a workflow's waiting runs to another version."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import MoveTo
from callboard.client.handle import Run
from callboard.spec.errors import NoSuchRun, Refused
from callboard.spec.program.refs import Ref
from callboard.spec.program.tree import Rules, StateMachine
from callboard.spec.source.json_source import read_json_or_yaml
from callboard.spec.values import codec

_MOVES_AT_ONCE = 256
_POLL_SEC = 0.1


class UpgradeReport(Struct):
    """Which runs an upgrade has moved to another version, and which it has not."""

    workflow: str
    version: str | None
    upgraded: list[str] = []
    """In a dry run, those that would be."""
    pending: list[str] = []
    """Still busy, or paused. Each moves when it next comes to rest, if it then fits."""
    misfits: dict[str, str] = {}
    """They stay on their version, for this reason."""
    kept_defaults: list[str] = []
    """The `input` and `context` entries whose defaults have changed. A run that has moved keeps its own values."""


def check_can_move_to(target: Publication) -> None:
    if target.is_code:
        raise Refused(
            f"{target.name!r} is written in Python, so its runs follow the code that the nodes have; "
            "check new code with `callboard replay --workflow`, and give it to `callboard serve`"
        )
    if not isinstance(target.document.entry.body.main, StateMachine | Rules):
        raise Refused(
            f"no run can move to version {target.version} of {target.name!r}, because its main is neither a state "
            "machine nor a rules engine; runs in progress finish on their own version"
        )


def changed_defaults(olds: Iterable[Publication], target: Publication) -> list[str]:
    new = _defaults_of(target)
    return sorted({name for old in olds for name, value in _defaults_of(old).items() if new.get(name, value) != value})


def _defaults_of(publication: Publication) -> dict[str, Any]:
    """As they are written."""
    if publication.is_code or publication.document.language != "wfspec":
        return {}
    written = read_json_or_yaml(publication.text, publication.file).data
    names = (write.name for write in publication.document.entry.body.context)
    return dict(zip(names, (written.get("context") or {}).values(), strict=True)) | (written.get("input") or {})


async def move_runs(
    session: Session,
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
            answer = await session.call(run_id, move)
            if answer.failure is not None:
                report.misfits[run_id] = answer.failure.message
            else:
                (report.upgraded if codec.decode(answer.value) else report.pending).append(run_id)

    async def look_again(remaining: Iterator[str]) -> None:
        for run_id in remaining:
            try:
                status = await handle_of(run_id).status()
            except NoSuchRun:
                report.misfits[run_id] = "it ended before it came to rest"
                continue
            if status.version == ref.version:
                report.upgraded.append(run_id)
            elif status.state == "paused" or (status.state == "running" and status.is_upgrading):
                report.pending.append(run_id)
            else:
                report.misfits[run_id] = status.upgrade_refusal or f"it was {status.state} before it came to rest"

    remaining = iter(run_ids)
    await asyncio.gather(*(ask(remaining) for _ in range(_MOVES_AT_ONCE)))
    deadline = asyncio.get_running_loop().time() + (0 if dry_run else patience_sec)
    while report.pending and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(_POLL_SEC)
        remaining, report.pending = iter(report.pending), []
        await asyncio.gather(*(look_again(remaining) for _ in range(_MOVES_AT_ONCE)))
    report.misfits = dict(sorted(report.misfits.items()))
    report.upgraded.sort()
    report.pending.sort()
    return report
