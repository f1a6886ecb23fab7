"""Fetches stand-ins for nats-server from a release folder and a Debian archive, both served on loopback."""

import hashlib
import io
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from support.threaded_http import LoopbackServer

from callboard.bus.binary import debian, release
from callboard.bus.binary.finding import find_binary
from callboard.bus.binary.installing import CURRENT, OLDEST, install, install_current
from callboard.spec.errors import Refused, Unavailable


def program(version):
    return f"#!/bin/sh\necho nats-server: v{version}\n".encode()


def write_program(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(program(version))
    path.chmod(0o755)
    return path


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Downloads:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url

    def publish_release(self, series=CURRENT, says=None, member="nats-server"):
        build, content = release.build_name(series.release), program(says or series.release)
        file = self.folder / f"v{series.release}" / f"{build}.tar.gz"
        file.parent.mkdir()
        with tarfile.open(file, "w:gz") as archive:
            entry = tarfile.TarInfo(f"{build}/{member}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        checksum = hashlib.sha256(file.read_bytes()).hexdigest()
        file.with_name("SHA256SUMS").write_text(f"{'0' * 64}  {build}.zip\n{checksum}  {file.name}\n")
        return file

    def publish_package(self, version):
        control = f"Package: nats-server\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: none\n"
        write_program(self.folder / "tree/usr/sbin/nats-server", version)
        (self.folder / "tree/DEBIAN").mkdir(mode=0o755)
        (self.folder / "tree/DEBIAN/control").write_text(control)
        subprocess.run(["dpkg-deb", "--build", "tree", "server.deb"], cwd=self.folder, capture_output=True, check=True)
        package = (self.folder / "server.deb").read_bytes()
        index = f"{control}Filename: server.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
        suite = self.folder / "dists" / CURRENT.debian_suite
        (suite / "main/binary-all").mkdir(parents=True)
        (suite / "main/binary-all/Packages").write_text(index)
        (suite / "Release").write_text(
            f"Suite: {suite.name}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nArchitectures: all\nComponents: main\nSHA256:\n"
            f" {hashlib.sha256(index.encode()).hexdigest()} {len(index)} main/binary-all/Packages\n"
        )


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """An environment with no server, on a system that is not Debian, whose only place to fetch from is on loopback."""
    (folder := tmp_path / "downloads").mkdir()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "environment"))
    monkeypatch.delenv("CALLBOARD_NATS_SERVER", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(debian, "system_archive", lambda: None)
    with LoopbackServer(partial(QuietFiles, directory=folder)).serving() as server:
        monkeypatch.setattr("callboard.bus.binary.installing.RELEASES", server.url)
        yield Downloads(folder, server.url)


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return partial(write_program, tmp_path / "bin" / "nats-server")


@pytest.mark.parametrize("there", [None, "2.9.10", "2.10.27"])
def test_a_fetched_release_is_found_before_an_older_server_on_the_path(downloads, on_path, there):
    downloads.publish_release()
    if there:
        on_path(there)

    installed = install_current(None, print)

    assert find_binary() == str(installed)
    assert installed.read_bytes() == program(CURRENT.release)
    assert list(installed.parent.iterdir()) == [installed]


def test_nothing_is_fetched_if_a_current_server_is_there_or_a_supported_one_is_named(on_path, tmp_path, monkeypatch):
    current, said = on_path("2.16.0"), []
    assert install_current(None, said.append) == current

    monkeypatch.setenv("CALLBOARD_NATS_SERVER", str(named := write_program(tmp_path / "named", "2.10.23")))
    assert install_current(None, said.append) == named
    assert said == []


def test_a_variable_that_hides_the_fetched_server_is_pointed_out(downloads, monkeypatch, capsys):
    downloads.publish_release()
    monkeypatch.setenv("CALLBOARD_NATS_SERVER", "absent")

    assert install_current(None, print) == CURRENT.path
    assert "unset CALLBOARD_NATS_SERVER" in capsys.readouterr().out


def test_a_failed_download_is_an_error_unless_an_older_server_will_do(on_path, capsys):
    with pytest.raises(Unavailable, match=r"cannot download .*SHA256SUMS.*404"):
        install_current(None, print)

    older = on_path("2.10.27")
    assert install_current(None, print) == older
    assert "warning: keeping the older" in capsys.readouterr().out


def test_a_release_that_does_not_match_its_checksum_is_not_installed(downloads):
    file = downloads.publish_release()
    file.write_bytes(file.read_bytes() + b"\0")

    with pytest.raises(Refused, match="does not match its checksum"):
        install(CURRENT, downloads.url, print)
    assert list(CURRENT.path.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("fault", "error"), [({"says": "2.9.10"}, "of another version"), ({"member": "README.md"}, "not an archive that")]
)
def test_a_release_without_the_right_program_leaves_the_earlier_one(downloads, fault, error):
    downloads.publish_release(**fault)
    write_program(CURRENT.path, "2.10.27")

    with pytest.raises(Refused, match=error):
        install(CURRENT, downloads.url, print)
    assert CURRENT.path.read_bytes() == program("2.10.27")


def test_a_machine_that_has_no_build_is_told_so(downloads, monkeypatch):
    downloads.publish_release()
    monkeypatch.setattr("platform.machine", lambda: "vax")

    with pytest.raises(Refused, match=r"lists no .*-vax\.tar\.gz"):
        install(CURRENT, downloads.url, print)


@pytest.mark.parametrize(
    ("system", "machine", "build"),
    [("Linux", "x86_64", "linux-amd64"), ("Linux", "aarch64", "linux-arm64"), ("Darwin", "arm64", "darwin-arm64")],
)
def test_builds_have_the_names_that_their_makers_give_them(monkeypatch, system, machine, build):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert release.build_name("2.15.1") == f"nats-server-v2.15.1-{build}"


def test_nodes_do_not_use_the_oldest_server_that_was_fetched_for_tests(downloads, on_path):
    downloads.publish_release(OLDEST)

    assert install(OLDEST, None, print).read_bytes() == program(OLDEST.release)
    with pytest.raises(Refused, match="callboard server install"):
        find_binary()


@pytest.mark.skipif(not shutil.which("apt-get"), reason="there is no apt")
def test_on_debian_the_server_comes_out_of_the_package_if_that_is_whole(downloads, monkeypatch):
    monkeypatch.setattr(debian, "system_archive", lambda: f"[trusted=yes arch=all] {downloads.url}/")
    downloads.publish_package("2.15.3")
    assert install(CURRENT, None, print).read_bytes() == program("2.15.3")

    CURRENT.path.unlink()
    package = downloads.folder / "server.deb"
    package.write_bytes(package.read_bytes()[::-1])
    with pytest.raises(Unavailable, match="apt-get could not fetch"):
        install(CURRENT, None, print)
    assert not CURRENT.path.exists()
