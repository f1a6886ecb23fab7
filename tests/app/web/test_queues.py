"""Limits, as the API and the metrics show them."""

WAITER = "main: {wait_for: {event: {}}}"
TWICE = """
    main:
      loop:
        in: [1, 2]
        do: {activity: {type: builtin.state.list_namespaces, options: {rate: 1/d}}}
"""


async def test_a_start_is_queued_with_its_priority_until_the_queue_is_full(api):
    await api.wfspec("export", WAITER, "{limit: {running: 1, max_queued: 1}}")

    answers = [await api("POST /workflows/export/execute", {"id": name, "priority": 4}, 202) for name in "ab"]
    await api("POST /workflows/export/execute", {}, 429)
    await api("POST /workflows/export/execute", {"priority": "high"}, 400)

    assert [answer["status"] for answer in answers] == ["running", "queued"]
    await api.reaches("b", "queued")
    (queue,) = await api("GET /queues?name=export")
    assert (queue["queued"], queue["holders"], (await api.board.run("b").status()).priority) == (1, ["a"], 4)
    assert await api("GET /queues?name=other") == []


async def test_an_attempt_that_waits_under_a_rate_is_counted(api, until):
    await api.wfspec("twice", TWICE)
    await api.start("twice")

    await until(lambda: api("GET /queues"))

    assert "callboard_attempts_queued 1.0" in await (await api.raw("GET /metrics")).text()
