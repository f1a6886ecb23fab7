"""A value that a person edits as JSON. What they leave alone stays as it was, also where JSON has no form for it."""

from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.values.json_form import json_form, json_text


def text_to_edit(value: Any) -> str:
    try:
        return json_text(value, indent=2)
    except (ValueError, WorkflowError):  # A number or a range that is too long to write out.
        return ""


def is_unchanged(edited: Any, original: Any) -> bool:
    return text_to_edit(edited) == text_to_edit(original)  # To Python, 1 equals True.


def with_types_of(original: Any, edited: Any) -> Any:
    if is_unchanged(edited, original):
        return original
    if isinstance(original, dict) and isinstance(edited, dict):
        keys = {next(iter(json_form({key: None}))): key for key in original}
        are_numbers = bool(original) and all(type(key) is int for key in original)
        return {
            keys.get(text, _as_number(text) if are_numbers else text): (
                with_types_of(original[keys[text]], item) if text in keys else item
            )
            for text, item in edited.items()
        }
    if isinstance(original, list | tuple) and isinstance(edited, list):
        return [*map(with_types_of, original, edited), *edited[len(original) :]]
    return edited


def _as_number(text: str) -> int | str:
    return int(text) if text.isascii() and text.removeprefix("-").isdecimal() and len(text) < 20 else text
