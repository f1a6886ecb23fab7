"""`serve --workers N`: further nodes, each a copy of this command in a process of its own.

Each reads a pipe that only this process writes to, and stops in order when that closes. So none outlives it.
"""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callboard.actors.runtime.node.node import Node

_MARK = "CALLBOARD_IS_CHILD_NODE"
_RESTART_SEC = 1
_CHECK_SEC = 0.02

_log = logging.getLogger("callboard")


def is_child_node() -> bool:
    """Ask once: the mark is taken away, so that programs which an activity starts do not inherit it."""
    return os.environ.pop(_MARK, None) is not None


def stop_with_parent() -> None:
    loop = asyncio.get_running_loop()

    def stop() -> None:
        loop.remove_reader(sys.stdin)
        signal.raise_signal(signal.SIGTERM)

    loop.add_reader(sys.stdin, stop)


class _ChildNode:
    def __init__(self) -> None:
        self.process: asyncio.subprocess.Process | None = None

    async def keep_running(self) -> None:
        while True:
            # A session of its own, or Ctrl-C and the closing pipe would be two signals, and the second ends it at once.
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "callboard", *sys.argv[1:]),
                stdin=asyncio.subprocess.PIPE,
                env=os.environ | {_MARK: "1"},
                start_new_session=True,
            )
            code = await self.process.wait()
            _log.warning("the worker process %d has ended with code %d; starting another", self.process.pid, code)
            await asyncio.sleep(_RESTART_SEC)

    async def stop(self) -> None:
        if self.process is not None and self.process.stdin is not None:
            self.process.stdin.close()
            await self.process.wait()


def _are_all_there(children: list[_ChildNode], node: Node) -> bool:
    assert node.membership is not None
    present = {heartbeat.pid for heartbeat in node.membership.others("node")}
    return all(child.process is not None and child.process.pid in present for child in children)


@asynccontextmanager
async def child_nodes_of(node: Node, size: int) -> AsyncIterator[None]:
    children = [_ChildNode() for _ in range(size)]
    supervisors = [asyncio.create_task(child.keep_running()) for child in children]
    try:
        while not _are_all_there(children, node) and not node.failed.done():  # noqa: ASYNC110 - the member list is only data.
            await asyncio.sleep(_CHECK_SEC)
        yield
    finally:
        for keeper in supervisors:
            keeper.cancel()
        if children:
            await asyncio.gather(node.hand_over(), *(child.stop() for child in children))
