"""Labels: short texts by name, by which an operator finds runs."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from callboard.spec.errors import PermanentError
from callboard.spec.limits import LABEL_LENGTH, LABELS
from callboard.spec.wording import brief

Labels = dict[str, str]
"""Runs, messages and rows share them, so none is ever changed in place."""

_NAME = re.compile(r"\w[\w./-]{0,62}")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def with_labels(labels: Labels, changes: Mapping[Any, Any]) -> Labels:
    """A copy with those set, and without those that are given as None. Raises PermanentError."""
    changed = labels.copy()
    for name, value in changes.items():
        if not isinstance(name, str) or not _is_name(name):
            rule = "up to 63 letters, digits and '_', and after the first also '.', '/' and '-'"
            raise _refusal(f"{brief(name)} cannot be the name of a label, which has {rule}")
        if value is None:
            changed.pop(name, None)
        else:
            changed[name] = _text_of(name, value)
    if len(changed) > LABELS.value:
        raise _refusal(LABELS.exceeded_by("the run"))
    return changed


@lru_cache(maxsize=1024)
def _is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def _text_of(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str | int | float | Decimal | UUID):
        raise _refusal(f"the label {name!r} must be text, a number or a boolean, not {brief(value)}")
    try:
        text = str.__str__(value) if isinstance(value, str) else str(value)  # An enum's own would give its name.
    except ValueError:  # A number with too many digits.
        text = None
    if text is None or len(text) > LABEL_LENGTH.value:
        raise _refusal(LABEL_LENGTH.exceeded_by(f"the label {name!r}"))
    if not text.isascii() and _SURROGATE.search(text):
        raise _refusal(f"the label {name!r} is not valid Unicode")
    return text


def _refusal(message: str) -> PermanentError:
    return PermanentError(message, "ValueError")
