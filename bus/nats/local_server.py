"""Runs a nats-server of our own on a data folder, for as long as this process needs it and no longer.

The kernel drops a file lock when its last holder dies, so three of them tell the truth even after `kill -9`:

    owner.lock         held by this process, and holds its id: the folder is taken
    nats-server.lock   held by the server itself: the store is open, and a successor has to wait
    nats-server.url    held by this process: the address in it is current

The server has a session of its own, out of reach of the terminal's Ctrl-C. Beside it a shell waits on a pipe that
only this process can write to, and stops the server when that pipe closes.
"""

import asyncio
import fcntl
import logging
import math
import os
import re
import shutil
import stat
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from callboard.bus.binary.finding import find_binary
from callboard.bus.space import Capacity
from callboard.spec.errors import CallboardError, Refused, Unavailable

DYING_OWNER_SEC = 2.0
_DYING_SERVER_SEC = 30.0
_START_SEC = 600.0  # A large store takes minutes to check after a crash.
_STOP_SEC = 10.0
_ROOM_TO_START = 2 * 1024 * 1024
"""A server that recovers its streams on a full disk can be left with frozen ones."""

_OWNER_LOCK = "owner.lock"
_SERVER_LOCK = "nats-server.lock"
_URL = "nats-server.url"
_TOKEN = "nats-server.token"
_CONFIG = "nats-server.conf"
_SOFT_MEMORY_LIMIT = {"GOMEMLIMIT": "320MiB"}
"""Go otherwise lets its heap grow to twice what is in use. A server that needs more than this still takes it."""
_LOG = "nats-server.log"
_STORE = "jetstream"

# The shell becomes the server, after leaving a watcher behind. The watcher signals its own process group, whose id
# cannot pass to a stranger while it is a member.
_WATCHED = """
exec 3<&0
(
    trap '' TERM
    read -r _ <&3
    kill -s TERM 0
    tenths=0
    while [ $tenths -lt 50 ] && kill -0 $$; do sleep 0.1; tenths=$((tenths + 1)); done
    kill -s KILL 0
) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""

_log = logging.getLogger("callboard.bus")
_held_files: WeakSet[FileIO] = WeakSet()


def _let_go_in_forked_child() -> None:
    """A child's copies would keep the folder locked and the server running after this process has died."""
    for file in _held_files:
        file.close()


os.register_at_fork(after_in_child=_let_go_in_forked_child)


class LocalServer:
    pid: int
    url: str

    def __init__(self, binary: str, folder: Path, port: int | None) -> None:
        self.port = port or 0
        self.log = folder / _LOG
        self._binary = binary
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()
        self._is_restarting = False

    @property
    def is_running(self) -> bool:
        return self._is_restarting or (self._process is not None and self._process.poll() is None)

    def disk(self) -> Capacity:
        usage = shutil.disk_usage(self._folder)
        return Capacity("the data folder's disk", usage.free, usage.total)

    async def start(self) -> None:
        try:
            token = _configure(self._folder, self.port, self.disk().total_bytes)
            self._process = await _spawn(self._binary, self._folder, self._held)
        except OSError as error:
            raise _unusable(self._folder, error) from None
        self.pid, self.port = self._process.pid, await _listening_port(self._process, self._folder, self.port)
        self.url = f"nats://{token}@127.0.0.1:{self.port}"

    async def stop(self) -> None:
        with self._held:
            if self._process is not None:
                await _stop(self._process)

    async def restart(self) -> None:
        """On the same port, so that its clients find it again. If that fails, it is no longer running."""
        self._is_restarting = True
        try:
            await self.stop()
            await _wait_for_room(self._folder)
            await self.start()
        except CallboardError as error:
            _log.error("%s", error)
        finally:
            self._is_restarting = False


def config_of(data_dir: str | os.PathLike[str]) -> Path:
    return Path(data_dir) / _CONFIG


def is_data_folder(path: str) -> bool:
    return os.path.isfile(config_of(path))  # noqa: PTH113 - Path.is_file raises for a name that is too long.


def running_url(data_dir: str | os.PathLike[str]) -> str | None:
    """The address, with its token, of the server that some process runs on that folder."""
    try:
        with (Path(data_dir) / _URL).open("rb", buffering=0) as file:
            return None if _try_lock(file, fcntl.LOCK_SH) else file.readall().decode()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Refused(f"cannot read the data folder {data_dir}: {error.strerror}") from None


@asynccontextmanager
async def local_server(data_dir: str | os.PathLike[str], port: int | None = None) -> AsyncIterator[LocalServer]:
    """With no port, the system picks a free one. The token stays the same from one start to the next."""
    if port is not None and not 0 <= port <= 65535:
        raise Refused(f"a port must be from 0 to 65535, not {port}")
    binary = await asyncio.to_thread(find_binary)
    folder = Path.cwd() / data_dir
    with ExitStack() as held:
        try:
            await _wait_for_room(folder)
            _prepare_folder(folder)
            await _take_folder(folder, held)
        except OSError as error:
            raise _unusable(folder, error) from None
        server = LocalServer(binary, folder, port)
        try:
            await server.start()
            with _announce(folder, server.url):
                yield server
        finally:
            await server.stop()


def _unusable(folder: Path, error: OSError) -> Refused:
    return Refused(f"cannot use {folder} as the data folder: {error.strerror}")


async def _wait_for_room(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if shutil.disk_usage(nearest).free < _ROOM_TO_START:
        _log.error("the disk of the data folder %s is full; waiting for room", folder)
        await _wait_until(lambda: shutil.disk_usage(nearest).free >= _ROOM_TO_START, math.inf)


def _prepare_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refused(f"cannot use {folder} as the data folder: it is a file")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder that has other uses keeps its mode. What we put in it is private either way.
    status = folder.stat()
    if status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX and not any(folder.iterdir()):
        folder.chmod(0o700)
    (folder / _STORE).mkdir(mode=0o700, exist_ok=True)


async def _take_folder(folder: Path, held: ExitStack) -> None:
    lock = held.enter_context(_open_private(folder / _OWNER_LOCK, "ab"))
    # A process that has just been killed keeps its locks until the kernel has taken it apart.
    if not await _wait_until(lambda: _try_lock(lock), DYING_OWNER_SEC):
        holder = (folder / _OWNER_LOCK).read_text(errors="replace").strip()
        raise Refused(f"the data folder {folder} is in use by process {holder}; stop that, or use another --data")
    lock.truncate(0)
    lock.write(f"{os.getpid()}\n".encode())


def _configure(folder: Path, port: int, disk_bytes: int) -> str:
    """Left to itself, the server would take three quarters of what is free at each start as its limit."""
    with _open_private(folder / _TOKEN, "a+b") as file:
        file.seek(0)
        token = file.readall().decode(errors="replace").strip()
        if not re.fullmatch(r"[0-9a-f]{32,}", token):
            token = os.urandom(24).hex()
            file.truncate(0)
            file.write(f"{token}\n".encode())
    with _open_private(folder / _CONFIG, "wb") as file:
        file.write(
            f'host: "127.0.0.1"\nport: {port or -1}\n'
            f'authorization {{ token: "{token}" }}\n'
            f"jetstream {{ sync_interval: always, max_file_store: {disk_bytes} }}\n".encode()
        )
    return token


async def _spawn(binary: str, folder: Path, held: ExitStack) -> subprocess.Popen[bytes]:
    with _open_private(folder / _SERVER_LOCK, "ab") as lock:
        if not await _wait_until(lambda: _try_lock(lock), _DYING_SERVER_SEC):
            raise Refused(f"an earlier nats-server still has the data folder {folder} open; stop it first")
        if (folder / _LOG).exists():
            (folder / _LOG).replace(folder / f"{_LOG}.1")
        watched_end, our_end = os.pipe()
        _held_files.add(held.enter_context(FileIO(our_end, "w")))
        # Paths go in as arguments, which need no quoting. The server prints nothing, so its output can carry the lock.
        command = ["/bin/sh", "-c", _WATCHED, "sh", binary, "-c", str(folder / _CONFIG), "--store_dir", str(folder)]
        with FileIO(watched_end) as pipe, _open_private(folder / _LOG, "ab") as log:
            return subprocess.Popen(  # noqa: ASYNC220 (asyncio would kill its child, not stop it, with the loop)
                command,
                stdin=pipe,
                stdout=lock,
                stderr=log,
                start_new_session=True,
                env=_SOFT_MEMORY_LIMIT | os.environ,
            )


async def _listening_port(process: subprocess.Popen[bytes], folder: Path, wanted: int | None) -> int:
    log = folder / _LOG
    await _wait_until(lambda: process.poll() is not None or b"Server is ready" in log.read_bytes(), _START_SEC)
    text = log.read_text(errors="replace")
    listening = re.search(r"Listening for client connections on 127\.0\.0\.1:(\d+)", text)
    if listening and process.poll() is None:
        return int(listening[1])
    raise _start_failure(text, log, wanted)


def _start_failure(text: str, log: Path, port: int | None) -> CallboardError:
    if "address already in use" in text:
        return Refused(f"port {port} is in use; choose another with --nats-port, or join its server with --nats")
    last_line = text.strip().rpartition("\n")[2].rpartition("[FTL] ")[2]
    return Unavailable(f"nats-server did not start: {last_line or 'it gave no reason'} (see {log})")


def _announce(folder: Path, url: str) -> FileIO:
    """The file appears whole and already locked, and counts for nothing once it is closed."""
    draft = folder / f"{_URL}.new"
    file = _open_private(draft, "wb")
    fcntl.flock(file, fcntl.LOCK_EX)
    file.write(url.encode())
    draft.replace(folder / _URL)
    return file


async def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    if not await _wait_until(lambda: process.poll() is not None, _STOP_SEC):
        process.kill()
        await _wait_until(lambda: process.poll() is not None, _STOP_SEC)


def _open_private(path: Path, mode: str) -> FileIO:
    file = FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))
    os.fchmod(file.fileno(), 0o600)
    _held_files.add(file)
    return file


def _try_lock(file: FileIO, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _wait_until(condition: Callable[[], bool], longest_sec: float) -> bool:
    began = time.monotonic()
    while not condition():
        waited_sec = time.monotonic() - began
        if waited_sec > longest_sec:
            return False
        await asyncio.sleep(min(0.001 + waited_sec / 20, 0.1))
    return True
