"""Log lines that say which run they come from."""

import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from callboard.activities.authoring.functions import activity
from callboard.actors.behaviours.messages import Start
from callboard.actors.runtime.partition.ready import TakenStep
from callboard.client.addressing import from_environment
from callboard.spec.errors import Refused
from callboard.spec.expressions import SURROUNDINGS

RUN_LOG = logging.getLogger("callboard.runs")

_LEVELS = ("debug", "info", "warning", "error")
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_MARKS = {
    "began": (logging.DEBUG, "task started"),
    "done": (logging.DEBUG, "task completed"),
    "entered": (logging.DEBUG, "entered state"),
    "failed": (logging.INFO, "task failed"),
    "logged": (logging.INFO, "value"),
    "upgraded": (logging.INFO, "upgraded to"),
    "ended": (logging.INFO, "run"),
}


def configure_logging() -> None:
    """To standard error, by CALLBOARD_LOG_LEVEL and CALLBOARD_LOG_FORMAT."""
    level = _setting("log_level", _LEVELS, "warning").upper()
    handler = logging.StreamHandler()
    handler.addFilter(add_run_id)
    handler.setFormatter(_Json() if _setting("log_format", ("text", "json"), "text") == "json" else _Text())
    logging.basicConfig(level=level, handlers=[handler])
    if level == "DEBUG":  # At that level these libraries quote what they send, credentials included.
        for library in ("aiosqlite", "botocore", "httpcore", "httpx", "mcp", "nats", "openai", "urllib3"):
            logging.getLogger(library).setLevel(logging.INFO)


def _setting(name: str, choices: tuple[str, ...], default: str) -> str:
    if (value := (from_environment(name) or default).lower()) not in choices:
        raise Refused(f"CALLBOARD_{name.upper()} must be one of {', '.join(choices)}, not {value!r}")
    return value


def add_run_id(record: logging.LogRecord) -> bool:
    """A logging filter. It sets `run_id`, and inside an activity `attempt`, on what is logged for a run."""
    fields = vars(record)
    with suppress(RuntimeError):
        attempt = activity.info()
        fields.setdefault("run_id", attempt.workflow_id)
        fields.setdefault("attempt", attempt.attempt)
    fields.setdefault("run_id", getattr(SURROUNDINGS.get(None), "id", None))
    return True


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        if (run_id := getattr(record, "run_id", None)) is None:
            return record.message
        # Ids and error messages may hold anything, and must not pass for further lines or steer a terminal.
        line = f"[{run_id}] {record.message}"
        return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS and value is not None:
                line.setdefault(name, _without_secrets(value))
        if record.exc_info or record.exc_text:
            line["exception"] = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        return json.dumps(line, default=str)


def _without_secrets(value: Any) -> Any:
    """A record's message is masked when it is made, but the fields of `extra` are added after that."""
    from callboard.activities.secrets.masks import log_masks

    text = str(value)
    return value if (masked := log_masks().in_text(text)) == text else masked


def log_step(taken: TakenStep) -> None:
    step, about = taken.step, taken.about
    if step.entry is None or about is None or about.workflow is None:
        return
    extra = {"run_id": taken.run_id, "workflow": about.workflow}
    if type(step.message) is Start:
        RUN_LOG.info("run started", extra=extra)
    for kind, name, _, detail in step.entry.marks:
        if kind in _MARKS:
            level, what = _MARKS[kind]
            RUN_LOG.log(level, "%s %s%s", what, name, f": {detail}" if detail else "", extra=extra)
    for note in step.entry.notes:
        RUN_LOG.info("%s: %s", note.kind.replace("_", " "), note.text, extra=extra)
