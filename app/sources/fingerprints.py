"""Digests of users' source, which are the same on every machine that has the same files.

Each is taken once, just after the import, since a deploy may replace the files under a node that goes on running.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from callboard.activities.authoring.loading import is_in_a_folder
from callboard.sources.modules import imported_in

_LENGTH = 12


def of_module(name: str) -> str:
    """Of its own file only."""
    return _of_module(sys.modules.get(name))


def of_module_and_neighbours(name: str) -> str:
    """With all that it may import of the user's own: its whole package, or else its folder."""
    module = sys.modules.get(name)
    top = None if module is None or is_in_a_folder(module) else sys.modules.get(name.partition(".")[0])
    return _with_neighbours(module, top)


@cache
def _of_module(module: ModuleType | None) -> str:
    file = getattr(module, "__file__", None)
    return os.urandom(_LENGTH // 2).hex() if file is None else _digest([Path(file)])


@cache
def _with_neighbours(module: ModuleType | None, top: ModuleType | None) -> str:
    neighbours = ""
    if top is not None and hasattr(top, "__path__"):
        neighbours = _of_package(top)
    elif (file := getattr(module, "__file__", None)) is not None:
        packages = (Path(file).with_name(name) for name in sorted(imported_in(Path(file).parent)))
        neighbours = _digest([*sorted(Path(file).parent.glob("*.py")), *_files_below(packages)])
    return sha256((_of_module(module) + neighbours).encode()).hexdigest()[:_LENGTH]


@cache
def _of_package(package: ModuleType) -> str:
    return _digest(_files_below(map(Path, package.__path__)))


def _files_below(folders: Iterable[Path]) -> list[Path]:
    return [file for folder in folders for file in sorted(folder.rglob("*.py"))]


def _digest(files: Iterable[Path]) -> str:
    digest = sha256()
    for file in files:
        with suppress(OSError):  # What cannot be read has not been imported either.
            digest.update(sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:_LENGTH]
