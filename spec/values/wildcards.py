"""Patterns with one wildcard, which stands for any run of characters."""


def fits(pattern: str, text: str, wildcard: str = "*") -> bool:
    """It never backtracks, so no pattern is slow."""
    first, *rest = pattern.split(wildcard)
    if not rest:
        return text == first
    start, end = len(first), len(text) - len(rest[-1])
    if start > end or not text.startswith(first) or not text.endswith(rest[-1]):
        return False
    for part in rest[:-1]:
        if (start := text.find(part, start, end)) < 0:
            return False
        start += len(part)
    return True
