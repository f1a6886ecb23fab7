"""What the API, the dashboard and the metrics say of a trigger that has been stopped."""

from callboard.actors.runtime.run import watchdog
from callboard.spec.limits import Limit

BACKTRACKING = """{triggers: [{topic: words, match_expression: '{{ bool(re.match("(a+)+$", event["data"][0])) }}'}]}"""


async def test_a_trigger_that_is_set_aside_is_shown_everywhere_until_it_is_resumed(api, monkeypatch):
    monkeypatch.setattr(watchdog, "COMPUTE_TIME", Limit(50, "milliseconds", "CALLBOARD_MAX_COMPUTE_MS"))
    await api.wfspec("picky", "main: {set: []}", BACKTRACKING)

    for _ in range(3):
        await api("POST /requests/words/seen", ["a" * 60 + "b"], 400)

    (trigger,) = await api("GET /triggers")
    assert trigger["state"] == "set_aside"
    assert "CALLBOARD_MAX_COMPUTE_MS" in trigger["reason"]
    assert "Set aside:" in await (await api.raw("GET /")).text()
    assert 'callboard_triggers{state="set_aside",workflow="picky"} 1' in await (await api.raw("GET /metrics")).text()
    await api("POST /requests/words/seen", ["a"], 503)

    assert await api("POST /triggers/picky/resume") == {"resumed": 1}
    await api("POST /requests/words/seen", ["a"])
