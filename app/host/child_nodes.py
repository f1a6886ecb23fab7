"""`serve --workers N`: further nodes, each a `callboard serve` in a process of its own.

Each reads a pipe that only this process writes to, and stops in order when that closes. So none outlives it.
"""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from types import ModuleType

from msgspec import Struct

from callboard.actors.runtime.node.node import Node
from callboard.host.node_settings import NodeOptions, arguments_of
from callboard.sources.files import Source
from callboard.sources.modules import word_for
from callboard.spec.errors import Refused
from callboard.spec.program.code import Workflow

_MARK = "CALLBOARD_IS_CHILD_NODE"
_RESTART_SEC = 1
_CHECK_SEC = 0.02
_REFUSED = 2

_log = logging.getLogger("callboard")


class ChildCommand(Struct, frozen=True):
    arguments: Sequence[str]
    environment: dict[str, str] = {}


def command_for(sources: Sequence[Source], options: NodeOptions, places: Mapping[str, object]) -> ChildCommand:
    """For the children of a node in a user's program. `places` go in variables, since a URL may hold a token."""
    if is_child_node():
        raise Refused('a further node process has imported this; put it under `if __name__ == "__main__":`')
    environment = {f"CALLBOARD_{name.upper()}": str(value) for name, value in places.items() if value is not None}
    # The Python client reads no profile, so its children must not either.
    environment |= {"CALLBOARD_CONFIG": f"{os.devnull}/config.json", "CALLBOARD_PROFILE": ""}
    environment["PYTHONPATH"] = os.pathsep.join(folder or "." for folder in sys.path)
    return ChildCommand(["serve", *arguments_of(options), "--", *map(_word_for, sources)], environment)


def _word_for(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, ModuleType):
        return word_for(source)
    function = source.function if isinstance(source, Workflow) else source
    module = sys.modules.get(function.__module__)
    if module is None or not any(value is source for value in vars(module).values()):
        raise Refused(f"with workers=, {function.__qualname__} must stand at the top of its module, for them to import")
    return word_for(module)


@cache
def is_child_node() -> bool:
    """The mark is taken away, so that programs which an activity starts do not inherit it."""
    return os.environ.pop(_MARK, None) is not None


def stop_with_parent() -> None:
    loop = asyncio.get_running_loop()

    def stop() -> None:
        loop.remove_reader(sys.stdin)
        signal.raise_signal(signal.SIGTERM)

    loop.add_reader(sys.stdin, stop)


class _ChildNode:
    def __init__(self, command: ChildCommand) -> None:
        self.command = command
        self.process: asyncio.subprocess.Process | None = None
        self.was_refused = False

    async def keep_running(self) -> None:
        while True:
            # A session of its own, or Ctrl-C and the closing pipe would be two signals, and the second ends it at once.
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "callboard", *self.command.arguments),
                stdin=asyncio.subprocess.PIPE,
                env=os.environ | self.command.environment | {_MARK: "1"},
                start_new_session=True,
            )
            code = await self.process.wait()
            self.was_refused = code == _REFUSED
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
async def child_nodes_of(node: Node, size: int, command: ChildCommand) -> AsyncIterator[None]:
    children = [_ChildNode(command) for _ in range(size)]
    supervisors = [asyncio.create_task(child.keep_running()) for child in children]
    try:
        while not _are_all_there(children, node) and not node.failed.done():
            if any(child.was_refused for child in children):
                raise Refused("a further node process could not start, and has printed why")
            await asyncio.sleep(_CHECK_SEC)
        yield
    finally:
        for supervisor in supervisors:
            supervisor.cancel()
        if children:
            await asyncio.gather(node.hand_over(), *(child.stop() for child in children))
