"""After several crashes in a row an owner takes one run at a time, which must hold none of them up."""

import asyncio

from support.rig import Link

from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.bus.store.store import Store
from callboard.host.hosting import node_on

NAPPER = """
    main:
      tasks:
        - activity: {type: builtin.delay, input: {duration: 60}}
        - wait_for: {event: {}}
        - activity: {type: note, input: {what: woken}}
"""


async def test_mail_that_is_behind_an_overdue_timer_does_not_wait_for_the_isolation_to_end(rig):
    await rig.deploy("napper", NAPPER)
    node = await rig.start_node()
    run = await rig.board.start("napper")
    await node.crash()
    await (await rig.start_node()).crash()
    rig.clock.ahead_sec = 3600
    sent = asyncio.ensure_future(run.send("up"))

    settings = Settings(lease_sec=None, pace=Pace(isolation_sec=1e6))
    async with node_on(Store(Link(rig.broker)), rig.activities, rig.clock, settings) as hosted:
        await sent
        await run.result()

        assert all(driver.partition.isolation_sec for driver in hosted.node.drivers.values())
    assert rig.calls == {"woken": 1}
