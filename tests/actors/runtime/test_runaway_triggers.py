"""A trigger whose expression runs away is set aside, and loses no event."""

import pytest
from support.rig import COUNTER, until

from callboard.actors.runtime.catalog.circuit_breaker import CircuitBreaker
from callboard.actors.runtime.run import watchdog
from callboard.spec.limits import Limit

BACKTRACKING, MENDED, BAD = "(a+)+$", "a+b?$", "a" * 60 + "b"


@pytest.fixture
def overruns(monkeypatch):
    """Gains an item each time that a trigger runs away."""
    noted, note = [], CircuitBreaker.note_overrun
    monkeypatch.setattr(watchdog, "COMPUTE_TIME", Limit(50, "milliseconds", "CALLBOARD_MAX_COMPUTE_MS"))
    monkeypatch.setattr(CircuitBreaker, "note_overrun", lambda *given: noted.append(note(*given)))
    return noted


async def deploy(rig, pattern, idle_triggers=0):
    """The run `picky` gets the events that fit the pattern, and `all` gets each."""
    deliver = "topic: default, action: deliver"
    fits = f"""'{{{{ bool(re.match("{pattern}", event["data"])) }}}}'"""
    triggers = [
        f"{{{deliver}, workflow_id: picky, match_expression: {fits}}}",
        f"{{{deliver}, workflow_id: all}}",
        *["{topic: default, match_expression: '{{ False }}'}"] * idle_triggers,
    ]
    await rig.deploy("counter", COUNTER, f"metadata: {{triggers: [{', '.join(triggers)}]}}")


async def begin(rig, idle_triggers=0):
    await deploy(rig, BACKTRACKING, idle_triggers)
    node = await rig.start_node()
    return node, await rig.board.start("counter", id="picky"), await rig.board.start("counter", id="all")


async def emit(rig, *words):
    for word in words:
        await rig.board.emit("default", "add", word)
    await rig.board.list()


async def is_set_aside(rig):
    return (await rig.board.triggers())[0].state == "set_aside"


@pytest.mark.parametrize("idle_triggers", [0, 5], ids=["among few", "among many"])
async def test_it_stays_aside_across_a_crash_and_gets_its_events_once_mended(rig, overruns, caplog, idle_triggers):
    node, picky, every = await begin(rig, idle_triggers)
    words = ["a", *[BAD] * 5, "aa"]

    await emit(rig, *words)
    await until(lambda: is_set_aside(rig))
    await node.crash()
    await rig.start_node()
    await emit(rig, BAD)

    assert len(overruns) == 3
    assert ["counter.yaml:1:" in record.getMessage() for record in caplog.records] == [True, True], "once for each node"
    assert [trigger.state for trigger in await rig.board.triggers()][:2] == ["set_aside", "live"]
    assert [await picky.request("tell"), await every.request("tell")] == [["a"], [*words, BAD]]

    await deploy(rig, MENDED, idle_triggers)
    await rig.board.dead_letters.resend()

    assert [await picky.request("tell"), await every.request("tell")] == [[*words, BAD]] * 2
    assert not await is_set_aside(rig)


async def test_it_can_be_resumed_as_it_is(rig, overruns):
    _, picky, _ = await begin(rig)
    await emit(rig, BAD, BAD, BAD)
    await until(lambda: is_set_aside(rig))

    assert await rig.board.resume_triggers("counter") == 1
    await emit(rig, BAD, "a")

    assert await picky.request("tell") == ["a"]


async def test_events_that_run_away_only_now_and_then_do_not_stop_it(rig, overruns):
    _, picky, _ = await begin(rig)

    await emit(rig, BAD, BAD)
    rig.clock.ahead_sec = 3601
    await emit(rig, BAD, "a")

    assert len(overruns) == 3
    assert await picky.request("tell") == ["a"]
