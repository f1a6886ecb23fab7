"""What strict mypy makes of users' code. It is all checked in one go, since most of the time goes on the package."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

INFERRED = """
from typing import assert_type
from callboard import Child, Context, Event, Retry, WorkflowError, activity, workflow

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
"""

MISUSE = """import callboard
async def wrong(run: callboard.Run) -> int:
    return (await run.status()).state
"""


def test_strict_mypy_accepts_the_docs_infers_what_the_context_gives_and_catches_a_misuse(tmp_path):
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    blocks = [block.partition("```")[0] for block in page.split("```python\n")[1:]]
    assert blocks
    for name, text in {**dict(enumerate(blocks)), "inferred": INFERRED, "wrong": MISUSE}.items():
        (tmp_path / f"user_{name}.py").write_text(text, encoding="utf-8")
    package = tmp_path / "tree" / "callboard"  # The source folders are one package only once installed.
    package.mkdir(parents=True)
    for path in (*(ROOT / "app").iterdir(), *(ROOT / name for name in ("activities", "actors", "bus", "spec"))):
        (package / path.name).symlink_to(path)

    options = ["--strict", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    command = [sys.executable, "-m", "mypy", *options, *tmp_path.glob("user_*.py")]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"MYPYPATH": "tree"}, capture_output=True, text=True)

    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert len(errors) == 1, done.stdout + done.stderr
    assert "user_wrong.py:3" in errors[0]
