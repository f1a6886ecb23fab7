"""Files that hold a key or a token, which several processes may try to make at the same time."""

import os
from contextlib import suppress
from pathlib import Path


def write_once(path: Path, line: str) -> None:
    """If there is such a file already, that is kept."""
    _write(path, line, replaces=False)


def rewrite(path: Path, text: str) -> None:
    _write(path, text, replaces=True)


def _write(path: Path, line: str, *, replaces: bool) -> None:
    """The file appears whole or not at all, is on the disk afterwards, and only its owner can read it.

    Raises OSError.
    """
    from tempfile import NamedTemporaryFile

    with NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:  # Its mode is 0600.
        print(line, file=draft, flush=True)
        os.fsync(draft.fileno())
        if replaces:  # The draft removes its own name when it is closed.
            (link := Path(f"{draft.name}.new")).hardlink_to(draft.name)
            link.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
