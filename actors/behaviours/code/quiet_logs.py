"""Drops what workflow code logs while it repeats what it has done before."""

import asyncio
import logging
from functools import cache
from typing import Any

from callboard.spec.program.code import NoLoop

_QUIET_LOOP: Any = NoLoop()
_BELOW_EVERY_HANDLER = logging.NOTSET - 1


@cache
def quiet_loop() -> Any:
    """Code that has this for its event loop is not heard.

    A filter would have to be put on every handler, and `logging.disable` would silence other threads too.
    """
    make_record = logging.getLogRecordFactory()

    def make_quiet_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if asyncio._get_running_loop() is _QUIET_LOOP:
            record.levelno = _BELOW_EVERY_HANDLER
        return record

    logging.setLogRecordFactory(make_quiet_record)
    return _QUIET_LOOP
