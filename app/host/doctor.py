"""Judges whether a server can keep Callboard's promises, and says what to change."""

import asyncio
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from callboard.actors.runtime.protocol.trouble import Trouble, TroubleWatch
from callboard.bus.address import OLDEST_SERVER_TEXT, SMALLEST_MAX_PAYLOAD, ServerAddress, ServerTooOld
from callboard.bus.nats.inspection import ServerFacts, inspect_server
from callboard.bus.nats.jetstream import connect
from callboard.bus.nats.permissions import USER_INFO
from callboard.bus.nats.quotas import in_mib, needs_of
from callboard.bus.store.store import Store
from callboard.host.node_settings import default_partitions
from callboard.spec.errors import CallboardError, Refused

Status = Literal["ok", "warning", "problem"]

_MIB = 1024 * 1024
_BEST_FOR_REPLICAS = (2, 11)
_LOW_BYTES, _CRITICAL_BYTES = 1024 * _MIB, 64 * _MIB
_LOW_SHARE, _CRITICAL_SHARE = 0.2, 0.05
_NOTICEABLE_SKEW_SEC, _HARMFUL_SKEW_SEC = 1.0, 30.0
_NODES_PATIENCE_SEC = 0.5
_SYNC_ALWAYS = re.compile(r"""^[^#/\n]*\bsync(_interval)?\s*[:=\s]\s*["']?always\b""", re.MULTILINE | re.IGNORECASE)
_SET_SYNC = "put 'sync_interval: always' in the jetstream block of each server's configuration, and restart it"


class Finding(Struct, frozen=True):
    check: str
    status: Status
    detail: str
    advice: str | None = None


async def diagnose(address: ServerAddress, local_config: Path | None) -> list[Finding]:
    """Give `local_config` only if the address is that of our own local server. Raises `Unavailable` if none answers."""
    try:
        found, trouble = await asyncio.gather(inspect_server(address, default_partitions), _ask_the_nodes(address))
    except ServerTooOld as error:
        return [Finding("version", "problem", error.cause, error.advice)]
    except Refused as error:
        return [Finding("connection", "problem", str(error), "correct the address, credentials or TLS settings")]
    of_jetstream = (
        [_replicas(found), _streams(found), _account(found), _storage(found, local_config)] if found.usage else []
    )
    return [
        _version(found),
        _jetstream(found),
        _fsync(found, local_config),
        *of_jetstream,
        _permissions(found, address.prefix),
        _max_payload(found),
        _clock(found),
        _work(trouble),
    ]


async def _ask_the_nodes(address: ServerAddress) -> Trouble | None:
    with suppress(CallboardError):  # The survey says why.
        store = Store(await connect(address))
        try:
            return await TroubleWatch(store).enquire(_NODES_PATIENCE_SEC)
        finally:
            await store.close()
    return None


def _work(trouble: Trouble | None) -> Finding:
    if trouble is None:
        return Finding("work", "ok", "no node reports that the store holds it up")
    return Finding("work", "problem", trouble.cause, trouble.remedy)


def _some(texts: Sequence[str]) -> str:
    return "; ".join(sorted(texts)[:4]) + (f"; and {len(texts) - 4} more" if len(texts) > 4 else "")


def _version(found: ServerFacts) -> Finding:
    detail = f"nats-server {'.'.join(map(str, found.version))}"
    if found.version < _BEST_FOR_REPLICAS and any(each.config["num_replicas"] > 1 for each in found.streams.values()):
        detail += ", whose replicas can come to differ around a change of leader"
        return Finding("version", "warning", detail, "upgrade the cluster to 2.11 or later")
    return Finding("version", "ok", f"{detail} ({OLDEST_SERVER_TEXT} or later is needed)")


def _jetstream(found: ServerFacts) -> Finding:
    if found.usage:
        return Finding("jetstream", "ok", "it is enabled for this account")
    advice = "start nats-server with --jetstream, enable it for the account, and check --js-domain"
    return Finding("jetstream", "problem", f"JetStream cannot be used: {found.jetstream_fault}", advice)


def _fsync(found: ServerFacts, local_config: Path | None) -> Finding:
    syncs = {report.server.name: report.data.config.sync_always for report in found.servers if report.data.config}
    if not syncs and local_config:
        with suppress(OSError):
            syncs = {"the local server": bool(_SYNC_ALWAYS.search(local_config.read_text(errors="replace")))}
    if not syncs:
        detail = "cannot tell: a server shows this setting only to its system account and on its monitoring port"
        advice = f'look for "sync_always": true at /jsz on the monitoring port; if it is not there, {_SET_SYNC}'
        return Finding("fsync", "warning", detail, advice)
    if careless := [name for name, always in syncs.items() if not always]:
        return Finding("fsync", "problem", f"a power cut can lose acknowledged writes on {_some(careless)}", _SET_SYNC)
    return Finding("fsync", "ok", "each write is on disk before it is acknowledged")


def _replicas(found: ServerFacts) -> Finding:
    streams = found.streams.values()
    is_cluster = any(each.cluster.name for each in streams) or any(each.server.cluster for each in found.servers)
    if not is_cluster:
        if streams or found.servers:
            return Finding("replicas", "ok", "a single server, so there is one copy of the store")
        return Finding("replicas", "warning", "cannot tell before the store is made", "start a node, and ask again")
    cluster = f"a cluster in which {len(found.servers)} servers answer" if found.servers else "a cluster"
    advice = "use three servers or more, and start a node with --replicas 3"
    if not streams:
        return Finding("replicas", "warning", f"{cluster}, with no store yet", advice)
    if behind := {peer.name for each in streams for peer in each.cluster.replicas if not peer.current}:
        detail = f"the copies on {_some(list(behind))} are offline or behind"
        return Finding("replicas", "warning", detail, "bring those servers back before another one fails")
    copies = min(each.config["num_replicas"] for each in streams)
    if copies < 3:
        detail = f"{'one copy' if copies == 1 else 'two copies'} in {cluster}: losing one server can stop the store"
        return Finding("replicas", "warning", detail, advice)
    return Finding("replicas", "ok", f"{copies} copies in {cluster}")


def _streams(found: ServerFacts) -> Finding:
    if found.stream_faults:
        return Finding("streams", "problem", _some(found.stream_faults), "change that, or use another --prefix")
    if not found.streams:
        return Finding("streams", "ok", "there are none yet; the first node makes them")
    if found.missing_streams:
        advice = "a node makes them when it starts; if they were deleted, restore a backup first"
        return Finding("streams", "warning", f"some are missing: {_some(found.missing_streams)}", advice)
    return Finding("streams", "ok", f"all {len(found.streams)} are kept in files and drop nothing")


def _account(found: ServerFacts) -> Finding:
    if found.quota_fault is not None:
        return Finding(
            "account", "warning", f"cannot tell: {found.quota_fault}", "allow this user $JS.>, and ask again"
        )
    if (quota := found.quota) is None:
        return Finding("account", "ok", "it has no limit on the number of streams, and does not require max_bytes")
    if misfit := quota.misfit(found.partitions):
        return Finding("account", "problem", misfit.detail, misfit.advice)
    limits, missing = quota.allowance.limits, quota.missing(found.partitions)
    for need in needs_of(quota.prefix, found.partitions, quota.allowance.replicas):
        if (own := quota.existing.get(need.stream.name)) and 0 < own.max_bytes < need.least_bytes:
            detail = f"{need.stream.name} has a max_bytes of {in_mib(own.max_bytes)}, and may fill up for good"
            return Finding("account", "problem", detail, f"raise that to {in_mib(need.least_bytes)} or more")
    allowed = f"{limits.max_streams}" if limits.max_streams > 0 else "any number of"
    detail = f"it allows {allowed} streams, and the store takes {len(quota.existing) + len(missing)}"
    if limits.max_bytes_required:
        detail += "; it requires max_bytes, "
        reserved = f"and the store has reserved {in_mib(quota.reserved_bytes)}"
        detail += reserved if quota.existing else "so the first node shares out what is unreserved"
    return Finding("account", "ok", detail)


def _capacities(found: ServerFacts, local_config: Path | None) -> list[tuple[str, int, int]]:
    """Each known bound on storage: what it is, and the bytes that are free of how many."""
    accounts = [found.usage, *found.usage.tiers.values()] if found.usage else []
    bounds = [("the account's limit", usage.storage, usage.limits.max_storage) for usage in accounts]
    bounds += [(f"the limit of {name}", s.state.bytes, s.config["max_bytes"]) for name, s in found.streams.items()]
    bounds += [
        (f"the limit of {report.server.name}", report.data.storage, report.data.config.max_storage)
        for report in found.servers
        if report.data.config
    ]
    capacities = [(name, max(limit - used, 0), limit) for name, used, limit in bounds if limit > 0]
    if local_config:
        with suppress(OSError):
            disk = shutil.disk_usage(local_config.parent)
            capacities.append(("the data folder's disk", disk.free, disk.total))
    return capacities


def _storage(found: ServerFacts, local_config: Path | None) -> Finding:
    capacities = _capacities(found, local_config)
    if not capacities:
        detail = "cannot tell: the account has no limit, and a server does not show its disk to clients"
        return Finding("storage", "warning", detail, "watch the free space in each server's store_dir")
    advice = "make room or raise the limit, or shorten --keep-finished: a full store stops all runs"
    levels: list[tuple[Status, int, float]] = [
        ("problem", _CRITICAL_BYTES, _CRITICAL_SHARE),
        ("warning", _LOW_BYTES, _LOW_SHARE),
    ]
    described = [
        (f"{free / _MIB:,.1f} MiB of {total / _MIB:,.1f} MiB is left of {name}", free, total)
        for name, free, total in sorted(capacities, key=lambda capacity: capacity[1])
    ]
    for status, least_bytes, least_share in levels:
        for detail, free, total in described:
            if free < min(least_bytes, total * least_share):
                return Finding("storage", status, detail, advice)
    return Finding("storage", "ok", described[0][0])


def _permissions(found: ServerFacts, prefix: str) -> Finding:
    if found.denied is None:
        detail = "cannot tell: the server does not say what this user may do"
        return Finding(
            "permissions", "warning", detail, f"allow it to publish to {USER_INFO} and subscribe to _INBOX.>"
        )
    if not found.denied:
        return Finding("permissions", "ok", "this user may read and write the store")
    advice = (
        f"a node must be allowed to publish to {prefix}.>, $JS.>, $KV.>, $O.> and _INBOX.>, "
        f"and to subscribe to {prefix}.> and _INBOX.>"
    )
    return Finding("permissions", "problem", f"denied: {_some(found.denied)}", advice)


def _max_payload(found: ServerFacts) -> Finding:
    detail, advice = f"{found.max_payload:,} bytes", "set max_payload to 1MB, the server's default"
    if found.max_payload < SMALLEST_MAX_PAYLOAD:
        return Finding("max_payload", "problem", f"{detail}, but {SMALLEST_MAX_PAYLOAD:,} are needed", advice)
    if found.max_payload < _MIB // 2:
        return Finding("max_payload", "warning", f"{detail}, so that many writes take several messages", advice)
    return Finding("max_payload", "ok", detail)


def _clock(found: ServerFacts) -> Finding:
    advice = "keep the servers and the nodes on NTP: timers are weighed against the times that a server stamps"
    if not found.clock_offsets_sec:
        return Finding("clock", "warning", "cannot tell: no answer gave the server's time", advice)
    offset = max(found.clock_offsets_sec, key=abs)
    if abs(offset) < _NOTICEABLE_SKEW_SEC:
        return Finding("clock", "ok", "the server's clock is within a second of this machine's")
    detail = f"a server's clock is {abs(offset):,.0f} s {'ahead of' if offset > 0 else 'behind'} this machine's"
    return Finding("clock", "warning" if abs(offset) < _HARMFUL_SKEW_SEC else "problem", detail, advice)
