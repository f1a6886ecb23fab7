"""Steps one run by hand. Its effects are never carried out, so a spoiled document reaches nothing outside."""

import asyncio
from functools import cache

from system.fuzz.mutation import ODD_TEXTS, ODD_VALUES

from callboard.actors.behaviours.effects import Send, StartAttempt
from callboard.actors.behaviours.messages import (
    Continue,
    Deliver,
    Event,
    Failure,
    Lineage,
    ProgramRef,
    Settled,
    Start,
    Wake,
)
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.publications import Publication
from callboard.actors.runtime.run.actor_messages import Step
from callboard.actors.runtime.run.slot import Slot
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.sources.files import Sources
from callboard.spec.values import codec

_BEGAN_US = 2_000_000_000 * 10**6
_STEPS = 8


@cache
def activities():
    return Sources().activities


def catalog_with(text, name):
    async def publish():
        catalog = Catalog(Store(MemoryBroker()), activities())
        await catalog.publish([Publication("default", name, None, name, text, "fuzzed")])
        return catalog

    return asyncio.run(publish())


def play(random, catalog):
    """Gives the run events, results and timers, and reloads it in between. Yields each snapshot."""
    start = Start(ProgramRef(catalog.publications[0].digest), codec.EMPTY_MAPPING, Lineage("0" * 32))
    if catalog.check_input(start.program, start.input) is not None:
        return
    slot, mail, now_us = Slot("run", catalog), [start], _BEGAN_US
    for serial in range(_STEPS):
        step = Step(mail.pop(0), now_us, serial)
        if (fault := slot.take(step)) is not None:
            assert "internal error" not in fault.reason, fault.reason
            return
        if slot.outcome is not None:
            return
        record = slot.record_at(serial)
        yield record.snapshot
        slot = Slot("run", catalog, record)
        assert slot.fault is None
        mail += filter(None, (_answer(random, effect) for effect in step.effects[:_STEPS]))
        if slot.state.standing.has_work:
            mail.append(Continue())
        elif not mail and (due_us := slot.wake_at_us) is not None and random.random() < 0.5:
            mail.append(Wake(now_us := due_us))
        elif not mail:
            kind = random.choice(("go", "a", "b", "approve", "reading"))
            mail.append(Deliver(Event("default", kind, _odd_payload(random), codec.EMPTY_MAPPING, "e", None, now_us)))


def _odd_payload(random):
    return codec.encode(random.choice((*ODD_VALUES, *ODD_TEXTS[:8])))


def _answer(random, effect):
    if isinstance(effect, Send) and effect.to == "run":
        return effect.content
    if not isinstance(effect, StartAttempt):
        return None
    # The steps language relies on the shape of what its own activities give.
    fails = effect.activity_type.startswith("steps.") or random.random() < 0.3
    address, failure = effect.address, Failure("Outage", "down") if fails else None
    return Settled(address.incarnation, address.operation, address.attempt, _odd_payload(random), failure)
