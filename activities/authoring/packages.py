"""Activities that other installed packages offer through the entry point group `callboard.activities`."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from callboard.spec.errors import Refused
from callboard.spec.program.activities import ActivityType

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUP = "callboard.activities"


def installed_activities(taken: Collection[str]) -> dict[str, ActivityType]:
    """Raises Refused for a package that cannot be loaded, or that would replace another's type."""
    found: dict[str, ActivityType] = {}
    for point in _entry_points(tuple(sys.path)):
        subject = f"the entry point {point.name!r} of the package {point.dist.name if point.dist else point.module!r}"
        try:
            offered = _activities_of(point)
        except Exception as error:  # The package's code may raise anything.
            raise Refused(f"{subject} cannot be loaded: {type(error).__name__}: {error}") from error
        for name, declared in offered.items():
            if name in taken or found.setdefault(name, declared) is not declared:
                raise Refused(f"{subject} offers the activity {name!r}, but that name is taken")
    return found


def _activities_of(point: "EntryPoint") -> dict[str, ActivityType]:
    from callboard.activities.authoring.functions import activities_in, declaration

    if isinstance(loaded := point.load(), ModuleType):
        return activities_in(loaded)
    return {declaration(loaded).name: declaration(loaded)}


@cache
def _entry_points(folders: tuple[str, ...]) -> tuple["EntryPoint", ...]:
    """Importing and asking `importlib.metadata` would add half to a short run, so first see if any package has one."""
    if not any(map(_names_the_group, folders)):
        return ()
    from importlib.metadata import entry_points

    return tuple(entry_points(group=_GROUP))


def _names_the_group(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder or ".") as entries:
        for entry in entries:
            if entry.name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError):
                    if f"[{_GROUP}]".encode() in Path(entry.path, "entry_points.txt").read_bytes():
                        return True
    return False
