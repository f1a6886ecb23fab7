"""Which nats-server Callboard starts: the one in CALLBOARD_NATS_SERVER, else the fetched one, else the one on PATH."""

import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

from callboard.bus.address import HOW_TO_GET_A_SERVER, OLDEST_SERVER_TEXT, check_server_version
from callboard.spec.errors import Refused

PROGRAM = "nats-server"
VARIABLE = "CALLBOARD_NATS_SERVER"
_VERSION_SEC = 20.0


def fetched_folder() -> Path:
    """A virtual environment keeps its own. Any other Python may belong to the system, so there it is the user's."""
    base = sys.prefix if sys.prefix != sys.base_prefix else site.getuserbase()
    return Path(base, "share", "callboard")


def find_binary() -> str:
    needed = f"nats-server {OLDEST_SERVER_TEXT} or later is needed"
    if setting := os.environ.get(VARIABLE):
        if (binary := shutil.which(setting)) is None:
            raise Refused(f"{needed}, but {VARIABLE} names {setting}, which is not a program; {HOW_TO_GET_A_SERVER}")
    elif (binary := shutil.which(str(fetched_folder() / PROGRAM)) or shutil.which(PROGRAM)) is None:
        raise Refused(f"{needed}, but it is not on PATH; {HOW_TO_GET_A_SERVER}")
    check_server_version(version_of(binary), binary)
    return binary


def version_of(binary: str | Path) -> tuple[int, ...]:
    try:
        answer = subprocess.run(
            [binary, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_VERSION_SEC, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"cannot run {binary}: {error}; {HOW_TO_GET_A_SERVER}") from None
    version = re.search(rb"nats-server: v(\d+)\.(\d+)\.(\d+)", answer.stdout)
    if version is None:
        raise Refused(f"{binary} does not look like nats-server; {HOW_TO_GET_A_SERVER}")
    return tuple(map(int, version.groups()))
