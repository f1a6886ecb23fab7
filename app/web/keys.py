"""What a handler can take from `request.config_dict`."""

import asyncio
from collections import Counter

from aiohttp.web import AbstractResource, AppKey

from callboard.activities.secrets.store import SecretStore
from callboard.actors.runtime.node.node import Node
from callboard.client.board import Board
from callboard.web.document_news import DocumentNews
from callboard.web.waits import Waits

Responses = Counter[tuple[AbstractResource | None, int]]
"""By route and status."""

BOARD = AppKey("board", Board)
NODE = AppKey("node", Node)
"""The node in this process. It may own only some partitions, so ask the board about runs."""
SECRETS = AppKey("secrets", SecretStore)
DOCUMENT_NEWS = AppKey("document_news", DocumentNews)
WAITS = AppKey("waits", Waits)
PUBLISHING = AppKey("publishing", asyncio.Lock)
"""Held from seeing that a name is free until it is published."""
RESPONSES: AppKey[Responses] = AppKey("responses")
WORKFLOW_LABELS: AppKey[set[str]] = AppKey("workflow_labels")
"""The workflows that the metrics name."""
