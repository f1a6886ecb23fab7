"""`make simulate ARGS="FIRST [COUNT]"`: plays those seeds on every core, and prints each that fails."""

import multiprocessing
import sys
from collections import Counter

from system.simulator.limits import LimitsScenario
from system.simulator.scenario import Scenario, Violation, simulate

# What earlier seeds leave behind slows the collector down, so a process plays only this many.
SEEDS_A_PROCESS = 50


def play(seed):
    faults = Counter()
    try:
        return faults, sum(simulate(seed, faults, kind)[1] for kind in (Scenario, LimitsScenario))
    except Violation as violation:
        print(violation, flush=True)
        return faults, None


first, count = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
seeds = range(first, first + count)
with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
    endings = pool.map(play, seeds, SEEDS_A_PROCESS)
failed = [seed for seed, (_, seconds) in zip(seeds, endings, strict=True) if seconds is None]
simulated_sec = sum(seconds or 0 for _, seconds in endings)
print(f"{count - len(failed):,} of {count:,} seeds passed, in {simulated_sec:,.0f} simulated seconds; failed: {failed}")
for fault, times in sum((faults for faults, _ in endings), Counter()).most_common():
    print(f"{times:>10,} {fault}")
sys.exit(bool(failed))
