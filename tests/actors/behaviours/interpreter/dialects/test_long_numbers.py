"""Numbers with more digits than a float holds: exact in routes, and the nearest float in the other languages."""

from decimal import Decimal

import pytest
from support.dialect_documents import acting, fetch, note, process, required, task, workflow

from callboard.spec.values.json_form import json_text
from callboard.spec.values.long_numbers import LongNumber, read_fraction

DIGITS = "12345678901234567890.123456789"
LONG = Decimal(DIGITS)
NEXT = Decimal("12345678901234567891.123456789")
HOLDS_N = required(n="number")
PLUS_ONE = process(task("only"), name="plus", input_schema=HOLDS_N, output={"n": "$: input.n + 1"})
WFSPEC = "header: {schema_version: 2.0.0, workflow_name: %s}\n"


@pytest.mark.parametrize(("given", "gives"), [(LONG, NEXT), (LongNumber(DIGITS), NEXT), (Decimal("0.10"), 1.1)])
def test_a_process_takes_and_gives_a_number_exactly(theatre, given, gives):
    output = theatre.output(PLUS_ONE | {"name": "main"}, given={"n": given})
    assert (output["n"], type(output["n"])) == (gives, type(gives))


@pytest.mark.parametrize(
    ("action", "gives"),
    [
        ({"type": "child", "name": "plus", "input": "$: input", "result_schema": HOLDS_N}, {"n": NEXT}),
        (
            {"type": "child_list", "name": "plus", "over": ["$: input"] * 5, "result_schema": HOLDS_N},
            [{"n": NEXT}] * 5,
        ),
        (
            {"type": "child_map", "children": {"k": {"name": "plus", "input": "$: input", "result_schema": HOLDS_N}}},
            {"k": {"n": NEXT}},
        ),
    ],
)
def test_a_number_goes_to_children_and_comes_back_exactly(theatre, action, gives):
    assert theatre.output(PLUS_ONE, acting(action) | {"input_schema": HOLDS_N}, given={"n": LONG}) == gives


def test_a_number_goes_through_a_fetch_exactly(theatre, service):
    service.replies["/"] = [lambda call: (200, call.body)]
    document = acting(fetch(service.url, body="$: input")) | {"input_schema": HOLDS_N}
    assert theatre.output(document, given={"n": LONG}) == {"n": LONG}


def test_the_answer_to_an_external_task_is_exact(theatre):
    run = theatre.start(acting({"type": "external", "result_schema": HOLDS_N}))
    run.send("only", {"n": LONG}, topic="external")
    assert run.result() == {"n": LONG}


def test_literals_bounds_and_config_are_exact(theatre, monkeypatch):
    monkeypatch.setenv("CALLBOARD_MAIN_RATE", DIGITS)
    document = f"""
        name: main
        input_schema: {{properties: {{n: {{type: number, default: {DIGITS}, maximum: {DIGITS}}}}}}}
        config_schema: {{properties: {{rate: {{type: number}}}}}}
        tasks: [{{id: only, switch: end}}]
        output: [{DIGITS}, "$: input.n", "$: config.rate"]
    """
    assert theatre.output(document) == [LONG] * 3
    assert f"its maximum of {DIGITS}" in theatre.refusal(document, given={"n": Decimal(DIGITS + "1")})


def test_the_other_languages_get_the_nearest_float(theatre):
    third = process(task("only"), name="third", output="$: 1 / 3")
    theatre.deploy(third, workflow(note(n="@input.n"), name="noting"))
    assert theatre.stage.start("noting", {"n": LongNumber(DIGITS)}).result()["noted"] == [{"n": float(DIGITS)}]
    for mode in ("inline", "sync"):
        child = f"main: {{workflow: {{ref: third, mode: {mode}}}, output: {{as: got}}}}\n"
        caller = WFSPEC % "main" + child + "output: '{{ [got * 1.5, n * 0.5] }}'"
        assert theatre.output(caller, given={"n": LongNumber(DIGITS)}) == [0.5, float(DIGITS) / 2]


@pytest.mark.parametrize("name", ["given.json", "given.yaml"])
def test_the_command_line_reads_and_writes_every_digit(cli, name):
    given = f'{{"n": {DIGITS}}}' if name.endswith("json") else f"n: {DIGITS}"
    running = ("run", cli.write("plus.json", json_text(PLUS_ONE)), "--input", f"@{cli.write(name, given)}")
    assert cli(*running).out == f'{{"n": {NEXT}}}\n'
    assert cli(*running, "--output", name).code == 0
    assert str(NEXT) in (cli.folder / name).read_text()


@pytest.mark.parametrize("digits", ["0.1", "1e3", "1.50000000000000000000", "0.30000000000000004", "1e-" + "9" * 30])
def test_a_number_that_a_float_holds_is_read_as_one(digits):
    assert repr(read_fraction(digits)) == repr(float(digits))
