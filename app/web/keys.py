"""What a handler can take from `request.config_dict`."""

from aiohttp.web import AppKey

from callboard.actors.runtime.node import Node
from callboard.client import Board

BOARD = AppKey("board", Board)
NODE = AppKey("node", Node)
"""The node in this process. It may own only some partitions, so ask the board about runs."""
