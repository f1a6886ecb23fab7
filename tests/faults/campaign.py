"""Faults, one after another, on real processes under load."""

import asyncio
import random
import time
from collections import Counter

from faults.fleet import Fleet
from faults.load import Load

PATIENCE_SEC = 120


async def campaign(folder, seed, *, is_clustered, rounds, burst, lease_sec, report=lambda _: None):
    """A round has each kind of fault once. Gives the load, which has been checked, and the count of each kind."""
    dice, done = random.Random(seed), Counter()
    async with (
        Fleet(folder, dice, is_clustered=is_clustered, lease_sec=lease_sec) as fleet,
        Load(fleet.url, burst) as load,
    ):
        for _ in range(rounds):
            for fault in dice.sample(fleet.faults, len(fleet.faults)):
                await asyncio.sleep(0.3 + dice.random())
                began = time.monotonic()
                async with asyncio.timeout(PATIENCE_SEC):
                    await fault(load)
                    await load.until_all_answer()
                done[fault.__name__] += 1
                report(f"{fault.__name__}: over after {time.monotonic() - began:.1f} s; {load.messages:,} messages")
        async with asyncio.timeout(PATIENCE_SEC):
            await load.check()
        fleet.check()
    return load, done
