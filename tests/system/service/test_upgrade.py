import asyncio
import shlex

from support.manual import ROOT, block, blocks, runs

GUIDE = "docs/guides/monitors.md"
MONITORS = 10_000

MONITOR = """
header:
  schema_version: 2.0.0
  workflow_name: meter
  metadata:
    triggers: [{topic: default, workflow_id: 'meter:{{ event["data"]["id"] }}', action: start_or_deliver}]
context: {seen: []}
main:
  state_machine:
    initial_state: idle
    states:
      - {name: idle}
      - {name: active, timeout_sec: '{{ 86400 + len(seen) }}'}
    transitions:
      - {from_state: idle, to_state: active, trigger: {event_type: reading, action: &note {set: [{seen: '{{ seen + [event["data"]["n"]] }}'}]}}}
      - {trigger: {event_type: reading, action: *note}}
"""  # noqa: E501
NEXT = MONITOR.replace("active", "armed").replace("86400", "999").replace("{seen: []}", "{seen: [], unit: kWh}")


async def in_portions(calls):
    calls, results = iter(calls), []
    while portion := [call for _, call in zip(range(1000), calls, strict=False)]:
        results += await asyncio.gather(*portion)
    return results


async def test_ten_thousand_monitors_move_under_traffic_and_keep_their_state_deadlines_and_events(cli, serve, until):
    node = serve(cli.write("meter.yaml", MONITOR))
    board = await node.board()
    sent = [[0] for _ in range(MONITORS)]

    async def triggers_have_caught_up():
        return not any(found.lag for found in await board.triggers()) and len(await board.list()) == MONITORS

    async def statuses():
        await until(triggers_have_caught_up)
        return await in_portions(board.run(f"meter:{n}").status(variables=True) for n in range(MONITORS))

    await in_portions(board.emit("default", "reading", {"id": n, "n": 0}) for n in range(MONITORS))
    before = await statuses()
    await board.deploy(cli.folder / cli.write("meter.yaml", NEXT))

    upgrade, count = node.begin("upgrade", "meter", "--map-state", "active=armed"), 0
    while upgrade.process.poll() is None:
        burst = [(n * 7919 % MONITORS, n) for n in range(count + 1, count + 21)]
        await asyncio.gather(*(board.emit("default", "reading", {"id": meter, "n": n}) for meter, n in burst))
        for meter, count in burst:
            sent[meter].append(count)
        await asyncio.sleep(0.02)

    report = upgrade.output
    assert (len(set(report["upgraded"])), report["pending"], report["misfits"]) == (MONITORS, [], {})
    node.restart()
    board = await node.board()
    for old, new, seen in zip(before, await statuses(), sent, strict=True):
        assert (new.version, new.machine_state, new.variables) == ("2", "armed", {"seen": seen, "unit": "kWh"})
        assert (new.started_at, new.waiting[0].until) == (old.started_at, old.waiting[0].until)
    assert {found.version for found in await board.list()} == {"2"}


async def test_a_busy_run_moves_when_it_comes_to_rest_even_across_a_kill(cli, serve):
    busy = MONITOR.replace("{name: idle}", "{name: idle, on_enter: {wait_for: {event: {topic: gate}}}}")
    node = serve(cli.write("meter.yaml", busy))
    board = await node.board()
    for name in ("fits", "misfit"):
        await board.start("meter", id=name)
    await board.deploy(cli.folder / cli.write("meter.yaml", busy.replace("idle", "new")))
    assert (await board.upgrade("meter", id="fits", map_state={"idle": "new"}, patience=0)).pending == ["fits"]
    assert (await board.upgrade("meter", id="misfit", patience=0)).pending == ["misfit"]

    node.restart()
    board = await node.board()
    assert (await board.run("fits").status()).is_upgrading
    for name in ("fits", "misfit"):
        await board.run(name).send("open", topic="gate")

    fits, misfit = [await board.run(name).status() for name in ("fits", "misfit")]
    assert (fits.version, fits.machine_state, fits.is_upgrading) == ("2", "new", False)
    assert (misfit.version, misfit.machine_state) == ("1", "idle")
    assert "--map-state idle=NEW" in misfit.upgrade_refusal


def test_upgrade_refuses_what_it_cannot_understand(cli, serve):
    node = serve(cli.write("meter.yaml", MONITOR))

    assert "did you mean 'meter'" in node("upgrade", "metre").refusal
    assert "the newest is 1" in node("upgrade", "meter", "--to", "7").refusal
    assert "OLD=NEW" in node("upgrade", "meter", "--map-state", "idle").refusal
    assert node("upgrade", "meter").output["upgraded"] == []


@runs(serving=block(GUIDE, "callboard serve"), sessions=blocks(GUIDE, "console"))
def test_the_guide_to_monitors_prints_what_it_shows(cli, serve, serving, sessions):
    (cli.folder / "examples").symlink_to(ROOT / "examples")
    node = serve(*shlex.split(serving.text.removeprefix("callboard serve ")))
    before_the_kill, after_it = sessions

    node.follow(before_the_kill)
    node.restart()
    node.follow(after_it)
