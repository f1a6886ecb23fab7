"""A process that has imported Callboard, and forks a copy of itself for each program that it is asked to run.

Imports take most of a short command's time, and the tests run about a thousand such commands. A copy has its own
arguments, folder, environment and standard streams, and exits as Python does. It differs from a new interpreter in what
is already imported, in sharing its hash seed with the other copies, and in not being its caller's child. It is killed
if its caller goes first.

Run as a program, this file is that process.
"""

import atexit
import gc
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_READ_AT_START = ("CALLBOARD_MAX_", "LANG", "LC_", "PYTHON", "SSL_", "TZ")
"""How the names of the variables begin that Python, or a module as it is imported, reads once and for all."""
_PACKAGES = (
    "activities.authoring",
    "activities.http",
    "actors",
    "bus",
    "cli",
    "client",
    "host",
    "sources",
    "spec",
    "web",
)
"""Those that are imported whole. The others need an extra's libraries, or pytest, or are rarely used."""
_LEFT_OUT = ("callboard.web.api.mcp_server", "callboard.web.oidc")
"""Their libraries are extras, which few commands in the tests need."""
_CAN_FORK = sys.platform == "linux"
"""On macOS, the system's own libraries do not survive a fork."""
_NUMBER = struct.Struct("=i")


def new_interpreter(arguments, **options):
    return subprocess.Popen([sys.executable, *arguments], **options)


class ForkServer:
    def __init__(self, environment):
        self._environment = dict(environment)
        self._folder = tempfile.TemporaryDirectory()
        self._address = f"{self._folder.name}/socket"

    def __enter__(self):
        with socket.create_server(self._address, family=socket.AF_UNIX) as listener:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(listener.fileno())],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        return self

    def __exit__(self, *_):
        self._process.communicate()
        self._folder.cleanup()

    def popen(self, arguments, *, cwd, env, stdin, stdout, stderr):
        """As `Popen` of `python -m MODULE` or `python -P SCRIPT` and further arguments. The streams are open files."""
        if not self._serves(env):
            return new_interpreter(arguments, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        return _Copy(self._address, arguments, cwd, env, (stdin, stdout, stderr))

    def python(self):
        """The command to give another program for `python`. That program must pass the server's environment on."""
        if not _CAN_FORK:
            return [sys.executable]
        return [sys.executable, "-S", "-P", str(Path(__file__).with_name("forked.py")), self._address]

    def _serves(self, environment):
        return _CAN_FORK and _read_at_start(environment) == _read_at_start(self._environment)


class _Copy:
    """What the tests use of a `Popen`. The server sends two numbers: the process's id, and later its return code."""

    def __init__(self, address, arguments, folder, environment, streams):
        self.args, self.returncode = arguments, None
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(address)
        self._poller = select.poll()
        self._poller.register(self._server, select.POLLIN)
        socket.send_fds(self._server, [b"\0"], [stream.fileno() for stream in streams])
        variables = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        self._server.sendall(marshal.dumps((arguments, str(folder), variables)))
        [self.pid] = _NUMBER.unpack(self._server.recv(_NUMBER.size))

    def poll(self):
        return self._wait(0)

    def wait(self, timeout=None):
        if self._wait(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _wait(self, timeout):
        if self.returncode is None and self._poller.poll(None if timeout is None else 1000 * timeout):
            [self.returncode] = _NUMBER.unpack(self._server.recv(_NUMBER.size))
            self._server.close()
        return self.returncode


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def _import_callboard():
    for name in _PACKAGES:
        package = import_module(f"callboard.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name not in _LEFT_OUT:
                import_module(module.name)


def _fork_for_each_caller(listener):
    """Returns only in a child, with its caller. The server ends when its standard input closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that children which end need no reaping.
    with listener:
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            caller, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return caller
            caller.close()
    os._exit(0)


def _supervise(pid, caller):
    """Tells the caller of the program, and kills that if the caller goes first."""

    def kill_once_abandoned():
        with suppress(ConnectionError):
            caller.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_once_abandoned, daemon=True).start()
    with suppress(ConnectionError):
        caller.sendall(_NUMBER.pack(pid))
    _, status = os.waitpid(pid, 0)
    with suppress(ConnectionError):
        caller.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(status)))
    os._exit(0)


def _run_for(caller):
    _, descriptors, _, _ = socket.recv_fds(caller, 1, 3)
    with caller.makefile("rb") as request:
        arguments, folder, environment = marshal.load(request)
    if pid := os.fork():
        _supervise(pid, caller)
    caller.close()
    for standard, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    os.chdir(folder)
    os.environb.clear()
    os.environb.update(environment)
    tempfile.tempdir = None
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, folder)
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        option, *sys.argv = arguments
        assert option == "-P", arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


def _exit_early(code):
    """As Python does, short of taking its modules apart, which would copy most of the server's memory."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    gc.disable()
    _import_callboard()
    gc.enable()
    gc.freeze()  # Or else each copy's collector would touch, and so copy, every page.
    try:
        _run_for(_fork_for_each_caller(socket.socket(fileno=int(sys.argv[1]))))
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            raise
        _exit_early(stop.code or 0)
    _exit_early(0)
