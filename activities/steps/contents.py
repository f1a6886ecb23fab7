"""The kinds of document that can be uploaded, and the value that a step gets for each."""

import logging
from pathlib import PurePath
from typing import Any

import msgspec

from callboard.spec.errors import Refused
from callboard.spec.tables.csv_cleaning import NO_USE, ColumnUse
from callboard.spec.tables.csv_rows import check_csv, currency_of_amounts, read_csv

CSV, JSON, TEXT = "text/csv", "application/json", "text/plain"

_log = logging.getLogger("callboard.documents")
_BY_ENDING = {
    ".csv": CSV,
    ".tsv": CSV,
    ".json": JSON,
    ".txt": TEXT,
    ".md": TEXT,
    ".log": TEXT,
    ".pdf": "application/pdf",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".xls": "application/vnd.ms-excel",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
}
_BY_STATED_TYPE = {kind: kind for kind in _BY_ENDING.values()} | {
    "application/csv": CSV,
    "text/tab-separated-values": CSV,
    "text/markdown": TEXT,
}
# What browsers and curl say of a file that they do not know, and Windows of any CSV file.
_VAGUE_TYPES = (TEXT, "application/vnd.ms-excel")


def type_by_ending(name: str) -> str | None:
    return _BY_ENDING.get(PurePath(name).suffix.lower())


def _choose(stated: str | None, expected: str | None) -> str | None:
    known = _BY_STATED_TYPE.get((stated or "").partition(";")[0].strip().lower())
    return expected or known if known in _VAGUE_TYPES else known or expected


def later_content_type(earlier: str, stated: str | None) -> str:
    """Of a new version."""
    return _choose(stated, earlier) or earlier


def content_type_of(name: str, stated: str | None) -> str:
    found = _choose(stated, type_by_ending(name))
    if found is None:
        raise Refused(
            f"{name}: a document is CSV, JSON, text, PDF, Excel, PNG or JPEG; "
            f"state one of these types, or end its name in {', '.join(_BY_ENDING)}"
        )
    return found


def is_readable(content_type: str) -> bool:
    return content_type in (CSV, JSON, TEXT)


def check_contents(data: bytes, content_type: str, name: str) -> None:
    """Raises Refused if it is malformed."""
    if content_type == CSV:
        check_csv(_text(data, content_type, name), name)
    elif is_readable(content_type):
        value_of(data, content_type, name)


def _text(data: bytes, content_type: str, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"{name}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    if content_type != TEXT and "\0" in text:
        raise Refused(f"{name}: this is not UTF-8 text, for it holds zero bytes; save the file as UTF-8")
    return text


def currency_of(data: bytes, name: str) -> str | None:
    """Of a CSV file's amounts."""
    return currency_of_amounts(_text(data, CSV, name), name)


def value_of(data: bytes, content_type: str, name: str, use: ColumnUse = NO_USE) -> Any:
    """Of a readable type. Raises Refused."""
    text = _text(data, content_type, name)
    if content_type == TEXT:
        return text
    if content_type == CSV:
        return read_csv(text, name, use, _log.warning)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"{name}: this is not JSON: {error}") from None
