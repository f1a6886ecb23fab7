"""A steps run does the same whether its large lists stay encoded or not."""

import json
from datetime import date

import pytest
from msgspec import structs
from support.dialect_documents import foreach, note, step, workflow

import callboard
from callboard.activities.steps.documents import Documents
from callboard.spec.values import codec, encoded_lists, storable
from callboard.spec.values.json_payload import json_of
from callboard.spec.values.plain import Encoded

LEFT = [{"k": str(n), "v": [n, {"x": None}]} for n in range(20)]
RIGHT = [{"k": str(n)} for n in reversed(range(5, 30))]
PAIRS = [{"a": record, "b": {"k": record["k"]}} for record in LEFT[5:]]
MATCH = step("matcher", left="@input.left", right="@input.right", matchOn=["k"])
MATCHED = {"matched": PAIRS, "unmatchedLeft": LEFT[:5], "unmatchedRight": RIGHT[:10]}
GIVEN = {"left": LEFT, "right": RIGHT, "n": 1}
ACTIVITIES = """
import callboard

@callboard.activity
def backwards(rows: list) -> dict:
    return {"rows": rows[::-1]}
"""


@pytest.fixture(autouse=True)
def small_lists_are_folded(monkeypatch):
    monkeypatch.setattr(encoded_lists, "LARGE_BYTES", 40)


@pytest.fixture(params=["reloaded", "in memory"])
def place(request, theatre_of):
    with theatre_of(reload=request.param == "reloaded") as theatre:
        yield theatre


def test_folded_sides_are_paired_and_paired_again(place):
    again = step("matcher", left="@matched", right=[{"k": "19"}], matchOn=["k"], outputMatched="again")
    assert place.output(workflow(MATCH), given=GIVEN) == MATCHED
    assert place.output(workflow(MATCH, again), given=GIVEN)["again"] == [{"a": PAIRS[-1], "b": {"k": "19"}}]


def test_paths_templates_conditions_and_loops_see_a_folded_list_as_any_other(place):
    tests = [{"equal": [{"length": "@matched"}, 15]}, {"hasKey": "input.left.19"}, {"in": [{"k": "7"}, "@input.right"]}]
    looks = note(n="@input.right.length", v="@matched.1.v.0", text="{{unmatchedRight}}", whole="@input", kept="@kept")
    looks["properties"] |= {"outputMatched": "none", "outputUnmatchedRight": "none"}
    inner = step("matcher", left="@input.left", right=["@item"], matchOn=["k"])
    loop = foreach("@unmatchedLeft", inner, collect_results=True)
    steps = MATCH | {"outputKey": "kept"}, looks | {"filter": {"condition": {"and": tests}}}, loop

    output = place.output(workflow(*steps, note(deep="@results.4.result.unmatchedLeft.18.k")), given=GIVEN)
    [seen] = place.output(workflow(*steps), given=GIVEN)["noted"]

    assert output["noted"] == [{"deep": "19"}]
    assert (seen["n"], seen["v"], seen["whole"], seen["kept"]) == (25, 6, GIVEN, MATCHED)
    assert seen["text"].startswith('[{"k":"29"},{"k":"28"}')


def test_documents_and_the_results_of_activities_are_handed_on(place, tmp_path):
    (tmp_path / "own.py").write_text(ACTIVITIES)
    text = "k\n" + "".join(f"{record['k']}\n" for record in RIGHT)
    document, _ = place.on_board(lambda board: Documents(board.store).upload(text.encode(), "right.csv"))
    turn = step("backwards", rows=f"doc:{document['id']}", outputKey="turned")
    match = step("matcher", left="@turned.rows", right="@input.file", matchOn=["k"])

    output = place.output(tmp_path / "own.py", workflow(turn, match), given={"file": f"doc:{document['id']}"})

    assert output["turned"] == {"rows": RIGHT[::-1]}
    assert output["matched"] == [{"a": record, "b": record} for record in RIGHT[::-1]]


def test_an_operator_and_an_inline_caller_get_open_lists(place):
    run = place.start(workflow(MATCH, step("PbotApproval", comment="?")), given=GIVEN)
    assert run.status().variables == {"input": GIVEN} | MATCHED

    caller = """
        header: {schema_version: 2.0.0, workflow_name: main}
        main: {workflow: {ref: inner, input: '{{ given }}'}, output: {as: got}}
        output: '{{ got["matched"][-1] }}'
    """
    assert place.output(workflow(MATCH, name="inner"), caller, given={"given": GIVEN}) == PAIRS[-1]


def test_a_list_that_is_only_handed_on_or_counted_is_never_opened(theatre_of, monkeypatch):
    opened, decode = [], codec.decode
    monkeypatch.setattr(encoded_lists.codec, "decode", lambda data: opened.append(bytes(data)) or decode(data))
    counts = {"filter": {"condition": {"greaterThan": ["@input.left.length", 0]}}}
    with theatre_of(reload=False) as theatre:
        assert theatre.output(workflow(MATCH | counts), given=GIVEN) == MATCHED
    assert not {codec.encode(LEFT), codec.encode(PAIRS)}.intersection(opened)


@pytest.mark.parametrize(
    ("odd", "as_json"),
    [(date(2031, 1, 2), "2031-01-02"), (b"a", "YQ=="), (float("nan"), None), ({1: 2}, {"1": 2})],
)
def test_a_list_with_something_that_json_lacks_is_converted_and_not_folded(odd, as_json):
    found = encoded_lists.folded(codec.encode({"odd": [*LEFT, odd], "plain": LEFT}), json_of)
    assert found == {"odd": [*LEFT, as_json], "plain": Encoded(codec.encode(LEFT))}


@pytest.mark.parametrize("large_bytes", [40, 10**9], ids=["folded", "open"])
async def test_an_output_over_the_limit_fails_at_the_output(tmp_path, monkeypatch, large_bytes):
    monkeypatch.setattr(encoded_lists, "LARGE_BYTES", large_bytes)
    for module in (codec, storable):
        monkeypatch.setattr(module, "VALUE_SIZE", structs.replace(module.VALUE_SIZE, value=1500))
    steps = [MATCH | {"outputKey": f"copy{n}"} for n in range(9)]
    (path := tmp_path / "main.json").write_text(json.dumps(workflow(*steps)))

    async with callboard.memory(path) as board:
        with pytest.raises(callboard.WorkflowError, match="over the limit") as caught:
            await board.execute("main", GIVEN)

    assert caught.value.origin.task == "output"
