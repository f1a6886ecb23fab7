"""Stored values as JSON, for whoever is outside: a run's result, a request body."""

import json
import math
from base64 import b64encode
from datetime import date, time, timedelta
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import EXPRESSION_WORK


def json_form(value: Any) -> Any:
    """The same value in JSON's own types. Raises WorkflowError for a range too long to write out."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {_key_text(key): json_form(item) for key, item in value.items()}
    if isinstance(value, range) and value[EXPRESSION_WORK.value :]:
        raise WorkflowError(EXPRESSION_WORK.exceeded_by(repr(value)), "ValueError")
    if isinstance(value, list | tuple | range | set | frozenset):
        return [json_form(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return str(value)


def _key_text(key: Any) -> str:
    return json.dumps(key) if key is None or isinstance(key, int | float) else str(key)
