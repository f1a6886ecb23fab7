"""Finds the placeholders in SQL text, leaving strings, quoted names and comments as they are."""

import re
from functools import lru_cache

from msgspec import Struct

_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_PARTS = re.compile(
    rf"""
    (?P<inert> {_COMMENT} | \b[eE]'(?:[^'\\]|\\.|'')*+'? | '[^']*'? | "[^"]*"? | `[^`]*`
        | (?<![\w$])(?P<quote>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=quote)|\Z) )
    | (?P<in>\b[iI][nN]\s+)? (?: (?<![:\w\\]):(?P<name>\w+) | (?<![\w$])\$(?P<number>[0-9]+) ) (?P<cast>(?=:))?
    """,
    re.VERBOSE | re.DOTALL,
)
_SELECT = re.compile(rf"(?:\s|{_COMMENT})*+select\b", re.IGNORECASE | re.DOTALL)
_MORE_THAN_A_READ = re.compile(r"\binto\b|;\s*\S", re.IGNORECASE)
_LOOKS_LIKE_A_PLACEHOLDER = re.compile(r"(?<![:\w\\]):(?=\w)")


class Statement(Struct, frozen=True):
    text: str
    """In SQLAlchemy's notation, where `$1` is `:1`."""
    names: frozenset[str]
    lists: frozenset[str]
    """The names that stand for a whole list, as in `IN :ids`."""
    is_one_select: bool


def starts_with_select(written: str) -> bool:
    return _SELECT.match(written) is not None


@lru_cache(maxsize=512)
def statement_of(written: str, *, numbered: bool) -> Statement:
    """Placeholders are `$1` if `numbered`, and `:name` if not."""
    names, lists = set(), set()

    def rewrite(part: re.Match[str]) -> str:
        name = part["number" if numbered else "name"]
        if name is None:
            return _LOOKS_LIKE_A_PLACEHOLDER.sub(r"\\:", part[0])
        names.add(name)
        if part["in"]:
            lists.add(name)
        # SQLAlchemy does not see a placeholder that a cast follows directly.
        return f"{part['in'] or ''}:{name}{'' if part['cast'] is None else ' '}"

    text = _PARTS.sub(rewrite, written)
    is_one_select = starts_with_select(written) and not _MORE_THAN_A_READ.search(_PARTS.sub("?", written))
    return Statement(text, frozenset(names), frozenset(lists), is_one_select)
