"""Runs six of the workloads on Callboard and on each peer, and prints Callboard's ratio to the best of them."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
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

Figures = dict[tuple[str, str], list[float]]


def measure(command: list[str], workloads: list[str], figures: Figures) -> None:
    """A workload that fails says why on standard error, and leaves its cell empty."""
    printed = subprocess.run([*command, *workloads], cwd=PEERS, stdout=subprocess.PIPE, text=True, check=False).stdout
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


def main() -> None:
    all_workloads = list(dict.fromkeys(row[0] for row in ROWS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=all_workloads, default=all_workloads)
    parser.add_argument("--peers", nargs="*", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--runs", type=int, default=1, help="each figure is the median of this many")
    parser.add_argument("--tools", type=Path, default=Path("/tmp/callboard-peers"), help="where peers are installed")
    options = parser.parse_args()

    python = options.tools.resolve() / "venv/bin/python"
    if options.peers and not python.exists():
        subprocess.run([PEERS / "setup", options.tools], stdout=sys.stderr, check=True)
    commands = {"callboard": [sys.executable, "callboard_peer.py"]}
    commands["callboard-python"] = [*commands["callboard"], "--variant", "python"]
    commands |= {name: [str(python), "-B", *VARIANTS[name]] for name in options.peers}
    figures: dict[str, Figures] = {name: defaultdict(list) for name in commands}
    for run in range(options.runs):
        for name, command in commands.items():
            print(f"run {run + 1} of {options.runs}: {name}", file=sys.stderr)
            measure(command, options.workloads, figures[name])

    print(f"| | {' | '.join(commands)} | To the best peer | Target |\n|{'---|' * (len(commands) + 3)}")
    for workload, metric, label, more_is_better, target in ROWS:
        if workload in options.workloads:
            ours = figures["callboard"][workload, metric]
            cells = [cell(figures[name][workload, metric]) for name in commands]
            peers = [figures[name][workload, metric] for name in options.peers]
            print(f"| {label} | {' | '.join(cells)} | {verdict(ours, peers, more_is_better, target)} |")


if __name__ == "__main__":
    main()
