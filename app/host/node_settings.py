"""A node's settings from what a user gave: an argument, else a CALLBOARD_ variable, else the default."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import structs

from callboard.actors.runtime.protocol.settings import DEFAULT_PARTITIONS, Settings
from callboard.client.addressing import from_environment
from callboard.spec.errors import Refused
from callboard.spec.program.activities import QUEUE_NAME
from callboard.spec.values.durations import parse_duration

if TYPE_CHECKING:
    from callboard.bus.nats.jetstream import JetStreamBroker

MOST_PARTITIONS = 256
_PARTITIONS_ON_A_CLUSTER = 8
_SHORTEST_LEASE_SEC = 0.5

_log = logging.getLogger("callboard")

Duration = float | str | None
"""Seconds, or text such as `30d`."""


def checked_partitions(partitions: int | None) -> int | None:
    if partitions is not None and not 1 <= partitions <= MOST_PARTITIONS:
        raise Refused(f"the number of partitions must be from 1 to {MOST_PARTITIONS}, not {partitions}")
    return partitions


def default_partitions(replicas: int) -> int:
    return DEFAULT_PARTITIONS if replicas == 1 else _PARTITIONS_ON_A_CLUSTER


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
        partitions_if_new=max(processes, default_partitions(replicas)),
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


async def fitted_to(broker: "JetStreamBroker", settings: Settings) -> Settings:
    """Changed where the store, as it really is, could not bear them."""
    if (most_bytes := await broker.most_checkpoint_bytes()) is not None:
        settings = structs.replace(settings, pace=structs.replace(settings.pace, most_journal_bytes=most_bytes))
    # Not refused: a server that is away counts as an old one, and a node has to be able to start without it.
    if (keep_sec := await broker.safe_retention_sec(settings.keep_finished_sec)) > settings.keep_finished_sec:
        _log.warning(
            "--keep-finished is raised to %g s: removing newer history can corrupt a replica on nats-server "
            "before 2.12, and not every server of this store is known to be newer",
            keep_sec,
        )
        settings = structs.replace(settings, keep_finished_sec=keep_sec)
    return settings
