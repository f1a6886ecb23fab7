"""`make faults ARGS=SEED`: the long campaign, on one server and then on three, with default settings."""

import sys
import tempfile

import uvloop
from faults.campaign import campaign

seed = int(sys.argv[1]) if sys.argv[1:] else 1
for is_clustered, rounds in ((False, 11), (True, 5)):
    with tempfile.TemporaryDirectory() as folder:
        terms = {"is_clustered": is_clustered, "rounds": rounds, "burst": 40, "lease_sec": 5}
        load, done = uvloop.run(campaign(folder, seed, **terms, report=lambda line: print(line, flush=True)))
    print(f"{'Three servers' if is_clustered else 'One server'}: {done.total()} faults {dict(done)}")
    print(f"{load.messages:,} acknowledged messages, none lost, doubled or reordered; {len(load.jobs):,} jobs finished")
    print(f"{len(load.calls):,} unsafe calls, none made twice; {load.cut_off:,} were cut off and failed", flush=True)
