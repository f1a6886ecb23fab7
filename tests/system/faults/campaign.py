"""Faults, one after another, on real processes under load."""

import asyncio
import random
import time
from collections import Counter, defaultdict

from system.faults.fleet import Fleet
from system.faults.load import Load

PATIENCE_SEC = 120


async def campaign(folder, seed, terms, *, burst, seconds=0, only=None, report=lambda _: None, **fleet_options):
    """A round has each kind of fault once, and rounds are begun for that many seconds.

    Gives the load, which has been checked, the count of each kind, and for how long each lost leader held work up.
    """
    dice, done, hold_ups = random.Random(seed), Counter(), defaultdict(list)
    async with Fleet(folder, dice, terms, **fleet_options) as fleet, Load(fleet.url, burst) as load:
        faults = [fault for fault in fleet.faults if only is None or fault.__name__ in only]
        assert faults, f"the faults are {[fault.__name__ for fault in fleet.faults]}"
        last_start = time.monotonic() + seconds
        while not done or time.monotonic() < last_start:
            for fault in dice.sample(faults, len(faults)):
                await asyncio.sleep(0.3 + dice.random())
                began = time.monotonic()
                async with asyncio.timeout(PATIENCE_SEC):
                    hold_up = await fault(load)
                    await load.until_all_answer()
                    await load.until_all_go_on()
                done[fault.__name__] += 1
                line = f"{fault.__name__}: over after {time.monotonic() - began:.1f} s; {load.messages:,} messages"
                if hold_up is not None:
                    hold_ups[fault.__name__].append(hold_up)
                    line += f"; {hold_up.work} was held up for {hold_up.seconds:.1f} s"
                    line += f", and the elections took {hold_up.elections_sec:.1f} s"
                report(line)
        async with asyncio.timeout(PATIENCE_SEC):
            await load.check()
        fleet.check()
    return load, done, hold_ups
