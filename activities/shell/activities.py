"""`shell.run`: a command on the node's own machine."""

import asyncio
import os
import shlex
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from callboard.activities.common.declaring import AT_MOST_ONCE, checking_input, declare
from callboard.activities.http.headers import scalar_text
from callboard.activities.secrets.access import masked, reveal_all
from callboard.activities.shell import orphans
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.limits import VALUE_SIZE
from callboard.spec.program.activities import SHELL, ActivityContext, Terms

_SETTING = "CALLBOARD_ALLOW_SHELL"
_INHERITED = ("PATH", "HOME", "LANG")
_STDERR_IN_A_MESSAGE = 2000


class Command(Struct, frozen=True, kw_only=True):
    """Runs a command, once the operator allows that. Gives `return_code`, `stdout` and `stderr`."""

    command: str | list[Any]
    shell: bool = True
    capture_output: bool = True
    check: bool = False
    cwd: str | None = None
    env: dict[str, Any] = {}
    secret_env: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0)] | None = None
    text: bool = True
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        try:
            b" ".decode(self.encoding, "replace")
        except LookupError:
            raise ValueError(f"'encoding' is not a known encoding of text: {self.encoding!r}") from None
        if bad := [name for name in (*self.env, *self.secret_env) if not name or "=" in name]:
            raise ValueError(f"{bad[0].partition('=')[0]!r} in 'env' is not a variable's name")

    def arguments(self) -> list[str]:
        if isinstance(self.command, list):
            if None in self.command:
                raise ValueError(f"the argument {self.command.index(None)} in 'command' is null")
            words = [scalar_text(word, place, "command") for place, word in enumerate(self.command)]
        else:
            words = ["/bin/sh", "-c", "--", self.command] if self.shell else shlex.split(self.command)
        if not words:
            raise ValueError("'command' is empty")
        return words

    async def environment(self, context: ActivityContext) -> dict[str, str]:
        return (
            {name: os.environ[name] for name in _INHERITED if name in os.environ}
            | {name: scalar_text(value, name, "env") for name, value in self.env.items() if value is not None}
            | await reveal_all(context, self.secret_env)
        )


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.is_too_long = False
        self.ended = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if sum(map(len, self.streams.values())) + len(data) > VALUE_SIZE.value:
            self.is_too_long = True
            self.ended.set()
        else:
            self.streams[fd] += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


async def _run(command: Command, context: ActivityContext) -> dict[str, Any]:
    if os.environ.get(_SETTING) != "1":
        raise PermanentError(f"{SHELL} is off; set {_SETTING}=1 on the node to allow it", "PermissionError")
    with checking_input(SHELL):
        arguments, environment = command.arguments(), await command.environment(context)
        if any("\0" in text for text in (*arguments, *environment, *environment.values(), command.cwd or "")):
            raise ValueError("a NUL character cannot be passed to a command")
        code, output = await _outcome(command, arguments, environment, await context.shared(_orphan_watcher))
    stdout, stderr = (
        (stream.decode(command.encoding, "replace") if command.text else bytes(stream))
        if command.capture_output
        else None
        for stream in output.streams.values()
    )
    result = {"return_code": code, "stdout": stdout, "stderr": stderr}
    if command.check and code:
        # Masked before it is cut, or the rest of a secret would no longer be recognised.
        said = masked(context, output.streams[2].decode(command.encoding, "replace")).strip()[-_STDERR_IN_A_MESSAGE:]
        message = f"the command ended with the code {code}: {said}".removesuffix(": ")
        raise WorkflowError(message, "CalledProcessError", error_detail=result)
    return result


@asynccontextmanager
async def _orphan_watcher() -> AsyncIterator[asyncio.StreamWriter]:
    """In a session of its own, so that what kills the node's process group spares it."""
    watcher = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", orphans.__file__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    assert watcher.stdin is not None
    try:
        yield watcher.stdin
    finally:
        watcher.stdin.close()
        await watcher.wait()


async def _outcome(
    command: Command, arguments: list[str], environment: dict[str, str], watcher: asyncio.StreamWriter
) -> tuple[int, _Output]:
    stream = asyncio.subprocess.PIPE if command.capture_output else asyncio.subprocess.DEVNULL
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            _Output,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            cwd=command.cwd,
            env=environment,
            start_new_session=True,  # So that its children can be killed with it.
        )
    )
    try:
        process, output = await asyncio.shield(starting)
    except asyncio.CancelledError:
        # Cut off while it starts, asyncio would kill the command alone, and then wait for its children.
        with suppress(OSError):
            process, _ = await starting
            orphans.kill_group(process.get_pid())
            process.close()
        raise
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        place = f" in {command.cwd!r}" if command.cwd else ""
        raise PermanentError(f"{arguments[0]!r} cannot be run{place}: {error.strerror}", type(error).__name__) from None
    code, group = None, process.get_pid()
    try:
        watcher.write(b"%d\n" % group)
        async with asyncio.timeout(command.timeout):
            await output.ended.wait()
        if output.is_too_long:
            raise PermanentError(VALUE_SIZE.exceeded_by("the command's output"), "ValueError")
        code = process.get_returncode()
    except TimeoutError:
        raise WorkflowError(f"the command did not end within {command.timeout:g} s", "TimeoutError") from None
    finally:
        if code is None:
            orphans.kill_group(group)
        process.close()
        if not watcher.is_closing():
            watcher.write(b"%d\n" % -group)
    assert code is not None
    return code, output


def _terms(given: Mapping[str, Any]) -> Terms:
    """The default time limit gives way to a longer `timeout`."""
    timeout, policy = given.get("timeout"), AT_MOST_ONCE.policy
    if isinstance(timeout, int | float) and (policy.timeout_sec or 0) <= timeout < 1e9:
        return structs.replace(AT_MOST_ONCE, policy=structs.replace(policy, timeout_sec=timeout + 1.0))
    return AT_MOST_ONCE


ACTIVITIES = (declare(SHELL, Command, _terms, _run),)
