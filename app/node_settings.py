"""A node's settings from what a user gave: an argument, else a CALLBOARD_ variable, else the default."""

from collections.abc import Mapping

from msgspec import structs

from callboard.actors.runtime.settings import DEFAULT_PARTITIONS, Settings
from callboard.addressing import from_environment
from callboard.spec.activities import QUEUE_NAME
from callboard.spec.durations import parse_duration
from callboard.spec.errors import Refused

MOST_PARTITIONS = 256
_PARTITIONS_ON_A_CLUSTER = 8
_SHORTEST_LEASE_SEC = 0.5

Duration = float | str | None
"""Seconds, or text such as `30d`."""


def checked_partitions(partitions: int | None) -> int | None:
    if partitions is not None and not 1 <= partitions <= MOST_PARTITIONS:
        raise Refused(f"the number of partitions must be from 1 to {MOST_PARTITIONS}, not {partitions}")
    return partitions


def checked_queue(name: str) -> str:
    if not QUEUE_NAME.fullmatch(name):
        raise Refused(f"a queue's name must be 1 to 64 letters, digits, '_' or '-', not {name!r}")
    return name


def settings_of(
    partitions: int | None = None,
    replicas: int = 1,
    routes: Mapping[str, str] | None = None,
    processes: int = 1,
    **durations: Duration,
) -> Settings:
    settings = Settings(
        partitions=checked_partitions(partitions),
        partitions_if_new=max(processes, DEFAULT_PARTITIONS if replicas == 1 else _PARTITIONS_ON_A_CLUSTER),
        routes=tuple((pattern, checked_queue(queue)) for pattern, queue in (routes or {}).items()),
    )
    for name in ("keep_finished", "dedupe", "timer_grace", "stop_grace", "lease"):
        given = durations.get(name)
        if (duration := from_environment(name) if given is None else given) is not None:
            try:
                settings = structs.replace(settings, **{f"{name}_sec": min(parse_duration(duration), 1e10)})
            except ValueError as error:
                raise Refused(f"--{name.replace('_', '-')}: {error}") from None
    if settings.lease_sec is not None and settings.lease_sec < _SHORTEST_LEASE_SEC:
        raise Refused(f"--lease must be at least {_SHORTEST_LEASE_SEC} s")
    return settings
