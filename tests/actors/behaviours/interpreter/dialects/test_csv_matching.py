"""Steps on CSV documents, as spreadsheets save them."""

import json

import pytest
from support.dialect_documents import foreach, note, step, workflow

from callboard.activities.steps.documents import Documents

CLEAN = "ref;amount;date\nA;1250.50;2031-03-01\nB;-8.25;2031-03-28\nC;3.00;2031-04-02\n"
BOOKS = [{"ref": "A", "amount": 1250.5, "date": "2031-03-02"}, {"ref": "B", "amount": -8.25, "date": "2031-03-28"}]
ROWS = [dict(zip(("ref", "amount", "date"), line.split(";"), strict=True)) for line in CLEAN.splitlines()[1:]]
EXPECTED = {
    "matched": [{"a": ROWS[0], "b": BOOKS[0]}, {"a": ROWS[1], "b": BOOKS[1]}],
    "unmatchedLeft": [ROWS[2]],
    "unmatchedRight": [],
}


def uploaded(theatre, text, name="bank.csv"):
    document, _ = theatre.on_board(lambda board: Documents(board.store).upload(text.encode(), name))
    return f"doc:{document['id']}"


def matching(left, right=BOOKS, **changes):
    checks = {"matchOn": ["ref"], "tolerance": 0, "dateWindowDays": 1} | changes
    return workflow(step("matcher", left=left, right=right, **checks))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.upper(),
        "ref;amount;date\nA;1.250,50;01.03.2031\nB;-8,25;28.03.2031\nC;3,00;02.04.2031\n",
        "ref;amount;date\n A ;$1,250.50;3/1/2031\nB;($8.25);3/28/2031\nC;$3.00;4/2/2031\n",
        CLEAN.replace("date\n", "date\n;EUR;(day)\n") + "Total;1245.25;\n",
        CLEAN + ";1245.25;\n",
    ],
)
def test_a_csv_document_gives_the_result_of_the_clean_one_however_it_is_spelled(theatre, text):
    assert theatre.output(matching("@input.file"), given={"file": uploaded(theatre, text)}) == EXPECTED


LOCAL = "REF;Amount;Date;Bank Fee;Memo\nA;1.250,50;01.03.2031;0,75;rent\nB;-8,25;28.03.2031;1.200;\nTotal;1.242,25;;;\n"


def test_a_loop_gets_the_rows_of_the_clean_file_under_the_names_that_it_reads(theatre):
    body = note(fee="@row.bank_fee", on="{{row.date}}", all="@row")
    loop = foreach(uploaded(theatre, LOCAL), body, item_variable_name="row", collect_results=True)
    first, second = (entry["result"]["noted"][0] for entry in theatre.output(workflow(loop))["results"])
    assert (first["fee"], second["fee"], second["on"]) == ("0.75", "1200", "2031-03-28")
    assert first["all"] == {"REF": "A", "Amount": "1250.50", "date": "2031-03-01", "bank_fee": "0.75", "Memo": "rent"}


@pytest.mark.parametrize("text", ["Kim;Oslo\nAda;Rome\n", "Bank;Branch\nNorth;Main\n\nname;city\nAda;Rome\n"])
def test_a_loop_fails_on_a_file_without_the_columns_that_it_reads(theatre, text):
    failure = theatre.failure(workflow(foreach(uploaded(theatre, text), note(to="@item.name"))))
    assert "bank.csv has no column 'name', which the loop reads" in failure.error_message


def test_a_loop_needs_neither_a_column_that_it_tests_for_nor_the_fields_of_an_inner_loop(theatre):
    optional = note(memo="@item.memo") | {"filter": {"condition": {"hasKey": "item.memo"}}}
    body = [optional, foreach([{"n": 1}], note(n="@item.n")), note(to="@item.name")]
    [entry] = theatre.output(workflow(foreach(uploaded(theatre, "name\nAda\n"), *body, collect_results=True)))[
        "results"
    ]
    assert entry["result"]["noted"] == [{"to": "Ada"}]


def test_a_second_matcher_can_compare_what_the_first_did_not(theatre):
    first = step("matcher", left=uploaded(theatre, LOCAL), right=[], matchOn=["ref"])
    second = step("matcher", left="@unmatchedLeft", right=BOOKS, matchOn=[], tolerance=0, dateWindowDays=0)
    [pair] = theatre.output(workflow(first, second))["matched"]
    assert (pair["a"]["ref"], pair["a"]["amount"], pair["b"]) == ("B", "-8.25", BOOKS[1])

    first["properties"]["left"] = uploaded(theatre, "ref;date\nA;47908\n")
    assert "'47908' cannot be read as a date" in theatre.failure(workflow(first, second)).error_message


def test_a_registered_matcher_and_computed_keys_name_their_columns_too(theatre):
    sides = {"left": "@input.file", "right": BOOKS}
    action = {"action_name": "pair", "kind": "matcher", **sides, "matchOn": "@input.keys", "tolerance": 0}
    output = theatre.output(action, workflow(step("pair")), given={"file": uploaded(theatre, LOCAL), "keys": ["ref"]})
    assert [(pair["a"]["ref"], pair["a"]["amount"]) for pair in output["matched"]] == [("A", "1250.50"), ("B", "-8.25")]


def test_rows_that_only_resemble_totals_or_units_stay_records_and_one_without_an_amount_is_unmatched(theatre):
    output = theatre.output(matching(uploaded(theatre, "ref;amount;date\nZ;n/a;\nA;5;2031-03-01\nTotal;7;\nB;1;\n")))
    assert [row["ref"] for row in output["unmatchedLeft"]] == ["Z", "A", "Total", "B"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "ref;amount;date\n;EUR;\nA;5;01/03/2031\n",
            "bank.csv, row 2 below the header: the date '01/03/2031' could be 2031-01-03 or 2031-03-01",
        ),
        ("ref;amount;date\nA;1,250;2031-03-01\n", "the amount '1,250' could be 1.250 or 1250"),
        ("ref;amount;date\nA;5;47908\n", "the date '47908' cannot be read as a date; write it like 2030-01-31"),
        ("ref;amount;date\nA;$5;2031-03-01\nB;€5;2031-03-01\n", "the amount '€5' is not in $ as those above are"),
        ("id;amount;date\nA;5;2031-03-01\n", "bank.csv has no column 'ref', which the matcher compares"),
        ("\n", "bank.csv is empty"),
        ("Ref;REF;amount\nA;B;5\n", "could be the column 'Ref' or 'REF'"),
    ],
)
def test_a_csv_document_that_could_be_misread_fails_the_run_and_says_why(theatre, text, said):
    assert said in theatre.failure(matching(uploaded(theatre, text))).error_message


def test_json_is_compared_as_it_is_whether_inline_or_a_document(theatre):
    rows = [ROWS[0] | {"amount": "1250,50"}]
    for left in (rows, uploaded(theatre, json.dumps(rows), "bank.json")):
        assert theatre.output(matching(left))["unmatchedLeft"] == rows


def priced(theatre, left, right, **changes):
    sides = [uploaded(theatre, f"ref;Amount\nA;{cell}\n", f"{name}.csv") for name, cell in (("l", left), ("r", right))]
    return matching(*sides, dateWindowDays=None, **changes)


@pytest.mark.parametrize(("left", "right"), [("$5", "5 €"), ("5 USD", "£5"), ("US$5", "CA$5"), ("EUR 5", "CHF 5")])
def test_amounts_in_two_currencies_are_not_paired(theatre, left, right):
    status = theatre.start(priced(theatre, left, right)).status()

    assert status.state == "failed"
    assert "the matcher compares amounts, but has those of r.csv in" in status.reason


@pytest.mark.parametrize(("left", "right"), [("$5", "5 USD"), ("€5", "5"), ("US$5", "$5"), ("5 EUR", "5 €")])
def test_amounts_in_what_may_be_one_currency_are_paired(theatre, left, right):
    assert len(theatre.output(priced(theatre, left, right))["matched"]) == 1


def test_currencies_do_not_matter_to_a_matcher_that_compares_no_amounts(theatre):
    assert len(theatre.output(priced(theatre, "$5", "7 €", tolerance=None))["matched"]) == 1
