"""Writes `format-1-queues.tar.gz`. Run it with release 0.1.0, whose modules it imports.

Its store has three queues of a trigger's limit, each with one run under way and four starts behind that. One was saved
at a clean stop, one is only in the journal, and one was parked for its size.
"""

import asyncio
import os
import tarfile
import tempfile
from pathlib import Path

os.environ["CALLBOARD_MAX_STATE_BYTES"] = "20000"

from msgspec import structs

from callboard.actors.runtime.clock import Clock
from callboard.actors.runtime.settings import Pace, Settings
from callboard.hosting import hosting
from callboard.sources import Sources

JOB = """
header:
  schema_version: 2.0.0
  workflow_name: job
  metadata:
    triggers:
      - topic: jobs
        workflow_id: '{{ event["data"]["key"] }}-{{ event["data"]["n"] }}'
        limit: {key: '{{ event["data"]["key"] }}', running: 1, per_sec: 1000}
input: {n: 0, padding: ''}
output: '{{ n }}'
main: {wait_for: {event: {}}}
"""
SAVING = Settings(partitions=2, lease_sec=None, pace=Pace(interval_sec=1e6))
CRASHING = Settings(lease_sec=None, stop_grace_sec=None, pace=Pace(interval_sec=1e6))


async def write(data, file):
    sources = Sources.of([file])
    for origin, draft in sources.publications.items():
        sources.publications[origin] = structs.replace(draft, file=file.name)
    for paddings, settings in (({"saved": 0, "parked": 9000}, SAVING), ({"journaled": 0}, CRASHING)):
        async with hosting(sources, Clock(), settings, data=data) as hosted:
            for key, padding in paddings.items():
                for n in range(5):
                    await hosted.board.emit("jobs", "due", {"key": key, "n": n, "padding": "x" * padding * n})
            await asyncio.sleep(0.3)
            if settings is SAVING:
                job = hosted.board.run("parked-0")
                queue = (await job.beginning((await job.status()).started_at)).parent
                assert (await hosted.board.run(queue).status()).state == "parked"
            else:
                await hosted.node.halt()


def unowned(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    (folder / "job.yaml").write_text(JOB)
    asyncio.run(write(folder / "store", folder / "job.yaml"))
    with tarfile.open(Path(__file__).with_name("format-1-queues.tar.gz"), "w:gz") as archive:
        archive.add(folder / "store" / "jetstream", "store/jetstream", filter=unowned)
