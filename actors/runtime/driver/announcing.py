"""Tells plain NATS clients of the runs that have ended or been parked."""

from msgspec import Raw, Struct, json

from callboard.actors.runtime.partition.ready import Ready
from callboard.bus.outside import Outside
from callboard.spec.values.moments import as_datetime

_NAME_LENGTH = 256
_encode = json.Encoder().encode


class _News(Struct, gc=False):
    id: str
    state: str
    workflow: str | None
    version: str | None
    at: Raw
    reason: str | None


async def announce(outside: Outside, ready: Ready) -> None:
    at = Raw(_encode(as_datetime(ready.now_us)))
    bodies: dict[tuple[str, str | None], list[bytes]] = {}
    for run in ready.stopped:
        news = _News(run.run_id, run.state, run.about.workflow, run.about.version, at, run.reason)
        bodies.setdefault((run.state, news.workflow), []).append(_encode(news))
    for (state, workflow), some in bodies.items():
        name = ".".join(word or "_" for word in (workflow or "")[:_NAME_LENGTH].split("."))
        await outside.announce(f"runs.{state}.{name}", *some)
