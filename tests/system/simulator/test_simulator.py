"""The simulator passes on the engine as it is, and fails when any one safeguard is taken out."""

import asyncio
from collections import Counter, deque

import pytest
from system.simulator.limits import LimitsScenario
from system.simulator.network import Server
from system.simulator.scenario import (
    ALL_CLOCKS_AHEAD,
    BLACKOUT,
    KILLER,
    LATE_SNAPSHOTS,
    OWN_CLOCKS_AHEAD,
    Violation,
    simulate,
)

from callboard.actors.runtime.driver.checked_clock import CheckedClock
from callboard.actors.runtime.driver.driver import Driver
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.node.event_barrier import EventBarrier
from callboard.actors.runtime.partition import cursors
from callboard.actors.runtime.partition.feeder import Feeder
from callboard.actors.runtime.partition.inbox import Inbox
from callboard.actors.runtime.partition.partition import Partition
from callboard.actors.runtime.partition.router import Probe, Router
from callboard.actors.runtime.partition.suspects import Suspects
from callboard.actors.runtime.partition.throttle import Throttle
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.run_store import RunStore
from callboard.actors.runtime.triggers.watermarks import Watermarks
from callboard.bus.broker import Keyspace

_SEEDS_PER_TEST = 40


@pytest.mark.parametrize("first", range(0, 120, _SEEDS_PER_TEST))
def test_no_seed_breaks_a_promise(first):
    faults = Counter()
    for seed in range(first, first + _SEEDS_PER_TEST):
        simulate(seed, faults)

    expected = {"crash", "freeze", "outage", "restore", "lost acknowledgement", "write that timed out and landed later"}
    expected |= {"step of a clock", "blackout", "late snapshot", "crash by an activity", "crash in a migration"}
    assert expected <= faults.keys()


@pytest.mark.parametrize(
    "seed",
    [2639, 2744, 3586],
    ids=["a revocation after a new grant", "handed mail after a clock step", "a request behind a future event"],
)
def test_a_rare_seed_passes(seed):
    simulate(seed)


def test_a_seed_takes_the_same_course_each_time():
    courses = [simulate(seed) for seed in (1, 2, 3, 1, 2, 3)]

    assert courses[:3] == courses[3:]
    assert len(set(courses)) == 3


def _unconditional_writes_to(*keyspaces):
    def take_out(monkeypatch):
        serve = Server.serve

        def serve_without_the_condition(server, name, *arguments):
            if name == "append" and arguments[0] in keyspaces:
                arguments = (*arguments[:3], None)
            return serve(server, name, *arguments)

        monkeypatch.setattr(Server, "serve", serve_without_the_condition)

    return take_out


def _no_mail_numbering(monkeypatch):
    take = Inbox._take_envelopes

    def take_as_new(inbox, batch, arrival, mail):
        batch.record.senders[mail.sender] = 0, arrival.stored_at_us
        return take(inbox, batch, arrival, mail)

    monkeypatch.setattr(Inbox, "_take_envelopes", take_as_new)


def _effects_before_storing(monkeypatch):
    turn, append, release, unreleased = Partition.turn, Journal.append, Driver._release, {}
    run = Driver.run

    async def run_and_be_known(driver):
        driver._journal.driver = driver
        await run(driver)

    def turn_and_remember(partition, *arguments):
        ready = turn(partition, *arguments)
        if ready.record is not None:
            unreleased[id(ready.record)] = ready
        return ready

    async def release_then_append(journal, record):
        if (ready := unreleased.pop(id(record), None)) is not None:
            await release(journal.driver, ready)
        await append(journal, record)

    async def release_unless_stored(driver, ready):
        if ready.record is None:
            await release(driver, ready)

    monkeypatch.setattr(Driver, "run", run_and_be_known)
    monkeypatch.setattr(Partition, "turn", turn_and_remember)
    monkeypatch.setattr(Journal, "append", release_then_append)
    monkeypatch.setattr(Driver, "_release", release_unless_stored)


def _no_stored_cursors(monkeypatch):
    monkeypatch.setattr(cursors, "_moved", lambda source, cursor, floors: source)


def _ticks_before_events(monkeypatch):
    def take_as_answered(router, source, *probe):
        router.probes.setdefault(source, deque()).append(Probe(*probe, until_us=0))

    monkeypatch.setattr(Router, "take_probe", take_as_answered)


def _no_check_of_the_clock(monkeypatch):
    monkeypatch.setattr(CheckedClock, "now_us", lambda clock: clock._own.now_us())


def _ticks_that_outlast_a_correction(monkeypatch):
    fire_timers = Feeder.fire_timers

    def fire_as_told(feeder, batch, slot, until_us):
        batch.now_us = max(batch.now_us, until_us)
        fire_timers(feeder, batch, slot, until_us)

    monkeypatch.setattr(Watermarks, "forget", lambda _: None)
    monkeypatch.setattr(Feeder, "fire_timers", fire_as_told)


def _calls_that_never_follow_events(monkeypatch):
    monkeypatch.setattr(Session, "follow_events", lambda _: None)


def _no_barrier_for_requests(monkeypatch):
    monkeypatch.setattr(EventBarrier, "wait", lambda _: asyncio.sleep(0))


def _removing_before_saving(monkeypatch):
    save_directory = RunStore.save_directory

    async def remove_and_save(run_store):
        await run_store.trim()
        await save_directory(run_store)

    monkeypatch.setattr(RunStore, "save_directory", remove_and_save)


def _no_suspects(monkeypatch):
    monkeypatch.setattr(Suspects, "detains", lambda *_, **__: False)


SAFEGUARDS = {
    "the fence": _unconditional_writes_to(Keyspace.JOURNAL),
    "the mail numbering": _no_mail_numbering,
    "the checkpoint's compare-and-set": _unconditional_writes_to(Keyspace.META),
    "saving before removing": _removing_before_saving,
    "trying out suspect attempts": _no_suspects,
    "storing before effects": _effects_before_storing,
    "the triggers' cursors": _no_stored_cursors,
    "ticks that wait for events": _ticks_before_events,
    "the check of a node's clock": _no_check_of_the_clock,
    "forgetting ticks": _ticks_that_outlast_a_correction,
    "calls that follow events": _calls_that_never_follow_events,
    "the barrier for plain requests": _no_barrier_for_requests,
}
SEEDS_THAT_NEED = {
    "trying out suspect attempts": KILLER,
    "ticks that wait for events": BLACKOUT,
    "the check of a node's clock": OWN_CLOCKS_AHEAD,
    "forgetting ticks": ALL_CLOCKS_AHEAD,
    "the checkpoint's compare-and-set": LATE_SNAPSHOTS,
}
LIKELY_SEEDS = {
    "trying out suspect attempts": [39],
    "forgetting ticks": [82],
    "the checkpoint's compare-and-set": [100],
    "saving before removing": [5],
}
"""They only shorten the search. A change to the engine can give any seed another course."""


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_it_fails_and_names_a_seed_without(safeguard, monkeypatch):
    SAFEGUARDS[safeguard](monkeypatch)

    with pytest.raises(Violation, match=r"seed \d+ fails") as caught:
        all(map(simulate, [*LIKELY_SEEDS.get(safeguard, ()), *SEEDS_THAT_NEED.get(safeguard, range(500))[:500]]))

    seed = int(str(caught.value).split()[1])
    print(caught.value)
    monkeypatch.undo()
    assert simulate(seed), "that seed passes with the safeguard"


def test_no_seed_exceeds_a_limit_or_leaks_a_place():
    faults = Counter()
    for seed in range(5):
        simulate(seed, faults, LimitsScenario)

    assert {"crash", "cancel of a queued run", "retry of a failed run"} <= faults.keys()


def test_it_fails_if_an_attempt_gives_its_place_back_too_soon(monkeypatch):
    monkeypatch.setattr(Throttle, "begun", Throttle.release)

    with pytest.raises(Violation, match=r"most_at_once|most_in_a_second"):
        all(simulate(seed, kind=LimitsScenario) for seed in range(20))
