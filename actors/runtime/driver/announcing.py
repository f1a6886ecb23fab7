"""Tells plain NATS clients of the runs that have ended or been parked."""

from msgspec import json

from callboard.actors.runtime.partition.ready import Ready
from callboard.bus.outside import Outside
from callboard.spec.values.moments import as_datetime

_NAME_LENGTH = 256
_encode = json.Encoder().encode


async def announce(outside: Outside, ready: Ready) -> None:
    at = as_datetime(ready.now_us)
    bodies: dict[tuple[str, str | None], list[bytes]] = {}
    for run in ready.stopped:
        state, about = run.state, run.about
        news = {
            "id": run.run_id,
            "state": state,
            "workflow": about.workflow,
            "version": about.version,
            "at": at,
            "reason": run.reason,
        }
        bodies.setdefault((state, about.workflow), []).append(_encode(news))
    for (state, workflow), some in bodies.items():
        name = ".".join(word or "_" for word in (workflow or "")[:_NAME_LENGTH].split("."))
        await outside.announce(f"runs.{state}.{name}", *some)
