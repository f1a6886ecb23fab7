"""Kills the process groups that a node leaves behind, however the node ends.

A node that is killed can do nothing itself, so this file also runs as a small process that listens on a pipe from it.
It imports only the standard library.
"""

import os
import signal
import sys
from contextlib import suppress


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _watch() -> None:
    """Each line is the number of a group that has begun or, negated, of one that has ended."""
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    for group in groups:
        kill_group(group)


if __name__ == "__main__":
    _watch()
