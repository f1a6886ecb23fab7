"""`make simulate ARGS="FIRST [COUNT]"`: plays those seeds, and prints each that fails."""

import sys
from collections import Counter

from simulator.scenario import Violation, simulate

first, count = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
faults, failed, seconds = Counter(), [], 0.0
for seed in range(first, first + count):
    try:
        seconds += simulate(seed, faults)[1]
    except Violation as violation:
        failed.append(seed)
        print(violation, flush=True)
print(f"{count - len(failed):,} of {count:,} seeds passed, in {seconds:,.0f} simulated seconds; failed: {failed}")
for fault, times in faults.most_common():
    print(f"{times:>10,} {fault}")
sys.exit(bool(failed))
