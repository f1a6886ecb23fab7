import pytest

from callboard.spec.errors import Refused
from callboard.spec.tables.csv_cleaning import ColumnUse
from callboard.spec.tables.csv_rows import read_csv


def column(cells, **use):
    text = "n;v\n" + "".join(f"r;{cell}\n" for cell in cells)
    return [row["v"] for row in read_csv(text, "a.csv", ColumnUse(**use))]


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["1.250", "2,5", "7"], ["1250", "2.5", "7"]),
        (["1,250", "2.50", "1,23,456.00"], ["1250", "2.50", "123456.00"]),
        (["0,125", "1\xa0234,5 €", "\u22123", "4-", "n/a", ""], ["0.125", "1234.5", "-3", "-4", "n/a", ""]),
        (["CHF 1'234.50", "1.25E3", "\uff11\uff12", "(5)"], ["1234.50", "1250", "12", "-5"]),
        (["1 234 567", "2,5"], ["1234567", "2.5"]),
        (["01/02/2030", "31/01/2030"], ["2030-02-01", "2030-01-31"]),
        (["1/2/30", "1/31/2030 2:30 PM"], ["2030-01-02", "2030-01-31T14:30:00"]),
        (["2030/1/2", "2-Jan-30", "January 2, 2030", "2030-01-02", "02.01.30"], ["2030-01-02"] * 5),
        (["2030-01-31 09:30:00", "31.01.2030 09:30"], ["2030-01-31T09:30:00"] * 2),
        (["1,5", "#DIV/0!", "2"], ["1.5", "#DIV/0!", "2"]),
        (["TRUE", "False", ""], ["true", "false", ""]),
        ([" Zoe\u0308\xa0Lin ", "TRUE"], ["Zoë Lin", "TRUE"]),
    ],
)
def test_a_cell_is_read_as_the_rest_of_its_column_must_be(cells, meant):
    assert column(cells, read=["v"]) == meant


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "1.250", "3.00", "+5", "12.0"],
        ["INV-204", "INV-205"],
        ["USD-100"],
        ["555 123 456", "+49 30 123 456"],
        ["192.168.100.200"],
        ["12E3", "45"],
        ["1.23457E+11"],
        ["1.2.30", "3.10.11"],
        ["12-10-20"],
        ["1,5", "2 or 3"],
        ["rent", "fees", "1,250"],
        ["2030-01-31T09:30", "2030-02-01T00:00:00Z"],
    ],
)
def test_a_column_of_plain_values_codes_or_text_stays_as_written(cells):
    assert column(cells, read=["v"]) == cells


def test_keys_that_all_end_in_point_zero_are_whole_numbers():
    assert column(["1001.0", "", "1002.0"], keys=["v"]) == ["1001", "", "1002"]
    assert column(["2.0", "2.1"], keys=["v"]) == ["2.0", "2.1"]


def test_other_columns_settle_what_a_column_leaves_open():
    rows = read_csv("price;count;from;to\n2,5;1.200;01/02/2030;28/02/2030\n", "a.csv")
    assert rows == [{"price": "2.5", "count": "1200", "from": "2030-02-01", "to": "2030-02-28"}]


def test_an_ambiguous_column_is_refused_to_whoever_reads_it_and_is_otherwise_left_with_a_note():
    text, notes = "due\n01/02/2030\n", []
    said = "a.csv, row 1 below the header: the due '01/02/2030' could be 2030-01-02 or 2030-02-01"

    assert read_csv(text, "a.csv", note=notes.append) == [{"due": "01/02/2030"}]
    assert [note.partition(";")[0] for note in notes] == [said]
    with pytest.raises(Refused, match=said):
        read_csv(text, "a.csv", ColumnUse(read=["Due"]))


def test_a_column_is_there_under_each_name_that_it_is_read_by():
    rows = read_csv("Amount,Due Date,Memo\n1,2,3\n", "a.csv", ColumnUse(["Amount", "due_date"], measured=["amount"]))
    assert rows == [{"Amount": "1", "amount": "1", "due_date": "2", "Memo": "3"}]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("item,mass,price\n,kg,EUR\nnail,1,2\n", 1),
        ("item,mass\n(name),(net)\nnail,1\n", 1),
        ("item,mass\nnail,1\nbolt,2\nTotal,3\n", 2),
        ("item,mass\nnail,1\nbolt,2\n,3\n", 2),
        ("code\nABC\n123\n", 2),
        ("item,mass\n,n/a\nnail,1\n", 2),
        ("id,note\n1,a\n2,b\n3,\n", 3),
        ("name,2029,2030\nAda,1,2\nBo,n/a,n/a\nCy,3,4\nAda Lovelace,,\n", 4),
    ],
)
def test_only_rows_of_units_and_totals_are_left_out(text, count):
    assert len(read_csv(text, "a.csv")) == count


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["-3.000", "-950"], "row 1 below the header: the v '-3.000' could be -3.000 or -3000"),
        (
            ["13/01/2031", "14/01/2031", "31/02/2031"],
            "row 3 below the header: the v '31/02/2031' cannot be read as a date",
        ),
        (["1,5", "2 or 3", "4,25"], "row 2 below the header: the v '2 or 3' cannot be read as an amount"),
    ],
)
def test_a_column_is_never_left_as_typed_in_silence(cells, said):
    with pytest.raises(Refused, match=said):
        column(cells, read=["v"])


TABLE = "date,text,amount\n2031-01-13,Bakery,1.50\n2031-01-14,Garage,80.00\n2031-01-15,Rent,9.00\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TABLE.partition("\n")[2], "has no header: '2031-01-13' in its first row is a date"),
        ("Bakery,-1.50\n", "has no header: '-1.50'"),
        ("Account,Owner,Currency\n17,Kim,EUR\n\n" + TABLE, "row 2 below the header: 'date, text, amount' is another"),
        ("a,b\nx,y\na,b\nz,w\n", "row 2 below the header: 'a, b' is another header"),
        (TABLE + "\nPrinted on 2 May\n", "row 4 below the header: 'Printed on 2 May' begins a footer"),
        (TABLE + "Balance,,12.00\n", "'Balance' begins a footer"),
        ("item,mass\nnail,1\nTotal,5\n", "'Total' begins a footer"),
        ("item,kind\nnail,iron\nbolt,steel\nEnd of list,\nPage 1 of 1,\n", "'Page 1 of 1' begins a footer"),
    ],
)
def test_a_row_that_is_not_what_its_place_says_is_refused(text, said):
    with pytest.raises(Refused, match=said):
        read_csv(text, "a.csv")


@pytest.mark.parametrize(
    ("name", "cells", "problem"),
    [
        (
            "net",
            ["12.50", "about -950", "3"],
            "row 2 below the header: the net 'about -950' cannot be read as an amount",
        ),
        ("net", ["-12", "40", "ca. 950"], "row 3 below the header: the net 'ca. 950' cannot be read as an amount"),
        ("due", ["2030-01-02", "2030-01-03", "47514"], "the due '47514' cannot be read as a date"),
        ("due_date", ["47514", "47515.5"], "the due_date '47514' cannot be read as a date"),
    ],
)
def test_a_number_among_words_or_a_day_number_is_not_passed_on_as_typed(name, cells, problem):
    text = f"n;{name}\n" + "".join(f"r;{cell}\n" for cell in cells)
    with pytest.raises(Refused, match=problem):
        read_csv(text, "a.csv", ColumnUse(read=[name]))
    assert [row[name] for row in read_csv(text, "a.csv")] == cells


@pytest.mark.parametrize(
    ("name", "cells"),
    [("house", ["12", "14", "Flat 3"]), ("release", ["1.0", "1.1", "2.0 beta"]), ("paid_to_date", ["47514", "30000"])],
)
def test_ids_versions_and_sums_that_look_like_those_stay_as_they_are(name, cells):
    text = f"n;{name}\n" + "".join(f"r;{cell}\n" for cell in cells)
    assert [row[name] for row in read_csv(text, "a.csv", ColumnUse(read=[name]))] == cells
