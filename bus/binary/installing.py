"""Fetches a nats-server into the folder where Callboard looks for one, unless a suitable one is there already."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from callboard.bus.address import OLDEST_SERVER, redact
from callboard.bus.binary import debian
from callboard.bus.binary.finding import PROGRAM, VARIABLE, fetched_folder, find_binary, version_of
from callboard.bus.binary.release import RELEASES, unpack_release
from callboard.spec.errors import CallboardError, Refused

Say = Callable[[str], None]


class Series(Struct, frozen=True):
    lowest: tuple[int, ...]
    below: tuple[int, ...]
    release: str
    debian_suite: str
    subfolder: str = ""

    @property
    def path(self) -> Path:
        return fetched_folder() / self.subfolder / PROGRAM

    def has(self, binary: str | Path) -> bool:
        try:
            return self.lowest <= version_of(binary) < self.below
        except Refused:
            return False


CURRENT = Series((2, 15, 0), (3,), "2.15.1", "forky")
OLDEST = Series(OLDEST_SERVER, (2, 11), "2.10.27", "trixie", "oldest")


def install_current(releases: str | None, say: Say) -> Path:
    """A server that the variable names is a choice, and need only be supported. One that was merely found is not."""
    found = usable_binary()
    is_named = bool(os.environ.get(VARIABLE))
    if found and (CURRENT.has(found) or (is_named and found != CURRENT.path)):
        return found
    try:
        installed = install(CURRENT, releases, say)
    except CallboardError as error:
        if found is None:
            raise
        say(f"warning: keeping the older {found}, because {error}")
        return found
    if is_named and found is None:
        say(f"warning: Callboard will use it only once you unset {VARIABLE}, which names no usable server")
    return installed


def usable_binary() -> Path | None:
    try:
        return Path(find_binary()).absolute()
    except Refused:
        return None


def install(series: Series, releases: str | None, say: Say) -> Path:
    """The program appears whole or not at all, and only after it has run and given the right version."""
    target = series.path
    if series.has(target):
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            fetched = _fetch(series, releases, Path(scratch), say)
            if not series.has(fetched):
                raise Refused("the nats-server that was fetched is of another version, or does not run on this system")
            fetched.replace(target)
    except OSError as error:
        raise Refused(f"cannot install nats-server in {target.parent}: {error.strerror}") from None
    return target


def _fetch(series: Series, releases: str | None, scratch: Path, say: Say) -> Path:
    if releases is None and (archive := debian.system_archive()):
        say(f"Fetching nats-server from Debian {series.debian_suite}")
        return debian.unpack_package(archive, series.debian_suite, scratch)
    say(f"Fetching nats-server {series.release} from {redact(releases or RELEASES)}")
    return unpack_release(releases or RELEASES, series.release, scratch)
