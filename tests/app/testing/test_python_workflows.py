"""The testing tools, on workflows that are Python functions."""

from datetime import timedelta
from pathlib import Path

import pytest

from callboard import activity, workflow

TRIAL = Path(__file__).parents[3] / "examples" / "trial.py"


@activity
def water(litres: int) -> int:
    raise RuntimeError("the real tap was used")


@workflow
async def cactus(ctx, litres: int) -> int:
    first = await ctx.call(water, litres)
    await ctx.sleep(timedelta(days=30))
    return first + await ctx.call(water, litres + 1)


def test_a_month_passes_with_mocks_and_a_crash(stage):
    tap = stage.mock(water, lambda litres: litres * 10)
    run = stage.start(cactus, 2)
    stage.advance(days=29)
    stage.crash_and_restart()
    stage.advance(hours=23)
    assert tap.calls == [{"litres": 2}]
    stage.advance(hours=1)
    assert run.output == 50
    assert tap.calls == [{"litres": 2}, {"litres": 3}]


@pytest.mark.parametrize("path", [TRIAL, str(TRIAL)], ids=["path", "text"])
def test_a_python_file_is_started_by_its_path(stage, path):
    mail = stage.mock("send_mail", "sent")
    began = stage.now
    assert stage.start(path, {"account": "north"}).result() == {"subscribed": False}
    assert [call["subject"] for call in mail.calls] == ["Welcome", "A week left", "Goodbye"]
    assert stage.now - began == timedelta(days=30)


def test_a_suite_reaches_a_python_child_and_refuses_a_python_subject(cli):
    cli.write(
        "twice.py", "from callboard import workflow\n\n@workflow\nasync def twice(ctx, given): return given['n'] * 2\n"
    )
    cli.write(
        "outer.yaml",
        """
        header: {schema_version: 2.0.0, workflow_name: outer}
        output: {n: '{{ doubled }}'}
        main: {workflow: {ref: {name: twice}, input: {n: 4}}, output: {as: doubled}}
        """,
    )
    cases = "test_cases: [{id: doubles, input: {}, expect: {output: [{n: 8}]}}]\n"
    cli.write("outer.test.yaml", "test_type: integration-test\nwfspec: {name: outer}\n" + cases)
    cli.write("twice.test.yaml", "test_type: integration-test\nwfspec: {name: twice}\n" + cases)
    passed, refused = (cli("test", f"{name}.test.yaml", "--with", "twice.py") for name in ("outer", "twice"))
    assert passed.code == 0, passed.err
    assert refused.code != 0
    assert "twice is a Python workflow" in refused.err
