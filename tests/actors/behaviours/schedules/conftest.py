"""Gives a test a `desk`: a stage whose clock starts at a known time."""

from datetime import UTC, datetime

import pytest
from support.determinism import frozen_clock

from callboard.testing import AsyncStage

BEGINNING = datetime(2031, 3, 3, 12, 0, 0, 250_000, UTC)

JOB = """
header: {schema_version: 2.0.0, workflow_name: job}
input: {takes: 0}
main: {activity: {type: builtin.delay, input: {duration: '{{ takes }}'}}}
"""


class Desk(AsyncStage):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._node.clock._now_us = round(BEGINNING.timestamp() * 1e6)

    @property
    def schedules(self):
        return self.board.schedules

    @property
    def broker(self):
        return self._node._broker

    @property
    def runs_in_memory(self):
        return self._node.hosted.node.runs_in_memory

    async def publish(self, text, name="flow.yaml"):
        (self.folder / name).write_text(text)
        await self.deploy(self.folder / name)

    async def outage(self, seconds):
        await self.advance()
        await self._node.halt()
        self._node.clock._now_us += round(seconds * 1e6)
        await self._node.start()
        await self.advance()

    async def runs(self):
        """Oldest first: when each was due and started, in seconds from noon, and its state."""
        noon = BEGINNING.replace(microsecond=0)
        found = [
            (datetime.fromisoformat(run.id[run.id.index("-20") + 1 :]), run.started_at, run.state)
            for run in await self.board.list()
            if ":schedule-" in run.id
        ]
        return sorted((int((due - noon).total_seconds()), int((at - noon).total_seconds()), s) for due, at, s in found)

    async def fires(self):
        return [due for due, _, _ in await self.runs()]


@pytest.fixture
def desk(runner, cleanup, tmp_path):
    cleanup.enter_context(frozen_clock())
    desk = runner.run(cleanup.enter_async_context(Desk(tmp_path)))
    runner.run(desk.publish(JOB))
    return desk
