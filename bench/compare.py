"""Runs the workloads on Callboard and on its peers, and prints a table of Callboard's ratios to them."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

PEERS = Path(__file__).resolve().parent / "peers"
VARIANTS = {
    "restate": ["restate_peer.py"],
    "temporal": ["temporal_peer.py"],
    "dbos": ["dbos_peer.py"],
    "dbos-sqlite": ["dbos_peer.py", "--variant", "sqlite"],
}
# Workload, metric, label, whether more is better, and the ratio to the best peer that is aimed at.
ROWS = (
    ("steps", "throughput", "steps, workflows/s", True, 3),
    ("latency", "p50", "one workflow at a time, p50 ms", False, 2),
    ("latency", "p99", "one workflow at a time, p99 ms", False, 1),
    ("events", "throughput", "events/s", True, 6),
    ("request", "throughput", "requests/s", True, 6),
    ("request", "p50", "one request at a time, p50 ms", False, 3),
    ("request", "p99", "one request at a time, p99 ms", False, 1),
    ("fanout", "duration", "1,000 parallel activities, s", False, 5),
    ("idle", "rss_per_run", "memory per waiting run, KiB", False, 2),
)
# Workload, Callboard's variant, label, and the ratio to Restate's throughput that is aimed at on every disk.
DISK_ROWS = (
    ("fleet", "yaml", "`fleet`: events over 30,000 monitors", 6),
    ("waiting", "yaml", "`waiting`: workflows that wait for an event", 4),
    ("events", "emit", "`events`, by nats-py's JetStream publish through a trigger", 3),
    ("steps", "yaml", "`steps`", 3.5),
    ("request", "yaml", "`request`", 6),
)
CALLBOARD = [sys.executable, "callboard_peer.py"]

Figures = dict[tuple[str, str], list[float]]


def measure(command: list[str], workloads: list[str], seconds: float, figures: Figures) -> None:
    """A workload that fails says why on standard error, and leaves its cell empty."""
    arguments = [*command, f"--seconds={seconds}", *workloads]
    printed = subprocess.run(arguments, cwd=PEERS, stdout=subprocess.PIPE, text=True, check=False).stdout
    for line in map(json.loads, printed.splitlines()):
        for metric in (line, *line["more"]):
            figures[line["workload"], metric["metric"]].append(metric["value"])


def cell(values: list[float]) -> str:
    if not values:
        return "failed"
    figure = statistics.median(values)
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def verdict(ours: list[float], peers: list[list[float]], more_is_better: bool, target: float) -> str:
    theirs = [statistics.median(values) for values in peers if values]
    if not ours or not theirs or (figure := statistics.median(ours)) <= 0:
        return f" | {target}x"
    ratio = figure / max(theirs) if more_is_better else min(theirs) / figure
    return f"{ratio:.2f}x | {target}x, {'held' if ratio >= target else 'missed'}"


def name_of_disk(delay_ms: float) -> str:
    return f"With {delay_ms:g} ms an fsync" if delay_ms else "This disk"


def peer_command(name: str, tools: Path) -> list[str]:
    python = tools.resolve() / "venv/bin/python"
    if not python.exists():
        subprocess.run([PEERS / "setup", tools], stdout=sys.stderr, check=True)
    return [str(python), "-B", *VARIANTS[name]]


def compare_disks(options: argparse.Namespace) -> None:
    rows = [row for row in DISK_ROWS if row[0] in options.workloads]
    restate = peer_command("restate", options.tools)
    figures: dict[tuple[str, float], Figures] = defaultdict(lambda: defaultdict(list))
    for run, delay_ms, (workload, variant, *_) in product(range(options.runs), options.fsync_ms, rows):
        for name, command in (("callboard", [*CALLBOARD, "--variant", variant]), ("restate", restate)):
            measure([*command, f"--fsync-ms={delay_ms}"], [workload], options.seconds, figures[name, delay_ms])
            so_far = figures[name, delay_ms][workload, "throughput"]
            print(f"run {run + 1} of {options.runs}, +{delay_ms:g} ms: {workload} on {name} {so_far}", file=sys.stderr)

    disks = map(name_of_disk, options.fsync_ms)
    headings = [heading for disk in disks for heading in (f"{disk}: Callboard; Restate", "Ratio", "Target")]
    print(f"| A second | {' | '.join(headings)} |\n|{'---|' * (len(headings) + 1)}")
    for workload, _, label, target in rows:
        cells = []
        for delay_ms in options.fsync_ms:
            ours, theirs = (figures[name, delay_ms][workload, "throughput"] for name in ("callboard", "restate"))
            cells += [f"{cell(ours)}; {cell(theirs)}", verdict(ours, [theirs], True, target)]
        print(f"| {label} | {' | '.join(cells)} |")


def compare_peers(options: argparse.Namespace) -> None:
    for delay_ms in options.fsync_ms or [0]:
        compare_peers_with(options, delay_ms)


def compare_peers_with(options: argparse.Namespace, delay_ms: float) -> None:
    peer_names = list(VARIANTS) if options.peers is None else options.peers
    commands = {"callboard": CALLBOARD, "callboard-python": [*CALLBOARD, "--variant", "python"]}
    commands |= {name: peer_command(name, options.tools) for name in peer_names}
    figures: dict[str, Figures] = {name: defaultdict(list) for name in commands}
    for run in range(options.runs):
        for name, command in commands.items():
            print(f"run {run + 1} of {options.runs}: {name}", file=sys.stderr)
            measure([*command, f"--fsync-ms={delay_ms}"], options.workloads, options.seconds, figures[name])

    headings = [name_of_disk(delay_ms), *commands, "To the best peer", "Target"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for workload, metric, label, more_is_better, target in ROWS:
        if workload in options.workloads:
            ours = figures["callboard"][workload, metric]
            cells = [cell(figures[name][workload, metric]) for name in commands]
            peers = [figures[name][workload, metric] for name in peer_names]
            print(f"| {label} | {' | '.join(cells)} | {verdict(ours, peers, more_is_better, target)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(VARIANTS), help="by default all")
    parser.add_argument(
        "--fsync-ms",
        nargs="+",
        type=float,
        help="measure with each delay added to an fsync; without --peers, print throughputs beside Restate's",
    )
    parser.add_argument("--workloads", nargs="+", help="only these rows of the table")
    parser.add_argument("--runs", type=int, default=1, help="each figure is the median of this many")
    parser.add_argument("--seconds", type=float, default=10, help="how long a workload keeps starting work")
    parser.add_argument("--tools", type=Path, default=Path("/tmp/callboard-peers"), help="where peers are installed")
    options = parser.parse_args()

    is_of_disks = options.fsync_ms and options.peers is None
    rows, compare = (DISK_ROWS, compare_disks) if is_of_disks else (ROWS, compare_peers)
    known = list(dict.fromkeys(row[0] for row in rows))
    options.workloads = options.workloads or known
    if not set(options.workloads) <= set(known):
        parser.error(f"this table's workloads are {', '.join(known)}")
    compare(options)


if __name__ == "__main__":
    main()
