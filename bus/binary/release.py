"""Takes nats-server out of its makers' release, once that has been checked against their list of checksums."""

import hashlib
import io
import platform
import tarfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from callboard.bus.address import redact
from callboard.bus.binary.finding import PROGRAM
from callboard.spec.errors import Refused, Unavailable

RELEASES = "https://github.com/nats-io/nats-server/releases/download"
_CHECKSUMS = "SHA256SUMS"
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv6l": "arm6", "armv7l": "arm7", "i686": "386"}
_SILENCE_SEC = 30.0
_LARGEST_BYTES = 256 * 1024 * 1024


def build_name(version: str) -> str:
    """Of the archive for this machine, and of the folder in it."""
    machine = platform.machine().lower()
    return f"{PROGRAM}-v{version}-{platform.system().lower()}-{_GO_ARCHITECTURES.get(machine, machine)}"


def unpack_release(releases: str, version: str, scratch: Path) -> Path:
    folder, build = f"{releases.rstrip('/')}/v{version}", build_name(version)
    file = f"{build}.tar.gz"
    listed = (line.split() for line in _download(f"{folder}/{_CHECKSUMS}").decode(errors="replace").splitlines())
    checksum = next((words[0] for words in listed if words[1:] == [file]), None)
    if checksum is None:
        raise Refused(f"{redact(folder)}/{_CHECKSUMS} lists no {file}, so there is no build for this machine")
    content = _download(f"{folder}/{file}")
    if hashlib.sha256(content).hexdigest() != checksum.lower():
        raise Refused(f"{redact(folder)}/{file} does not match its checksum in {_CHECKSUMS}")
    binary = scratch / PROGRAM
    binary.write_bytes(_member(content, f"{build}/{PROGRAM}", file))
    binary.chmod(0o755)
    return binary


def _member(content: bytes, name: str, file: str) -> bytes:
    """Only this one file is read, so the archive has no say in what is written where."""
    try:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            if (member := archive.extractfile(name)) is not None:
                return member.read()
    except (tarfile.TarError, KeyError, EOFError):
        pass
    raise Refused(f"{file} is not an archive that holds {name}")


def _download(url: str) -> bytes:
    try:
        with urlopen(url, timeout=_SILENCE_SEC) as response:
            content: bytes = response.read(_LARGEST_BYTES)
            return content
    except (OSError, HTTPException, ValueError) as error:
        raise Unavailable(f"cannot download {redact(url)}: {error}") from None
