"""The limits on what Callboard accepts. The environment variable that each one names raises it."""

import os

from msgspec import Struct

from callboard.spec.errors import Refused

_MB = 1024 * 1024

OUT_OF_MEMORY = "it asked for more memory than the node could get"


class Limit(Struct, frozen=True):
    value: int
    unit: str
    setting: str

    def exceeded_by(self, subject: str) -> str:
        """The message for something that is over this limit."""
        return f"{subject} is over the limit of {self.value:,} {self.unit} ({self.setting})"


class Overrun(BaseException):
    """Code has had too much time or memory. A replay might not, so no workflow may catch this: the run is parked."""


def _limit(setting: str, default: int, unit: str) -> Limit:
    text = os.environ.get(setting) or str(default)
    if not text.isdecimal() or int(text) == 0:
        raise Refused(f"{setting} must be a positive whole number of {unit}, not {text!r}")
    return Limit(int(text), unit, setting)


DOCUMENT_SIZE = _limit("CALLBOARD_MAX_DOCUMENT_BYTES", 4 * _MB, "bytes")
VALUE_SIZE = _limit("CALLBOARD_MAX_VALUE_BYTES", 64 * _MB, "bytes")
STATE_SIZE = _limit("CALLBOARD_MAX_STATE_BYTES", 256 * _MB, "bytes")
UNTAKEN_EVENTS = _limit("CALLBOARD_MAX_UNTAKEN_EVENTS", 100_000, "untaken events")
UNTAKEN_BYTES = _limit("CALLBOARD_MAX_UNTAKEN_BYTES", STATE_SIZE.value // 2 or 1, "bytes of untaken events")
NESTING = _limit("CALLBOARD_MAX_NESTING", 100, "levels")
RUN_ID_LENGTH = _limit("CALLBOARD_MAX_RUN_ID_LENGTH", 512, "characters")
EXPRESSION_WORK = _limit("CALLBOARD_MAX_EXPRESSION_WORK", 10_000_000, "items")
COMPUTE_TIME = _limit("CALLBOARD_MAX_COMPUTE_MS", 1500, "milliseconds")
COMPUTE_MEMORY = _limit("CALLBOARD_MAX_COMPUTE_BYTES", 1024 * _MB, "bytes")
BLOCKING_TIME = _limit("CALLBOARD_MAX_BLOCKING_MS", 3000, "milliseconds")
STEP_TIME = _limit("CALLBOARD_MAX_STEP_SECONDS", 10, "seconds")
HOOK_SIZE = _limit("CALLBOARD_MAX_HOOK_BYTES", 4 * _MB, "bytes")
UPLOAD_SIZE = _limit("CALLBOARD_MAX_UPLOAD_BYTES", 50 * _MB, "bytes")
LABELS = _limit("CALLBOARD_MAX_LABELS", 32, "labels")
LABEL_LENGTH = _limit("CALLBOARD_MAX_LABEL_LENGTH", 256, "characters")
