"""An activity whose calls outlive the node that makes them, for tests that count what was done."""

_ACTIVITY = """
import asyncio
from pathlib import Path

from callboard import Retry, WorkflowError, activity


@activity(retry=Retry(max_attempts=1))
async def step(name: str) -> str:
    if Path(f"{name}.down").exists():
        raise WorkflowError(f"{name} is down", "Outage")
    with Path("begun").open("a") as begun:
        print(name, file=begun)
    while Path(f"{name}.slow").exists():
        await asyncio.sleep(0.01)
    with Path("done").open("a") as done:
        print(name, file=done)
    return name
"""


class Ledger:
    """`step` fails while its name is marked `down`, and does not end while it is marked `slow`."""

    def __init__(self, cli):
        self.file = cli.write("ledger.py", _ACTIVITY)
        self._folder = cli.folder

    def mark(self, name, condition):
        (self._folder / f"{name}.{condition}").touch()

    def unmark(self, name, condition):
        (self._folder / f"{name}.{condition}").unlink()

    @property
    def begun(self):
        return self._names("begun")

    @property
    def done(self):
        return self._names("done")

    def _names(self, file):
        path = self._folder / file
        return path.read_text().split() if path.exists() else []
