"""`make faults ARGS=...`: the long campaign, with the product's default settings."""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import uvloop
from system.faults.campaign import campaign
from system.faults.fleet import LONG

parser = argparse.ArgumentParser(prog="make faults ARGS=", description=__doc__)
parser.add_argument("seed", type=int, nargs="?", default=1)
parser.add_argument("--servers", type=int, choices=(1, 3), help="by default one, and then three")
parser.add_argument("--minutes", type=float, default=5, help="whole rounds are begun for this long (default: 5)")
parser.add_argument("--burst", type=int, default=40, help="messages that each sender sends at once (default: 40)")
parser.add_argument("--only", nargs="+", metavar="FAULT", help="no other faults than these")
parser.add_argument("--bound", type=float, default=10, help="seconds that a lost leader may hold work up (default: 10)")
parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the logs and stores, which are otherwise removed")
options = parser.parse_args()
if options.keep:
    options.keep.mkdir(parents=True, exist_ok=True)

is_over_the_bound = False
for servers in [options.servers] if options.servers else [1, 3]:
    began = time.monotonic()
    with nullcontext(tempfile.mkdtemp(dir=options.keep)) if options.keep else tempfile.TemporaryDirectory() as folder:
        load, done, hold_ups = uvloop.run(
            campaign(
                folder,
                options.seed,
                LONG,
                is_clustered=servers > 1,
                burst=options.burst,
                seconds=options.minutes * 60,
                only=options.only,
                report=lambda line: print(line, flush=True),
            )
        )
    print(f"{servers} server(s), {(time.monotonic() - began) / 60:.1f} minutes: {done.total()} faults {dict(done)}")
    print(f"{load.messages:,} acknowledged messages, none lost, doubled or reordered; {len(load.jobs):,} jobs finished")
    print(f"{len(load.calls):,} unsafe calls, none made twice; {load.cut_off:,} were cut off and failed")
    print(f"{load.naps:,} timers, none early by a clock that was right", flush=True)
    for fault, found in sorted(hold_ups.items()):
        seconds = [each.seconds for each in found]
        slow_elections = sum(min(each.seconds, each.elections_sec) > options.bound for each in found)
        over = sum(each > options.bound for each in seconds)
        is_over_the_bound |= bool(over)
        print(
            f"{fault} held work up for {min(seconds):.1f} to {max(seconds):.1f} s, median "
            f"{statistics.median(seconds):.1f}; {over} of {len(seconds)} over {options.bound:g} s, "
            f"in {slow_elections} of which NATS's own elections were",
            flush=True,
        )
sys.exit(is_over_the_bound)
