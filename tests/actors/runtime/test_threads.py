"""Blocking activities that hang or compute stop neither other activities nor the event loop."""

import asyncio
import itertools
import threading
import time

import pytest
from support.waiting import PATIENCE_SEC, eventually

from callboard import activity
from callboard.activities.authoring.functions import declaration
from callboard.actors.behaviours.effects import StartAttempt
from callboard.actors.behaviours.messages import Address
from callboard.actors.runtime.execution import executor as executor_module
from callboard.actors.runtime.execution import threads
from callboard.actors.runtime.execution.executor import Executor
from callboard.actors.runtime.execution.threads import ThreadUse
from callboard.spec.values.codec import EMPTY_MAPPING

needs_thread_clocks = pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="macOS has none")


class Bench:
    """An executor, and an event that ends whatever a test leaves running."""

    def __init__(self):
        self.is_over = threading.Event()
        self.executor = None
        self._operations = itertools.count()

    def call(self, function, timeout_sec=None):
        """Gives a future of the attempt's failure, or of None."""
        self.executor = self.executor or Executor({}, None)
        self.executor.activities.setdefault(function.__name__, declaration(activity(function)))
        ended = asyncio.get_running_loop().create_future()
        order = StartAttempt(
            Address("job", b"", next(self._operations), 1), function.__name__, EMPTY_MAPPING, timeout_sec
        )
        self.executor.start(order, lambda delivery: ended.set_result(delivery.content.failure))
        return ended

    def use(self, function):
        return self.executor.threads.use().get(function.__name__)

    async def abandon(self, function, count):
        for _ in range(count):
            self.call(function)
        await eventually(lambda: (use := self.use(function)) and use.working == count)
        self.executor.cancel_all()


@pytest.fixture
def bench(runner):
    bench = Bench()
    yield bench
    bench.is_over.set()
    runner.run(bench.executor.close())


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "THREADS_PER_TYPE", 4)


def quick():
    pass


async def test_calls_that_hang_stop_only_their_own_type_and_only_until_they_return(bench, four_threads, caplog):
    def hang():
        bench.is_over.wait()

    await bench.abandon(hang, 4)
    await bench.abandon(hang, 4)

    failure = await bench.call(hang, timeout_sec=0.02)

    assert failure.error_type == "TimeoutError"
    assert "could not start within 0.02 s" in failure.message
    assert "8 that were given up still hold their threads" in failure.message
    assert "hang cannot start: 8 abandoned calls" in caplog.text
    assert bench.use(hang) == ThreadUse(working=0, abandoned=8, waiting=0)
    assert await bench.call(quick) is None

    patient = bench.call(hang)
    bench.is_over.set()
    assert await patient is None
    await eventually(lambda: bench.use(hang) == ThreadUse(0, 0, 0))


async def test_a_type_gets_a_thread_even_when_others_have_taken_all(bench, four_threads, monkeypatch):
    monkeypatch.setattr(threads, "_THREADS_IN_ALL", 8)

    def hang():
        bench.is_over.wait()

    def hang_too():
        bench.is_over.wait()

    for function in (hang, hang, hang_too):
        await bench.abandon(function, 4)

    assert "could not start" in (await bench.call(hang_too, timeout_sec=0.02)).message
    assert await bench.call(quick) is None


async def test_the_log_names_the_run_and_the_line_that_holds_an_abandoned_thread(bench, caplog, monkeypatch):
    monkeypatch.setattr(executor_module, "_RETURN_SEC", 0)
    has_begun = threading.Event()

    def hang():
        has_begun.set(), bench.is_over.wait()

    bench.call(hang)
    await eventually(has_begun.is_set)
    bench.executor.cancel_all()

    [record] = await eventually(lambda: caplog.records)
    assert f"still holds its thread at {__file__}:{hang.__code__.co_firstlineno + 1}" in record.message
    assert record.run_id == "job"


async def test_waiting_in_a_queue_that_moves_does_not_count_against_the_timeout(bench, four_threads, monkeypatch):
    real, ahead_sec, numbers = time.monotonic, 0, itertools.count()
    waves = {waiting: threading.Event() for waiting in (8, 4, 0)}
    monkeypatch.setattr(time, "monotonic", lambda: real() + ahead_sec)

    def slow():
        waves[8 - next(numbers) // 4 * 4].wait(PATIENCE_SEC)

    calls = [bench.call(slow, timeout_sec=1000) for _ in range(12)]
    for waiting, wave in waves.items():
        await eventually(lambda waiting=waiting: bench.use(slow) == ThreadUse(4, 0, waiting))
        await eventually(lambda waiting=waiting: len(bench.executor.attempts) == 4 + waiting)
        ahead_sec += 900
        await asyncio.sleep(0.002)  # The loop's own time has jumped too, so its timers are due.
        wave.set()

    assert await asyncio.gather(*calls) == [None] * 12


async def test_failed_attempts_are_all_counted_but_logged_only_now_and_then(bench, caplog, monkeypatch):
    def refuse():
        raise OSError("no " * 1000)

    await asyncio.gather(*(bench.call(refuse) for _ in range(50)))
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 11)
    await bench.call(refuse)

    first, second = caplog.records
    assert (first.run_id, bench.executor.failures) == ("job", {"refuse": 51})
    assert first.message.startswith("attempt 1 of refuse failed with OSError: no no")
    assert len(first.message) < 400
    assert second.message.endswith("(49 more since the last such line)")


@needs_thread_clocks
async def test_calls_that_compute_start_a_few_at_a_time_while_calls_that_wait_all_run_together(bench):
    together = threading.Barrier(16, timeout=PATIENCE_SEC)

    def compute():
        while not bench.is_over.is_set():
            pass

    def meet():
        together.wait()

    computing = [bench.call(compute) for _ in range(100)]

    assert await asyncio.gather(*(bench.call(meet) for _ in range(16))) == [None] * 16
    assert bench.use(compute).waiting > 75
    bench.is_over.set()
    assert await asyncio.gather(*computing) == [None] * 100


@needs_thread_clocks
async def test_calls_that_wait_first_and_then_all_compute_take_turns(bench):
    has_arrived, rounds = threading.Event(), {}

    def parse():
        has_arrived.wait()
        me = threading.get_ident()
        while not bench.is_over.is_set():
            rounds[me] = rounds.get(me, 0) + 1

    async def few_move():
        before = dict(rounds)
        await eventually(lambda: sum(list(rounds.values())) > sum(before.values()) + 300_000)
        return len(before) == 24 and sum(rounds[me] != before[me] for me in before) <= 8

    calls = [bench.call(parse) for _ in range(24)]
    await eventually(lambda: (use := bench.use(parse)) and use.working == 24)
    has_arrived.set()

    await eventually(lambda: len(bench.executor.threads._lanes["parse"].paused) >= 16)
    await eventually(few_move)
    bench.is_over.set()
    assert await asyncio.gather(*calls) == [None] * 24
