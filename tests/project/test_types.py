"""What strict mypy makes of users' code. It is all checked in one go, since most of the time goes on the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

INFERRED = """
from typing import Any, assert_type
from callboard import Board, Child, Context, Event, Retry, Run, RunStatus, SyncBoard, SyncRun, WorkflowError
from callboard import activity, workflow

@activity
def weigh(parcel: str) -> float: return 1.0
@activity(timeout=5)
async def label(parcel: str) -> bytes: return b""
@workflow
async def pack(ctx: Context, input: str) -> int: return 1

@workflow(name="ship")
async def ship(ctx: Context) -> None:
    assert_type(await ctx.call(weigh, "a"), float)
    assert_type(await ctx.call(label.options(retry=Retry()), parcel="a"), bytes)
    assert_type(await ctx.call(weigh, "a").outcome(), float | WorkflowError)
    assert_type(await ctx.call(activity.named("far", returns=int), anything=1), int)
    assert_type(await ctx.receive("size", int), Event[int])
    assert_type(await ctx.receive("size", int, timeout=1), Event[int] | None)
    assert_type(ctx.child(pack, "a"), Child[int])
    assert_type(await ctx.wait([ctx.child(pack, "a")]), list[int])
    ctx.call(weigh, 7)  # type: ignore[call-overload]

@workflow(timeout=5)
async def count(ctx: Context, words: list[str] = []) -> float: return 1

async def client(board: Board) -> None:
    assert_type(await board.execute(pack, "a"), int)
    assert_type(await board.execute(count, []), float)
    assert_type(await board.execute(count), float)
    assert_type(await board.execute(ship), None)
    assert_type(await board.execute("pack", 7), Any)
    assert_type(await board.execute(workflow.named("far", returns=str), 7), str)
    assert_type(await board.start(pack, "a"), Run[int])
    assert_type(await board.run("a", pack).result(), int)
    assert_type(await board.run("a").result(), Any)
    assert_type(await board.run("a").request("size", returns=int | None), int | None)
    assert_type(await board.run("a").query("size", returns=list[int]), list[int])
    assert_type(await board.run("a").query("size"), Any)

def blocking_client(board: SyncBoard) -> None:
    assert_type(board.execute(pack, "a"), int)
    assert_type(board.execute("pack", 7), Any)
    assert_type(board.start(pack, "a"), SyncRun[int])
    assert_type(board.start("pack"), SyncRun[Any])
    assert_type(board.run("a", pack).result(), int)
    assert_type(board.run("a", pack).status(), RunStatus)
    assert_type(board.run("a").query("size", returns=list[int]), list[int])
    assert_type(board.run("a").query("size"), Any)
"""

MISUSE = """import callboard
from user_inferred import count, pack, ship
async def wrong(board: callboard.Board, blocking: callboard.SyncBoard, ctx: callboard.Context) -> int:
    await board.execute(pack, 7)
    await board.execute(count, [7])
    await board.execute(ship, "a")
    await board.start(pack, 7)
    text: str = await board.execute(pack, "a")
    blocking.execute(pack, 7)
    blocking.start(pack, 7)
    blocking.emit(topic=7, event_type="a")
    ctx.child(pack, 7)
    return (await board.run("a").status()).state
"""


def test_strict_mypy_accepts_the_docs_infers_what_calls_give_and_catches_each_misuse(tmp_path):
    page = (ROOT / "docs" / "reference/python.md").read_text(encoding="utf-8")
    blocks = [block.partition("```")[0] for block in page.split("```python\n")[1:]]
    assert blocks
    for name, text in {**dict(enumerate(blocks)), "inferred": INFERRED, "wrong": MISUSE}.items():
        (tmp_path / f"user_{name}.py").write_text(text, encoding="utf-8")
    shutil.copytree(ROOT / "examples" / "order_service", tmp_path / "order_service")
    package = tmp_path / "tree" / "callboard"  # The source folders are one package only once installed.
    package.mkdir(parents=True)
    for path in (*(ROOT / "app").iterdir(), *(ROOT / name for name in ("activities", "actors", "bus", "spec"))):
        (package / path.name).symlink_to(path)

    options = ["--strict", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    command = [sys.executable, "-m", "mypy", *options, *tmp_path.glob("user_*.py"), "order_service"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"MYPYPATH": "tree"}, capture_output=True, text=True)

    places = {line.partition(": error:")[0] for line in done.stdout.splitlines() if ": error:" in line}
    wrong_lines = range(4, MISUSE.count("\n") + 1)
    assert places == {f"user_wrong.py:{line}" for line in wrong_lines}, done.stdout + done.stderr
