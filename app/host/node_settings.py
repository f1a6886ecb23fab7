"""A node's settings from what a user gave: an argument, else a CALLBOARD_ variable, else the default.

`NodeOptions` is the one table of them. It types the keywords of `callboard.serve`, and the command line makes the
options of `serve` and `worker` from it.
"""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, Unpack, get_type_hints

from msgspec import Struct, structs

from callboard.actors.runtime.protocol.settings import DEFAULT_PARTITIONS, Settings
from callboard.client.addressing import from_environment
from callboard.spec.errors import Refused
from callboard.spec.program.activities import QUEUE_NAME
from callboard.spec.values.durations import parse_duration
from callboard.spec.values.sizes import parse_size

if TYPE_CHECKING:
    from callboard.bus.nats.jetstream import JetStreamBroker

MOST_PARTITIONS = 256
_PARTITIONS_ON_A_CLUSTER = 8
_SHORTEST_LEASE_SEC = 0.5
_LEAST_MEMORY_MB = 16

_log = logging.getLogger("callboard")

Duration = float | str | None
"""Seconds, or text such as `30d`."""


class Option(Struct, frozen=True):
    kind: Literal["text", "integer", "duration", "flag", "pairs"]
    """A duration goes to the field of `Settings` that has its name and `_sec`. Pairs are a mapping, or KEY=VALUE."""
    help: str
    metavar: str | None = None


class NodeOptions(TypedDict, total=False):
    nats_port: Annotated[int | None, Option("integer", "Of the local server; 0 picks a free one.  [default: 4222]")]
    http: Annotated[
        str | None, Option("text", "For the API and the dashboard, or off.  [default: 127.0.0.1:8470]", "HOST:PORT")
    ]
    workers: Annotated[int | None, Option("integer", "Node processes.  [default: 1]", "N")]
    replicas: Annotated[int | None, Option("integer", "Copies of each stream, on a cluster.  [default: 1]")]
    partitions: Annotated[
        int | None, Option("integer", "Fixed when the store is made.  [default: 4; with --replicas, 8]")
    ]
    no_partitions: Annotated[bool, Option("flag", "Serve the dashboard, the API and metrics, and no runs.")]
    routes: Annotated[Mapping[str, str] | None, Option("pairs", "Leave these activities to its workers.", "GLOB=QUEUE")]
    memory: Annotated[
        int | str | None, Option("text", "What each node process may use for its runs.  [default: 256MB]", "SIZE")
    ]
    keep_finished: Annotated[Duration, Option("duration", "How long ended runs and old history stay.  [default: 30d]")]
    dedupe: Annotated[Duration, Option("duration", "How long an event id is remembered.  [default: 24h]")]
    timer_grace: Annotated[Duration, Option("duration", "How long timers wait for lagging triggers.  [default: 300s]")]
    stop_grace: Annotated[
        Duration, Option("duration", "How long a stop waits for activities that are unsafe to repeat.  [default: 60s]")
    ]
    lease: Annotated[
        Duration, Option("duration", "The silence after which others take over; the same for all.  [default: 5s]")
    ]


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(NodeOptions, include_extras=True).items()
}


def flag_of(name: str) -> str:
    """An option that is repeated is in the singular."""
    return "--" + (name.removesuffix("s") if OPTIONS[name].kind == "pairs" else name).replace("_", "-")


def arguments_of(options: Mapping[str, Any]) -> list[str]:
    """The same options, as the command line takes them."""
    arguments = []
    for name, value in options.items():
        if OPTIONS[name].kind == "flag":
            arguments += [flag_of(name)] if value else []
        elif OPTIONS[name].kind == "pairs":
            arguments += [f"{flag_of(name)}={key}={item}" for key, item in (value or {}).items()]
        elif value is not None:
            arguments.append(f"{flag_of(name)}={parse_duration(value) if OPTIONS[name].kind == 'duration' else value}")
    return arguments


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


def processes_of(options: NodeOptions) -> int:
    count = 1 if (given := options.get("workers")) is None else given
    if not 1 <= count <= MOST_PARTITIONS:
        raise Refused(f"--workers must be from 1 to {MOST_PARTITIONS}, not {count}")
    if count > 1 and options.get("no_partitions"):
        raise Refused("--workers starts processes to share the partitions, so it does not go with --no-partitions")
    return count


def settings_of(**options: Unpack[NodeOptions]) -> Settings:
    settings = Settings(
        partitions=checked_partitions(options.get("partitions")),
        partitions_if_new=max(processes_of(options), default_partitions(options.get("replicas") or 1)),
        takes_partitions=not options.get("no_partitions"),
        routes=tuple((pattern, checked_queue(queue)) for pattern, queue in (options.get("routes") or {}).items()),
    )
    for name in (name for name, option in OPTIONS.items() if option.kind == "duration"):
        given: Any = options.get(name)
        if (duration := from_environment(name) if given is None else given) is not None:
            try:
                settings = structs.replace(settings, **{f"{name}_sec": min(parse_duration(duration), 1e10)})
            except ValueError as error:
                raise Refused(f"{flag_of(name)}: {error}") from None
    if settings.lease_sec is not None and settings.lease_sec < _SHORTEST_LEASE_SEC:
        raise Refused(f"--lease must be at least {_SHORTEST_LEASE_SEC} s")
    if (memory := from_environment("memory") if options.get("memory") is None else options["memory"]) is not None:
        settings = structs.replace(settings, memory_bytes=_checked_memory(memory))
    return settings


def _checked_memory(given: int | str) -> int:
    try:
        size = parse_size(given)
    except ValueError as error:
        raise Refused(f"--memory: {error}") from None
    if size < _LEAST_MEMORY_MB * 1024 * 1024:
        raise Refused(f"--memory must be at least {_LEAST_MEMORY_MB}MB, not {size:,} bytes; is its unit missing?")
    return size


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
