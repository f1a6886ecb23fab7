"""What a node, or a worker, gives its activities."""

from callboard import relays, schedules
from callboard.actors.runtime.clock import Clock
from callboard.actors.runtime.executor import Executor
from callboard.bus.store import Store
from callboard.client import Board
from callboard.sources import PathLike


def equip(executor: Executor, board: Board, data: PathLike | None) -> None:
    """`data` is the node's data folder, or None in memory."""
    executor.facilities |= {Store: board.store, Clock: board.clock, Board: board}
    executor.facilities |= relays.facilities(board) | schedules.facilities(board)
