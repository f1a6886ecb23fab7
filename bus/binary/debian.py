"""Takes nats-server out of a Debian package. That needs no root, and leaves the system's lists and packages alone."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

from callboard.spec.errors import Unavailable

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def system_archive() -> str | None:
    """The Debian mirror that this system uses, as in a line of sources.list. None on any other system."""
    if not (_KEYRING.is_file() and shutil.which("apt-get")):
        return None
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    mirror = next((uri for uri in listed if uri.endswith(("/debian/", "/debian.list/"))), None)
    return mirror and f"[signed-by={_KEYRING}] {mirror}"


def unpack_package(archive: str, suite: str, scratch: Path) -> Path:
    """Apt checks the archive's signature and the package's checksum. A later suite's build also runs on Debian 12."""
    (scratch / "lists" / "partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(f"deb {archive} {suite} main\n")
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": os.devnull,
        "Dir::State::Lists": scratch / "lists",
        "Dir::Cache": scratch,
        "APT::Sandbox::User": _user(),
    }
    apt = ("apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items()))
    _run(*apt, "update", "--error-on=any", folder=scratch)
    _run(*apt, "download", f"nats-server/{suite}", folder=scratch)
    _run("dpkg-deb", "--extract", *map(str, scratch.glob("nats-server_*.deb")), "unpacked", folder=scratch)
    return scratch / "unpacked" / "usr" / "sbin" / "nats-server"


def _user() -> str:
    """Apt would download as a user of its own, who cannot write to the scratch folder."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run under a bare number. Apt changes its user only if it is root.
        return "root"


def _run(*command: str, folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Unavailable(f"{command[0]} could not fetch nats-server: {' '.join(done.stderr.split())}")
    return done.stdout
