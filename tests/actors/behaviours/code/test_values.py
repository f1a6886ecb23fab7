"""Models, long numbers and numbers that are not finite, at each place where a value enters or leaves Python code."""

import math
from decimal import Decimal
from functools import partial
from typing import Annotated
from unittest.mock import patch

import pytest
from pydantic import BaseModel, Field

import callboard
from callboard import Refused, WorkflowError, activity, workflow
from callboard.activities.authoring.functions import declaration
from callboard.actors.behaviours.code import commands, futures, script
from callboard.actors.behaviours.world import Command
from callboard.spec.program import code
from callboard.spec.values.long_numbers import LongNumber
from callboard.spec.values.python_values import inward, outward

DIGITS = "1.000000000000000001"


class Line(BaseModel):
    count: int = Field(gt=0)
    price: Decimal = Decimal(1)


@activity
async def double(line: Line, limit: float = 100) -> Line:
    return Line(count=min(2 * line.count, int(limit)), price=line.price)


@workflow
async def counter(ctx, line: Line) -> Line:
    asked = await ctx.receive("add", Line)
    ctx.reply(asked, line)
    return Line(count=line.count + asked.data.count)


@workflow(triggers=[{"topic": "lines", "action": "start", "workflow_id": "triggered"}])
async def tally(ctx, line: Line):
    doubled = await ctx.call(double, line)
    child = ctx.child(counter, doubled)
    reply = await ctx.request(child.id, "add", line, returns=Line)
    return [reply.count, (await child).count, doubled.price]


def test_a_model_is_an_input_an_argument_a_result_an_event_and_a_reply(stage):
    assert stage.start(tally, Line(count=2)).result()[:2] == [4, 6]


def test_a_models_validators_refuse_a_start_and_an_event(stage):
    with pytest.raises(Refused, match=r"the input of 'counter' does not fit: .* than 0 - at `\$.count`"):
        stage.start(counter, {"count": -4})
    with pytest.raises(WorkflowError, match=r"the data of 'add' does not fit: .* than 0"):
        stage.start(counter, {"count": 1}).request("add", {"count": -4})


def test_an_activitys_schema_has_its_models_constraints():
    schema = declaration(double).schema()

    assert schema["properties"]["line"] == {"$ref": "#/$defs/Line"}
    assert schema["$defs"]["Line"]["properties"]["count"]["exclusiveMinimum"] == 0


PROCESS = f"name: exact\ntasks: [{{id: only, switch: end}}]\noutput: '$: {DIGITS}'\n"


@workflow
async def amounts(ctx, first: Decimal):
    second = (await ctx.receive("amount", Decimal)).data
    untyped = (await ctx.receive("amount")).data
    return [first, second, await ctx.child(workflow.named("exact", returns=Decimal)), untyped]


async def test_a_long_number_reaches_a_decimal_with_its_digits_by_every_way(tmp_path):
    (tmp_path / "exact.yaml").write_text(PROCESS)
    number, body = LongNumber(DIGITS), f'{{"count": 1, "price": {DIGITS}}}'.encode()
    async with callboard.memory(amounts, tmp_path / "exact.yaml") as board:
        run = await board.start("amounts", number)
        await run.send("amount", number)
        await run.send("amount", number)
        await board.publish_event(board.events.from_http("lines", "added", {}, body))
        call = await board.activities.start("double", {"line": {"count": 1, "price": number}})

        assert await run.result() == [DIGITS, DIGITS, DIGITS, 1.0]
        assert (await board.run("triggered").result())[2] == DIGITS
        assert (await call.result())["price"] == DIGITS


@workflow
async def unbounded(ctx):
    return await ctx.call(double, Line(count=1), math.inf)


def test_an_infinite_argument_does_not_select_the_default(stage):
    with pytest.raises(WorkflowError, match="an argument of double is not JSON: inf is not a finite number"):
        stage.start(unbounded).result()
    with pytest.raises(Refused, match="nan is not a finite number"):
        stage.start(amounts, math.nan)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("@workflow\nasync def f(ctx, given: Socket): ...", r"4: the workflow 'f' .* input .* no form for 'Socket'"),
        ("@workflow\nasync def f(ctx) -> list[Socket]: ...", r"4: the workflow 'f' .* result .* no form for 'Socket'"),
        ("@activity\ndef f(given: Socket): ...", r"4: the annotation of 'given' .* no form for 'Socket'"),
        ("@activity\ndef f() -> Socket: ...", r"4: the annotation of the result .* no form for 'Socket'"),
        ("@activity\ndef f(n: int = Field(gt=0)): ...", r"4: .* write Annotated"),
        ("f = activity.named('far', returns=Socket)", r"4: .* the result of far .* no form for 'Socket'"),
    ],
)
def test_a_type_that_cannot_cross_is_refused_when_its_file_is_loaded(stage, tmp_path, declared, message):
    imports = "from callboard import activity, workflow\nfrom pydantic import Field\nclass Socket: ...\n"
    (tmp_path / "flow.py").write_text(imports + declared)

    with pytest.raises(Refused, match=f"flow.py:{message}"):
        stage.deploy(tmp_path / "flow.py")


def test_a_parameter_that_is_left_to_its_default_may_have_any_type():
    @activity
    def stamp(text: str, clock: partial = partial(int)) -> "NotImported":  # noqa: B008, F821
        return f"{text} {clock()}"

    assert declaration(stamp).required == {"text"}


@workflow
async def lax(ctx, count: Annotated[int, Field(gt=0)]):
    amounts = [(await ctx.receive("amount", Decimal | None)).data for _ in range(2)]
    await ctx.emit("seen", [count, amounts, math.inf])
    seen = await ctx.receive("seen")
    await ctx.receive("upgraded")
    return [seen.data, (await ctx.receive("amount", Decimal)).data]


def test_a_history_of_format_1_replays_by_its_own_rules_and_goes_on_by_the_new_ones(stage):
    def as_in_format_1(*fields, sorts_sets):
        return Command(*fields)

    def leniently(convert):
        return lambda *arguments, **_: convert(*arguments, lenient=True)

    with (
        patch.object(commands, "Command", as_in_format_1),
        patch.object(code, "inward", leniently(inward)),
        patch.object(futures, "inward", leniently(inward)),
        patch.object(script, "outward", leniently(outward)),
    ):
        run = stage.start(lax, -4)
        run.send("amount", LongNumber(DIGITS))
        run.send("amount", math.nan)

    stage.crash_and_restart()
    run.send("upgraded")
    stage.crash_and_restart()
    run.send("amount", LongNumber(DIGITS))

    assert run.output == [[-4, ["1.0", None], None], DIGITS]
