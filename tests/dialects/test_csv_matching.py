"""The matcher on CSV documents, as spreadsheets save them."""

import json

import pytest
from dialects.writing import step, workflow

from callboard.activities.steps import spellings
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
        "ref;amount;date\nA;1.250,50;01.03.2031\nB;-8,25;28.03.2031\nC;3,00;02.04.2031\n",
        "ref;amount;date\n A ;$1,250.50;3/1/2031\nB;($8.25);3/28/2031\nC;$3.00;4/2/2031\n",
        CLEAN.replace("date\n", "date\n;EUR;(day)\n") + "Total;1245.25;\n",
        CLEAN + ";1245.25;\n",
    ],
)
def test_a_csv_document_gives_the_result_of_the_clean_one_however_it_is_spelled(theatre, text):
    assert theatre.output(matching("@input.file"), given={"file": uploaded(theatre, text)}) == EXPECTED


def test_a_column_in_another_letter_case_is_found_and_can_be_read_by_both_names(theatre):
    output = theatre.output(matching(BOOKS, uploaded(theatre, CLEAN.upper())))
    assert len(output["matched"]) == 2
    assert output["unmatchedRight"] == [ROWS[2] | {name.upper(): cell for name, cell in ROWS[2].items()}]


def test_rows_that_only_resemble_totals_or_units_stay_records_and_one_without_an_amount_is_unmatched(theatre):
    output = theatre.output(matching(uploaded(theatre, "ref;amount;date\nZ;n/a;\nA;5;2031-03-01\nTotal;7;\n")))
    assert [row["ref"] for row in output["unmatchedLeft"]] == ["Z", "A", "Total"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "ref;amount;date\n;EUR;\nA;5;01/03/2031\n",
            "bank.csv, row 2 below the header: the date '01/03/2031' could be 2031-01-03 or 2031-03-01",
        ),
        ("ref;amount;date\nA;1,250;2031-03-01\n", "the amount '1,250' could be 1.250 or 1250"),
        ("ref;amount;date\nA;5;47908\n", "the date '47908' cannot be read as a date; write it like 2030-01-31"),
        ("ref;amount;date\nA;$5;2031-03-01\nB;€5;2031-03-01\n", "more than one currency"),
        ("id;amount;date\nA;5;2031-03-01\n", "bank.csv has no column 'ref', which the matcher compares"),
        ("ref;sum;date\nA;5;2031-03-01\n", "no column 'amount'"),
        ("Ref;REF;amount\nA;B;5\n", "could be the column 'Ref' or 'REF'"),
    ],
)
def test_a_csv_document_that_could_be_misread_fails_the_run_and_says_why(theatre, text, said):
    assert said in theatre.failure(matching(uploaded(theatre, text))).error_message


def test_dates_that_must_only_be_equal_need_no_reading_if_both_sides_spell_them_alike(theatre):
    left, right = uploaded(theatre, "date,n\n01/03/2031,1\n"), uploaded(theatre, "date,n\n01/03/2031,2\n")
    [pair] = theatre.output(matching(left, right, matchOn=["date"], tolerance=None, dateWindowDays=None))["matched"]
    assert pair["a"]["date"] == "01/03/2031"


def test_json_is_compared_as_it_is_whether_inline_or_a_document(theatre):
    rows = [ROWS[0] | {"amount": "1250,50"}]
    for left in (rows, uploaded(theatre, json.dumps(rows), "bank.json")):
        assert theatre.output(matching(left))["unmatchedLeft"] == rows


@pytest.mark.parametrize(
    ("respell", "cells", "meant"),
    [
        (spellings.amounts, ["1.250", "2,5", "7"], ["1250", "2.5", "7"]),
        (spellings.amounts, ["1,250", "2.50", "1,23,456.00"], ["1250", "2.50", "123456.00"]),
        (spellings.amounts, ["1.250", "7"], ["1.250", "7"]),
        (spellings.amounts, ["0,125", "1\xa0234,5 €", "\u22123", "4-"], ["0.125", "1234.5", "-3", "-4"]),
        (spellings.amounts, ["CHF 1'234.50", "1.25E3", "\uff11\uff12", "-$5"], ["1234.50", "1250", "12", "-5"]),
        (spellings.dates, ["01/02/2030", "31/01/2030"], ["2030-02-01", "2030-01-31"]),
        (spellings.dates, ["1/2/30", "1/31/2030 2:30 PM"], ["2030-01-02", "2030-01-31T14:30:00"]),
        (spellings.dates, ["2030/1/2", "2-Jan-30", "January 2, 2030", "2030-01-02"], ["2030-01-02"] * 4),
    ],
)
def test_a_cell_is_read_as_the_rest_of_its_column_must_be(respell, cells, meant):
    respelled = respell(cells)
    assert [respelled.get(cell, cell) for cell in cells] == meant
