"""`python wrong_clock.py FILE ARGUMENTS` is `callboard ARGUMENTS`, with a wall clock that FILE sets ahead or back.

The machine's own clock stays as it is. So does the steady one, as when a real clock is stepped.
"""

import mmap
import sys
import time
from pathlib import Path


class ClockError:
    """In nanoseconds, shared between processes."""

    def __init__(self, path):
        with Path(path).open("a+b") as file:
            file.truncate(8)
            self.cell = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def set(self, seconds):
        self.cell[0] = round(seconds * 1e9)


if __name__ == "__main__":
    error, true_ns = ClockError(sys.argv.pop(1)).cell, time.time_ns
    time.time_ns = lambda: true_ns() + error[0]
    time.time = lambda: time.time_ns() / 1e9

    from callboard.cli import main

    main()
