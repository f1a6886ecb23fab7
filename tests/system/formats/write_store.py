"""Writes `format-N.tar.gz`, a small store of this release, for `test_stored_formats.py`. Never replace a released one.

It has a set of runs that were saved at a clean stop, a set that only the journal has, an event that no node has seen,
and a backup of all that. Given a folder, it only writes the store there.
"""

import asyncio
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from msgspec import structs

import callboard
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.formats import FORMAT
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.host.hosting import hosting
from callboard.sources.files import Sources

# With no roll, which would hold this machine's name.
SAVING = Settings(partitions=2, lease_sec=None, pace=Pace(interval_sec=1e6))
CRASHING = Settings(lease_sec=None, stop_grace_sec=None, pace=Pace(interval_sec=1e6))


async def begin_runs(board, kind):
    await asyncio.gather(*(board.execute("quick", {"n": n}, id=f"{kind}-quick-{n}") for n in range(24)))
    await board.emit("meters", "read", {"id": f"{kind}-meter", "value": 1})
    await board.run(f"{kind}-meter").send("read", {"value": 2}, topic="meters")
    await (await board.start("seal", id=f"{kind}-seal")).send("sign", 1, topic="external")
    await (await board.start("tally", id=f"{kind}-tally")).send("number", 4)
    await board.start("refund", {"n": 21}, id=f"{kind}-refund")
    await asyncio.sleep(0.3)  # For the activities.


async def write(data):
    sources = Sources.of(["flows"])
    for origin, draft in sources.publications.items():
        sources.publications[origin] = structs.replace(draft, file=Path(draft.file).name)
    for kind, settings in (("saved", SAVING), ("journaled", CRASHING)):
        async with hosting(sources, Clock(), settings, data=data) as hosted:
            await begin_runs(hosted.board, kind)
            if kind == "journaled":
                await hosted.node.halt()
                async with callboard.connect(data=data) as board:
                    await board.emit("meters", "read", {"id": "saved-meter", "value": 3})


def unowned(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def write_archive():
    with tempfile.TemporaryDirectory() as folder, tarfile.open(f"format-{FORMAT}.tar.gz", "w:gz") as archive:
        asyncio.run(write(folder))
        archive.add(Path(folder) / "jetstream", "store/jetstream", filter=unowned)
        backup = Path(folder) / "backup"
        subprocess.run([sys.executable, "-m", "callboard", "backup", backup, "--data", folder], check=True)
        archive.add(backup, "backup", filter=unowned)


data = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
os.chdir(Path(__file__).parent)
if data:
    asyncio.run(write(data))
else:
    write_archive()
