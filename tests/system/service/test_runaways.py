"""A run that loops, backtracks or fills memory stops only itself, on a node with a cap on its address space."""

import asyncio
import resource
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from support.outsider import RECORDER, Outsider, dead_letters

import callboard
from callboard.bus.store.frames import HEADER_BYTES, frame

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can cap a running process")

RUNAWAYS = Path(__file__).with_name("runaways")
MB = 1024 * 1024
ROOM_BYTES = 768 * MB
LEASE_SEC = 5
# Lower than the defaults so that the tests are short. bench/runaways.py runs the same workflows with the defaults.
LIMITS = {"COMPUTE_MS": 400, "STATE_BYTES": 8 * MB, "VALUE_BYTES": 16 * MB}


@pytest.fixture
def limits(monkeypatch):
    def limits(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"CALLBOARD_MAX_{name}", str(value))

    return limits


@asynccontextmanager
async def capped_with_neighbours(node):
    """Gives a client. Meanwhile runs on every partition are asked again and again, and must answer within a lease."""
    process, board = psutil.Process(node.command.process.pid), await node.board()
    cap = process.memory_info().vms + ROOM_BYTES
    resource.prlimit(process.pid, resource.RLIMIT_AS, (cap, cap))
    neighbours = [await board.start("log", id=f"neighbour-{number}") for number in range(16)]

    async def ask_all():
        began = sum(process.cpu_times()[:2])  # The node's own time, which other tests on the machine do not stretch.
        assert await asyncio.gather(*(run.request("read", topic="log") for run in neighbours)) == [[]] * 16
        assert sum(process.cpu_times()[:2]) - began < LEASE_SEC

    async def keep_asking():
        while not is_over:
            await ask_all()
            await asyncio.sleep(0.02)
        await ask_all()

    is_over = False
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_asking())
        yield board
        is_over = True
    assert "Traceback" not in node.command.err


async def stopped(run, until):
    async def status_once_stopped():
        status = await run.status()
        return status.state != "running" and status

    status = await until(status_once_stopped)
    return status.state, status.reason


async def check_endings(board, until, endings):
    for name, (state, cause) in endings.items():
        found, reason = await stopped(await board.start(name, id=name), until)
        assert (name, found) == (name, state), reason
        assert cause in reason, name
        if state == "parked":
            await board.run(name).terminate()
            assert (await board.run(name).status()).state == "terminated"


async def test_endless_loops_take_turns_with_their_neighbours_and_can_be_cancelled_after_a_kill(cli, serve, until):
    node = serve(RUNAWAYS, cli.workflow(RECORDER, "log"))
    async with capped_with_neighbours(node) as board:
        for name in ("endless_loop", "slow_endless_loop"):
            await board.start(name, id=name)
        for _ in range(3):
            assert (await board.run("slow_endless_loop").status()).state == "running"

    node.restart()  # The slow one's turns were cut short by the clock, and a replay has to cut them at the same tasks.

    board = await node.board()
    for name in ("endless_loop", "slow_endless_loop"):
        await board.run(name).cancel()
        assert (await stopped(board.run(name), until))[0] == "cancelled"


async def test_code_that_never_returns_parks_its_run_whatever_it_catches(cli, serve, until, limits):
    limits(**LIMITS)
    names = ("backtracking", "quadratic_search", "quadratic_key", "endless_python")
    async with capped_with_neighbours(serve(RUNAWAYS, cli.workflow(RECORDER, "log"))) as board:
        await check_endings(
            board, until, dict.fromkeys(names, ("parked", "400 milliseconds (CALLBOARD_MAX_COMPUTE_MS)"))
        )


async def test_a_trigger_that_backtracks_is_set_aside_and_its_events_are_kept(cli, serve, until, limits):
    limits(COMPUTE_MS=100)
    node = serve(RUNAWAYS, cli.workflow(RECORDER, "log"))
    async with capped_with_neighbours(node) as board:
        script = await Outsider.of(node)
        await script.flood("words.seen", ["a" * 60 + "b"] * 5)
        letters = await until(lambda: dead_letters(board, 5))
        assert all("CALLBOARD_MAX_COMPUTE_MS" in letter.reason for letter in letters)
        assert (await script.ask("words.seen", "a"))[0] == 503
        assert "set_aside" in node("trigger", "list").out
        assert node("trigger", "resume", "slow_trigger").process.returncode == 0
        assert [trigger.state for trigger in await board.triggers()] == ["live"]


async def test_memory_bombs_fail_or_are_parked_by_the_limit_that_they_meet(cli, serve, until, limits):
    limits(**LIMITS | {"COMPUTE_MS": 10_000, "COMPUTE_BYTES": 64 * MB})
    too_large, too_much_state = ("failed", "CALLBOARD_MAX_VALUE_BYTES"), ("parked", "CALLBOARD_MAX_STATE_BYTES")
    endings = {
        **dict.fromkeys(("huge_text", "aliases_in_data", "doubling_text"), too_large),
        **dict.fromkeys(("doubling_tree", "growing_list", "one_text_many_times", "fan_out"), too_much_state),
        "doubling_list": ("parked", "CALLBOARD_MAX_"),
        "many_copies": ("parked", "CALLBOARD_MAX_COMPUTE_BYTES"),
    }
    async with capped_with_neighbours(serve(RUNAWAYS, cli.workflow(RECORDER, "log"))) as board:
        await check_endings(board, until, endings)


async def test_a_run_that_meets_the_cap_before_any_limit_is_parked_too(cli, serve, until, limits):
    limits(COMPUTE_MS=60_000)
    async with capped_with_neighbours(serve(RUNAWAYS, cli.workflow(RECORDER, "log"))) as board:
        await check_endings(board, until, {"many_copies": ("parked", "more memory than the node could get")})


async def test_an_alias_bomb_is_refused_as_a_document_as_input_and_as_a_childs_text(cli, serve, until):
    aliases = "[&a0 x, " + ", ".join(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)) + "]"
    bomb = cli.workflow(f"context: {{bomb: {aliases}}}\nmain: {{set: []}}", "bomb")
    parent = cli.workflow("input: {text: ''}\nmain: {workflow: {contents_yaml: ['{{ text }}']}}", "parent")
    node = serve(parent, cli.workflow(RECORDER, "log"))
    async with capped_with_neighbours(node) as board:
        assert "CALLBOARD_MAX_DOCUMENT_BYTES" in node("deploy", bomb).refusal
        as_input = cli.write("input.yaml", f"text: {aliases}")
        assert "CALLBOARD_MAX_VALUE_BYTES" in node("start", "parent", "--input", f"@{as_input}").refusal
        with pytest.raises(callboard.WorkflowError, match="CALLBOARD_MAX_DOCUMENT_BYTES"):
            await board.execute("parent", {"text": (cli.folder / bomb).read_text()})


async def test_a_corrupt_snapshot_parks_only_its_run(cli, serve, nats_server, until):
    node = serve(cli.workflow(RECORDER, "log"), on=nats_server())
    board, store = await node.board(), await (await node.nats()).jetstream().key_value("callboard_runs")
    damage = {
        "flipped": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
        "cut": lambda data: frame(data[HEADER_BYTES:-20]),
        "misfit": lambda data: frame(data[HEADER_BYTES:].replace(b"main", b"gone")),
    }
    for name in damage:
        await (await board.start("log", id=name)).send("add", {"n": 1}, topic="log")
        await board.list()  # So that each has a pack to itself.
    node.stop()
    for key in await store.keys():
        pack = (await store.get(key)).value
        (spoil,) = [spoil for name, spoil in damage.items() if name.encode() in pack]
        await store.put(key, spoil(pack))

    async with capped_with_neighbours(node.start()) as board:
        for name in damage:
            await board.run(name).send("add", {"n": 2}, topic="log")
            status = await board.run(name).status()
            assert (status.state, status.kept_event_count) == ("parked", 1), name
            assert "cannot be read" in status.reason
