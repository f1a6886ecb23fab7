"""Files that hold a key or a token, which several processes may try to make at the same time."""

import os
from contextlib import suppress
from pathlib import Path


def write_once(path: Path, line: str) -> None:
    """The file appears whole or not at all, is on the disk afterwards, and only its owner can read it.

    If there is one already, that is kept. Raises OSError.
    """
    from tempfile import NamedTemporaryFile

    with NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:  # Its mode is 0600.
        print(line, file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
