"""NATS subjects and their wildcards: `*` stands for one token, and a final `>` for one or more."""

import re
from collections.abc import Sequence

MAX_SUBJECT_BYTES = 2048
"""A server hangs up on a protocol line of over 4,096 bytes, and the subject has to share it."""

_TOKEN = r"[^\s\x00-\x1f\x7f\ud800-\udfff.*>]+"
_SUBJECT = re.compile(rf"(?:{_TOKEN}\.)*{_TOKEN}")
_PATTERN = re.compile(rf"(?:(?:{_TOKEN}|\*)\.)*(?:{_TOKEN}|\*|>)")
_STREAM_NAME = re.compile(_TOKEN)
_MAX_STREAM_NAME_BYTES = 255
_NAMED_PART = re.compile(r"\{([^\W\d]\w*)\}")


def is_subject(text: str) -> bool:
    """Whether a message can be sent to it."""
    return bool(_SUBJECT.fullmatch(text)) and len(text.encode()) <= MAX_SUBJECT_BYTES


def is_pattern(text: str) -> bool:
    """Whether it is a subject, with or without wildcards."""
    return bool(_PATTERN.fullmatch(text)) and len(text.encode()) <= MAX_SUBJECT_BYTES


def is_stream_name(text: str) -> bool:
    is_token = bool(_STREAM_NAME.fullmatch(text))
    return is_token and "/" not in text and "\\" not in text and len(text.encode()) <= _MAX_STREAM_NAME_BYTES


def split_named_parts(written: str) -> tuple[str, tuple[tuple[str, int], ...]]:
    """The pattern with `*` for each token of the form `{name}`, and those names with their places."""
    tokens = written.split(".")
    names = {place: found[1] for place, token in enumerate(tokens) if (found := _NAMED_PART.fullmatch(token))}
    pattern = ".".join("*" if place in names else token for place, token in enumerate(tokens))
    return pattern, tuple((name, place) for place, name in names.items())


def subject_matches(pattern: str, subject: str) -> bool:
    """A `*` or `>` in the subject is ordinary text."""
    wanted, tokens = pattern.split("."), subject.split(".")
    if len(tokens) < len(wanted) or (len(tokens) > len(wanted) and wanted[-1] != ">"):
        return False
    return all(want in (token, "*", ">") for want, token in zip(wanted, tokens, strict=False))


def subjects_overlap(a: str, b: str) -> bool:
    """Whether some subject matches both patterns."""
    ours, theirs = a.split("."), b.split(".")
    for one, other in zip(ours, theirs, strict=False):
        if ">" in (one, other):
            return True
        if one != other and "*" not in (one, other):
            return False
    return len(ours) == len(theirs)


def covering_pattern(patterns: Sequence[str]) -> str:
    """The narrowest single pattern that matches whatever any of them does; for none at all, everything."""
    split = [pattern.split(".") for pattern in patterns]
    cover: list[str] = []
    for column in zip(*split, strict=False):
        if ">" in column:
            return ".".join([*cover, ">"])
        cover.append(column[0] if len(set(column)) == 1 else "*")
    return ".".join(cover if len({len(tokens) for tokens in split}) == 1 else [*cover[:-1], ">"])
