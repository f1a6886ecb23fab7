"""An activity that crashes whichever node makes it, among sound ones. Its run alone must be parked, and be whole."""

import asyncio

from system.simulator.loop import current_process

from callboard.actors.runtime.partition.suspects import crashes_nodes
from callboard.spec.program.activities import ActivityType, RetryPolicy, Terms

_MOST_CRASHES = 14
_PATIENCE_SEC = 1000


class Killer:
    def __init__(self, cluster):
        self.crashes = 0
        self._cluster = cluster
        self._is_mended = False
        terms = Terms(RetryPolicy(max_attempts=1, timeout_sec=None))
        self.activity = ActivityType(name="convert", fields=None, terms=lambda _: terms, execute=self._convert)

    async def _convert(self, given, _):
        await asyncio.sleep(given["seconds"])
        if given["is_bad"] and not self._is_mended:
            cluster, process = self._cluster, current_process()
            self.crashes += 1
            process.freeze()
            cluster.members = [member for member in cluster.members if member.process is not process]
            self._crashed.set()
            await asyncio.Event().wait()

    async def hunt(self):
        self._crashed = asyncio.Event()
        supervisor = asyncio.create_task(self._restart_nodes())
        async with asyncio.timeout(_PATIENCE_SEC):
            await self._cluster.as_client(self._upload)
        supervisor.cancel()

    async def _restart_nodes(self):
        restarted = 0
        while await self._crashed.wait():
            self._crashed.clear()
            await asyncio.sleep(self._cluster.dice.choice((0, 1, 6)))
            while restarted < self.crashes:
                restarted += 1
                self._cluster.start("node")

    async def _upload(self, board):
        dice = self._cluster.dice

        def sound_files():
            return [(dice.choice((0, 0.3, 4, 12)), False) for _ in range(dice.choice((1, 3)))]

        files = [*sound_files(), (dice.choice((0, 0, 0.3, 3)), True)]
        dice.shuffle(files)
        sound = [await board.start("upload", sound_files(), id=f"sound-{number}") for number in range(3)]
        results = asyncio.gather(*(run.result() for run in sound))
        culprit = await board.start("upload", files, id="culprit")
        while (status := await culprit.status()).state == "running":
            assert self.crashes <= _MOST_CRASHES, "the activity kills node after node"
            await asyncio.sleep(2)
        assert status.reason == crashes_nodes("convert").reason, status
        crashes = self.crashes
        await results
        assert self.crashes == crashes, "a parked run went on killing nodes"
        self._is_mended = True
        await culprit.retry()
        assert await culprit.result() == len(files)
