"""Amounts of memory as people write them: `512MB`, `2G`, `1.5 GiB`."""

import re

from callboard.spec.wording import brief

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])i?)?b?")
_PREFIXES = (None, "k", "m", "g", "t")


def parse_size(value: object) -> int:
    """In bytes, with 1,024 of each unit to the next. Raises ValueError for anything else."""
    if (size := _SIZE.fullmatch(str(value).strip().lower())) is None:
        raise ValueError(f"{brief(value)} is not a size: write a number of bytes, or text such as '512MB' or '2GB'")
    return int(float(size[1]) * 1024 ** _PREFIXES.index(size[2]))
