"""`@activity(process=True)`: calls a function in another process, which may crash or be killed.

A `ProcessPoolExecutor` fails all its calls when one of its processes dies, and cannot end a single call. So each
process has a pool of its own, and the idle ones are kept for later calls. A call is attended by one of the node's
threads, which passes on what the function logs and fetches the secrets that it asks for.
"""

import asyncio
import faulthandler
import logging
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import asynccontextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from msgspec import Struct

from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import ActivityContext

SecretName = str | Mapping[str, str]
Reveal = Callable[[SecretName], str]

_SPAWN = multiprocessing.get_context("spawn")
"""A fork would copy locks that the node's other threads hold."""
_PROCESSORS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Error(Struct, frozen=True):
    """A user's exception may not survive pickling, and its class may be unknown to the node."""

    message: str
    error_type: str
    detail: Any
    is_permanent: bool

    @classmethod
    def of(cls, exception: BaseException) -> "_Error":
        error = WorkflowError.of(exception)
        return cls(error.error_message, error.error_type, error.error_detail, isinstance(error, PermanentError))

    def error(self) -> WorkflowError:
        kind = PermanentError if self.is_permanent else WorkflowError
        return kind(self.message, self.error_type, error_detail=self.detail)


class _Logged(Struct, frozen=True):
    logger: str
    level: int
    text: str


class RemoteAttempt(Struct, frozen=True):
    """What `activity.info()` gives in the other process."""

    key: str
    attempt: int
    workflow_id: str
    cancelled: bool = False

    def secret(self, which: SecretName) -> str:
        with _Pipe.lock:
            _Pipe.to_node.send(which if isinstance(which, str) else dict(which))
            answer: str | _Error = _Pipe.to_node.recv()
        if isinstance(answer, _Error):
            raise answer.error()
        return answer


Work = Callable[[RemoteAttempt], Any]
"""It has to survive pickling, and so has its result."""


# In the node


async def in_process(name: str, work: Work, context: ActivityContext, reveal: Reveal) -> Any:
    call = _Call(await context.shared(_pool), name, reveal)
    attempt = RemoteAttempt(context.key, context.attempt, context.workflow_id)
    try:
        return await context.in_thread(partial(call.make, work, attempt), _PROCESSORS)
    except asyncio.CancelledError:
        call.cancel()
        raise


class _Process:
    def __init__(self) -> None:
        self.pipe, far_end = _SPAWN.Pipe()
        level = logging.getLogger().getEffectiveLevel()
        self.executor = ProcessPoolExecutor(1, _SPAWN, _set_up, (far_end, level))
        with far_end:  # Or this process would never see the pipe close.
            self._pid = self.executor.submit(os.getpid)
        self._process: BaseProcess | None = None

    def wait_until_ready(self) -> None:
        pid = self._pid.result()
        self._process = next((child for child in multiprocessing.active_children() if child.pid == pid), None)

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.is_alive()

    def kill(self) -> None:
        """With the programs that it has started."""
        if self._process is not None and self._process.pid is not None and self.is_alive:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> str:
        """Says how it ended."""
        self.kill()
        self.executor.shutdown(cancel_futures=True)
        self.pipe.close()
        if self._process is None:
            return "could not start; the node's standard error has the reason"
        if (code := self._process.exitcode) is None:
            return "has died"
        if code >= 0:
            return f"exited with code {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._is_closed = False

    def take(self) -> _Process:
        while True:
            with self._lock:
                if not self._idle:
                    return _Process()
                process = self._idle.pop()
            if process.is_alive:
                return process
            process.close()

    def put_back(self, process: _Process) -> None:
        with self._lock:
            if not self._is_closed and len(self._idle) < 2 * _PROCESSORS:
                self._idle.append(process)
                return
        process.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed, idle, self._idle = True, self._idle, []
        for process in idle:
            process.close()


@asynccontextmanager
async def _pool() -> AsyncIterator[_Pool]:
    pool = _Pool()
    try:
        yield pool
    finally:
        await asyncio.to_thread(pool.close)


class _Call:
    def __init__(self, pool: _Pool, name: str, reveal: Reveal) -> None:
        self._pool = pool
        self._name = name
        self._reveal = reveal
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._is_cancelled = False

    def cancel(self) -> None:
        """A process that is still starting is left to serve the next call."""
        with self._lock:
            self._is_cancelled = True
            if self._process is not None:
                self._process.kill()

    def make(self, work: Work, attempt: RemoteAttempt) -> Any:
        process = self._pool.take()
        try:
            try:
                process.wait_until_ready()
                outcome = self._attend(process, work, attempt)
            finally:
                with self._lock:
                    may_be_dying, self._process = self._is_cancelled and self._process is not None, None
        except (BrokenProcessPool, EOFError, OSError):
            raise WorkflowError(f"the process of {self._name} {process.close()}", "ProcessDied") from None
        except BaseException:
            process.close()
            raise
        if may_be_dying:
            process.close()
        else:
            self._pool.put_back(process)
        if isinstance(outcome, _Error):
            raise outcome.error()
        return outcome

    def _attend(self, process: _Process, work: Work, attempt: RemoteAttempt) -> Any:
        with self._lock:
            if self._is_cancelled:
                return None
            self._process = process
        outcome = process.executor.submit(_perform, pickle.dumps((work, attempt)))
        while (message := process.pipe.recv()) is not None:
            if isinstance(message, _Logged):
                logging.getLogger(message.logger).log(message.level, "%s", message.text)
                continue
            try:
                answer: str | _Error = self._reveal(message)
            except Exception as error:
                answer = _Error.of(error)
            process.pipe.send(answer)
        return outcome.result()


# In the other process


class _Pipe:
    to_node: Connection
    lock = threading.RLock()


class _Forwarder(logging.Handler):
    """The node masks secrets in the record, and adds the run's id."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            with _Pipe.lock:
                _Pipe.to_node.send(_Logged(record.name, record.levelno, self.format(record)))
        except Exception:
            self.handleError(record)


def _set_up(to_node: Connection, log_level: int) -> None:
    os.setsid()  # Ctrl-C is for the node, which lets its attempts finish.
    os.set_inheritable(to_node.fileno(), False)
    faulthandler.enable(all_threads=False)
    _Pipe.to_node = to_node
    logging.basicConfig(level=log_level, format="%(message)s", handlers=[_Forwarder()], force=True)
    threading.Thread(target=_end_with_node, daemon=True).start()


def _end_with_node() -> None:
    if (node := multiprocessing.parent_process()) is not None:
        node.join()
        os.killpg(0, signal.SIGKILL)


def _perform(pickled: bytes) -> Any:
    """It unpickles the work itself, so that the node hears of its end whatever goes wrong."""
    try:
        work, attempt = pickle.loads(pickled)
        return work(attempt)
    except BaseException as error:
        return _Error.of(error)
    finally:
        with _Pipe.lock:
            _Pipe.to_node.send(None)
