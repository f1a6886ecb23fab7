"""Warnings about what may happen thousands of times a second."""

import logging
import time

_INTERVAL_SEC = 10


class LimitedLog:
    """Writes at most one line in ten seconds on each subject. That line says how many were left out before it."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._subjects: dict[str, tuple[float, int]] = {}

    def warn(self, subject: str, text: str, **extra: object) -> None:
        """There must be few subjects: each is remembered for good."""
        now = time.monotonic()
        quiet_until, left_out = self._subjects.get(subject, (now, 0))
        if now < quiet_until:
            self._subjects[subject] = quiet_until, left_out + 1
            return
        self._subjects[subject] = now + _INTERVAL_SEC, 0
        self._logger.warning("%s%s", text, f" ({left_out} more since the last such line)" * bool(left_out), extra=extra)
