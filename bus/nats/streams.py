"""The streams and buckets that hold a store: their names, their making, and the check that they drop nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from callboard.bus.broker import Keyspace, NoAnswer
from callboard.bus.nats.connection import NoResponders
from callboard.bus.nats.jetstream_api import STREAM_NOT_FOUND, Declined, JetStreamApi, StreamInfo, ignoring
from callboard.spec.errors import Refused, Unavailable

CLUSTER_PATIENCE_SEC = 45.0
LONE_SERVER_PATIENCE_SEC = 1.0
_PAUSE_SEC = 0.1
_MOST_REPLICAS = 5
# No leader yet; made by another node just now; too few of the cluster's servers are up; not yet visible.
_PASSING_FAILURES = (10008, 10058, 10005, STREAM_NOT_FOUND)

_Result = TypeVar("_Result")

_SERVERS_WORDS = frozenset({"$JS", "$JSC", "$KV", "$O", "$SYS", "$NRG", "$MQTT"})
SERVED_WORDS = ("request", "emit")
"""The nodes answer on `<prefix>.<word>.>`."""
_OWN_WORDS = frozenset(
    {"events", "closed", *SERVED_WORDS, "notice", "runs", *(keyspace.value for keyspace in Keyspace)}
)


class Stream(Struct, frozen=True):
    name: str
    subject_prefix: str
    config: dict[str, Any]
    """What sets it apart from a plain stream without limits."""
    closed_subjects: list[str] | None = None
    """What it holds in place of its subjects while it is to take no messages."""


def keyspace_stream(prefix: str, keyspace: Keyspace) -> Stream:
    name = f"{prefix}_{keyspace.value}"
    if keyspace.keeps_last_only:
        config = {"max_msgs_per_subject": 1, "allow_rollup_hdrs": True, "deny_delete": True}
        return Stream(f"KV_{name}", f"$KV.{name}.", {"subjects": [f"$KV.{name}.>"], **config})
    return Stream(name, f"{prefix}.{keyspace.value}.", {"subjects": [f"{prefix}.{keyspace.value}.>"]})


def partition_stream(prefix: str, keyspace: Keyspace, partition: int | str) -> Stream:
    """Of a split keyspace."""
    subject_prefix = f"{prefix}.{keyspace.value}."
    return Stream(
        f"{prefix}_{keyspace.value}_{partition}", subject_prefix, {"subjects": [f"{subject_prefix}{partition}"]}
    )


def partition_streams(prefix: str, partition: int) -> list[Stream]:
    return [partition_stream(prefix, keyspace, partition) for keyspace in Keyspace if keyspace.is_split]


def common_streams(prefix: str) -> list[Stream]:
    """Those that a store has whatever its number of partitions."""
    return [
        *(keyspace_stream(prefix, keyspace) for keyspace in Keyspace if not keyspace.is_split),
        object_stream(prefix),
    ]


def object_bucket(prefix: str) -> str:
    return f"{prefix}_objects"


def object_stream(prefix: str) -> Stream:
    bucket = object_bucket(prefix)
    config = {"subjects": [f"$O.{bucket}.C.>", f"$O.{bucket}.M.>"], "allow_rollup_hdrs": True}
    return Stream(f"OBJ_{bucket}", f"$O.{bucket}.", config)


def events_stream(prefix: str) -> Stream:
    config = {"subjects": [f"{prefix}.events.>"]}
    return Stream(f"{prefix}_events", f"{prefix}.events.", config, closed_events_subjects(prefix))


def closed_events_subjects(prefix: str) -> list[str]:
    return [f"{prefix}.closed.events.>"]


def may_be_answered(reply_to: str, prefix: str) -> bool:
    """Not at the store's subjects or the server's. A sender needs no permission for its reply subject, so an answer
    there would be a write, or an order to JetStream, with the node's rights."""
    first, _, rest = reply_to.partition(".")
    return first not in _SERVERS_WORDS and not (first == prefix and rest.partition(".")[0] in _OWN_WORDS)


def check_replicas(replicas: int) -> None:
    if not 1 <= replicas <= _MOST_REPLICAS:
        raise Refused(f"the number of replicas must be from 1 to {_MOST_REPLICAS}, not {replicas}")


async def set_up(
    api: JetStreamApi,
    stream: Stream,
    replicas: int | None,
    adjustable: dict[str, Any] | None = None,
    max_bytes: int = -1,
) -> bool:
    """Check the stream and say whether it exists.

    Given `replicas`, make it or raise it to that many if need be, and give it the `adjustable` settings. `max_bytes` is
    only for a new stream: a server drops messages to meet a lower one, and an operator may have raised it.
    """
    attempt = partial(_set_up_once, api, stream, replicas, adjustable or {}, max_bytes)
    return await patiently(api, f"set up the stream {stream.name}", attempt)


async def patiently(api: JetStreamApi, what: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
    """Repeat it while a cluster may be getting ready. Raises `Refused` or `Unavailable`, saying "cannot <what>"."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    connection = api.connection
    url = connection.address.redacted_url
    while True:
        try:
            return await attempt()
        except NoAnswer as cause:
            waited_sec = loop.time() - began
            if connection.denial:
                raise Refused(f"the server at {url} reports a {connection.denial}") from None
            if isinstance(cause, Declined) and cause.failure.err_code not in _PASSING_FAILURES:
                raise Refused(f"cannot {what} at {url}: {cause.failure.description}") from None
            is_alone = len(connection.client.servers) == 1
            if isinstance(cause, NoResponders) and is_alone and waited_sec > LONE_SERVER_PATIENCE_SEC:
                domain = connection.address.js_domain
                advice = f"check the domain {domain!r}" if domain else "start nats-server with --jetstream"
                raise Refused(f"JetStream does not answer at {url}: {advice}") from None
            if waited_sec > CLUSTER_PATIENCE_SEC:
                raise Unavailable(f"cannot {what}: {cause}") from None
        await asyncio.sleep(_PAUSE_SEC)


async def config_of(api: JetStreamApi, name: str) -> dict[str, Any] | None:
    """None if there is no such stream."""
    with ignoring(STREAM_NOT_FOUND):
        return (await api.call(f"STREAM.INFO.{name}", {}, StreamInfo)).config
    return None


async def _set_up_once(
    api: JetStreamApi, stream: Stream, replicas: int | None, adjustable: dict[str, Any], max_bytes: int
) -> bool:
    if (config := await config_of(api, stream.name)) is None:
        if replicas is None:
            return False
        config = {"name": stream.name, "storage": "file", "retention": "limits", "discard": "new", **stream.config}
        config |= {"num_replicas": replicas, "allow_direct": replicas == 1, "max_bytes": max_bytes, **adjustable}
        try:
            config = (await api.call(f"STREAM.CREATE.{stream.name}", config, StreamInfo)).config
        except Declined:
            # If another node has just made it, the server may count it against a limit a second time.
            if (config := await config_of(api, stream.name)) is None:
                raise
    if fault := fault_in(config, stream):
        raise Refused(f"the stream {stream.name} {fault}; change that, or use another --prefix")
    if replicas is not None:
        # Never fewer: a node started without the setting must not thin out a replicated store.
        replicas = max(replicas, config["num_replicas"])
        wanted = {**config, "num_replicas": replicas, "allow_direct": replicas == 1, **adjustable}
        if wanted != config:
            config = (await api.call(f"STREAM.UPDATE.{stream.name}", wanted, StreamInfo)).config
    if config["num_replicas"] == 1 and config.get("allow_direct"):
        api.unreplicated_streams.add(stream.name)
    else:
        api.unreplicated_streams.discard(stream.name)
    return True


def fault_in(config: dict[str, Any], stream: Stream) -> str | None:
    has_quota = config["max_msgs"] > 0 or config["max_bytes"] > 0
    per_subject = stream.config.get("max_msgs_per_subject", -1)
    allowed_subjects = [set(subjects) for subjects in (stream.config["subjects"], stream.closed_subjects) if subjects]
    faults = {
        "holds other subjects than Callboard's": set(config.get("subjects", ())) not in allowed_subjects,
        "is not kept in files": config["storage"] != "file",
        "acknowledges writes before it has stored them (persist_mode)": config.get("persist_mode") == "async",
        f"has {config['retention']} retention, which removes messages": config["retention"] != "limits",
        "has a max_age, which removes messages": config["max_age"] > 0,
        "discards old messages when it is full": has_quota and config["discard"] != "new",
        f"needs max_msgs_per_subject to be {per_subject}": config["max_msgs_per_subject"] != per_subject,
    }
    return next((fault for fault, is_present in faults.items() if is_present), None)
