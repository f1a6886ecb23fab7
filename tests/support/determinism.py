"""Checks that a run cannot tell whether it was saved and reloaded, nor which process it is in.

Under `recording`, each step of each run is noted with a digest of the state that it left. A `Replayer` builds those
runs again from their logs, in a process with another hash seed and with no reloading, and compares every step.
Run as a program, this file is that process.
"""

import asyncio
import gc
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch
from zlib import crc32

from msgspec import msgpack

from callboard.actors.behaviours.messages import Start
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.protocol import clock
from callboard.actors.runtime.protocol.records import Entry, Parking
from callboard.actors.runtime.run import run_actor
from callboard.actors.runtime.run.slot import Slot
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.sources.files import Sources


@dataclass
class Record:
    publications: list = field(default_factory=list)
    logs: dict = field(default_factory=dict)
    """For each run, its encoded entries, each with the digest of the state after it."""
    faults: list = field(default_factory=list)


def _state_of(slot):
    if not slot.is_running:
        return msgpack.encode(slot.outcome)
    if slot.state.standing.can_be_stored:
        return slot.snapshot()
    return msgpack.encode([slot.state.standing, repr(slot.describe("variables"))])


def _reload(slot, log):
    """A Python run's coroutine cannot be saved, so it comes back by a replay of its whole log."""
    if slot.is_running and not slot.state.standing.can_be_stored:
        again = Slot(slot.id, slot.catalog)
        for encoded, _ in log:
            again.replay(msgpack.decode(encoded, type=Entry))
    else:
        again = Slot(slot.id, slot.catalog, slot.record_at(slot.serial))
    slot.state = again.state
    return again.fault


def frozen_clock():
    """A skipping clock flows while work is under way, which would let the machine's speed into a result."""
    return patch.object(clock, "_FLOW_STEP_SEC", 3600.0)


@contextmanager
def recording(*, reload=False, budget=run_actor.TURN_BUDGET):
    """With `reload`, each run is replaced by its own snapshot after every message."""
    record, take, publish = Record(), Slot.take, Catalog.publish

    async def noting_publish(catalog, drafts, **options):
        published = await publish(catalog, drafts, **options)
        record.publications += published
        return published

    def noting_take(slot, step, *arguments):
        fault = take(slot, step, *arguments)
        if not step.serial:  # An upgrade's dry run, on a copy.
            return fault
        if fault is None and step.recorded is None:
            fault = note(slot, step)
        if fault is not None:
            record.faults.append(f"run {slot.id!r} is parked: {fault.reason}")
        return fault

    def note(slot, step):
        try:
            state = _state_of(slot)
        except Exception as error:
            return Parking(f"it cannot be saved: {error!r}", "other")
        # A run that an earlier process began has no whole log here.
        if isinstance(step.message, Start) or slot.id in record.logs:
            record.logs.setdefault(slot.id, []).append((msgpack.encode(step.entry), crc32(state)))
        return _reload(slot, record.logs.get(slot.id)) if reload else None

    with ExitStack() as patches:
        patches.enter_context(patch.object(Slot, "take", noting_take))
        patches.enter_context(patch.object(Catalog, "publish", noting_publish))
        patches.enter_context(patch.object(run_actor, "TURN_BUDGET", budget))
        patches.enter_context(frozen_clock())
        yield record


class Replayer:
    """One process serves many records, since starting it takes longer than most runs."""

    def __init__(self, python=(sys.executable,)):
        self._python = python

    def __enter__(self):
        seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
        self._process = subprocess.Popen(
            [*self._python, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def differences(self, record, *, compares_states=True):
        pickle.dump((record.publications, record.logs, compares_states), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


async def replay_differences(publications, logs, compares_states):
    functions = Sources.of({publication.file for publication in publications if publication.is_code}).workflows
    catalog = Catalog(Store(MemoryBroker()), {}, functions)  # A log holds all that its run learnt of the activities.
    await catalog.publish(list(dict.fromkeys(publications)))
    found = (_first_difference(Slot(run_id, catalog), log, compares_states) for run_id, log in logs.items())
    return list(filter(None, found))


def _first_difference(slot, log, compares_states):
    for number, (encoded, digest) in enumerate(log, start=1):
        entry = msgpack.decode(encoded, type=Entry)
        slot.replay(entry)
        if slot.fault is not None or (compares_states and crc32(_state_of(slot)) != digest):
            what = slot.fault or f"it is left with another {'state' if slot.is_running else 'outcome'}"
            return f"run {slot.id!r} differs at message {number} ({type(entry.message).__name__}): {what}"
    return None


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(200_000, 2, 2)  # As in a node.
    while sys.stdin.buffer.peek(1):
        pickle.dump(asyncio.run(replay_differences(*pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
        sys.stdout.buffer.flush()
