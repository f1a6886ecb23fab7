import pytest

from callboard.spec.errors import Refused
from callboard.spec.tables.csv_rows import check_csv, read_csv

ROWS = [{"sku": "007", "price": "1.50"}, {"sku": "a;b", "price": ""}]


@pytest.mark.parametrize(
    "text",
    [
        'sku,price\n007,"1,50"\na;b,',
        '\ufeffsku;price\r\n007;1,50\r\n"a;b";\r\n',
        "sku\tprice\r007\t1,50\ra;b\r",
        "sep=|\nsku|price\n007|1,50\na;b|\n",
        'sku, price\n007, "1,50"\na;b, \n',
        '\n,,\n sku ,price,,\n\n007,"1,50",,\n , ,\na;b,,,\n,,,\n',
        'Price list\nsku,price\n007,"1,50"\na;b,\n',
        'Prices,\nsku,price\n007,"1,50"\na;b,\n',
        'Prices, net\nMade on 2 May\n\nsku;price\n007;1,50\n"a;b";\n',
        ',sku,price\n,007,"1,50"\n,a;b,\n',
    ],
)
def test_a_table_is_the_same_however_it_was_saved(text):
    assert read_csv(text, "a.csv") == ROWS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("a,b\n", []),
        ("tags\nx;y\nz;w\n", [{"tags": "x;y"}, {"tags": "z;w"}]),
        ("Full name\nAda\nx|y\nBo\n", [{"Full name": "Ada"}, {"Full name": "x|y"}, {"Full name": "Bo"}]),
        ('a,b\n"x\r\n""y""", z \n', [{"a": 'x\r\n"y"', "b": "z"}]),
        ("By:,me,\n,,\na,b,c\n1,2,3\n", [{"a": "1", "b": "2", "c": "3"}]),
    ],
)
def test_a_text_keeps_its_separators_and_a_single_column_is_not_split(text, rows):
    assert read_csv(text, "a.csv") == rows


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n1,2\n\nx,y,z\n3,4\n", "a.csv:4: this row has 3 cells but the header has 2"),
        ("Net amount\n1,5\n2,5\n", "a.csv:2: this row has 2 cells"),
        ('a,b\n1,2\n3,"x\n4,5\n', "a.csv:3: .*quotation marks"),
        ("```csv\na,b\n1,2\n```\n", "a.csv:1: this line is Markdown"),
        ("a,b,a\n1,2,3\n", "a.csv:1: the header names the column 'a' twice"),
        ("a,,c\nx,y,z\n", "a.csv:2: 'y' is in column 2, which has no name"),
        (",b\nx,y\nz,w\n", "'x' is in column 1, which has no name"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_at_its_line(text, said):
    with pytest.raises(Refused, match=said):
        read_csv(text, "a.csv")


def test_a_small_file_whose_rows_would_be_huge_is_well_formed_but_refused_as_a_value():
    text = ",".join(f"{number:0100}x" for number in range(1000)) + "\n" + "x\n" * 10_000
    check_csv(text, "a.csv")
    with pytest.raises(Refused, match="CALLBOARD_MAX_VALUE_BYTES"):
        read_csv(text, "a.csv")
