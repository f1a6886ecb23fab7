from datetime import date

import pytest
import yaml

from callboard.spec.errors import InvalidDocument, Position
from callboard.spec.limits import DOCUMENT_SIZE, NESTING
from callboard.spec.source.yaml_source import read_data, read_source


def refusal(text, read=read_data):
    with pytest.raises(InvalidDocument) as caught:
        read(text, "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "[on, off, yes, No, y, n, ~, null, '', 'on', 0x1f, 017, 1_000, 1:30, 1e3, 1.5e+3, .inf, 2030-01-02]",
        "at: 2030-01-02 03:04:05+02:00\nblob: !!binary aGk=\ntext: !!str 12\nnumber: !!int '12'",
        "a: |\n  one\n  two\nb: >-\n  three\n  four\n1: x\n~: z",
        "seen: !!set {a, b}\norder: !!omap [{a: 1}, {b: 2}]",
        "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\nd: {<<: *b, '<<': 4}",
        "---\n{a: {b: 1}}\n...\n",
    ],
)
def test_data_is_what_a_safe_yaml_loader_gives(text):
    assert read_source(text, "f.yaml").data == yaml.safe_load(text)


def test_each_use_of_an_anchor_is_a_separate_copy():
    data = read_data("a: &a {rows: [1]}\nb: *a\nc: {<<: *a}", "f.yaml")

    data["a"]["rows"].append(2)
    data["b"]["rows"].append(3)

    assert [entry["rows"] for entry in data.values()] == [[1, 2], [1, 3], [1]]


def test_keys_and_values_know_their_positions():
    source = read_source("é: &a\n  when: [x, 2030-01-02]\nb: {<<: *a}\n", "f.yaml")

    assert source.data["b"]["when"][1] == date(2030, 1, 2)
    assert source.position(("é", "when", 1)) == Position("f.yaml", 2, 13)
    assert source.position(("b", "when"), of_key=True) == Position("f.yaml", 2, 3)
    assert source.position(("b", "absent", 4)) == Position("f.yaml", 3, 1)


def test_a_byte_order_mark_and_windows_line_ends_change_nothing():
    text = "a: |\n  one\n  two\nb: {{ x }}\n"
    plain, windows = read_source(text, "f"), read_source("\ufeff" + text.replace("\n", "\r\n"), "f")

    assert (windows.data, windows.problems) == (plain.data, plain.problems)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "3:1: duplicate key 'a', on lines 1 and 3"),
        ("é: 日本\na: {{ x }}", "2:4: YAML reads an unquoted {{ }} as a mapping"),
        ("a: {{ x }} and more", "1:4: YAML reads an unquoted {{ }}"),
        ('a: {{ x["k"] }}', "1:4: YAML reads an unquoted {{ }}"),
        ("a: {b: hello {{ x }}}", "unquoted {{ }}"),
        ("a:\n\tb: 1", "2:1: YAML does not allow a tab"),
        ("a: 1\n\tb: 1", "2:1: YAML does not allow a tab"),
        ("a: 1\n---\nb: 2", "2:1: a second YAML document"),
        ("", "1:1: the file is empty"),
        ("# nothing\n---\n", "1:1: the file is empty"),
        ("a: [1, 2\nb: 3", "not valid YAML"),
        ("a: 1\nb: x\x00", "2:5: not YAML text"),
        ("a: \ud800", "not YAML text"),
        ("a: 2030-13-45", "1:4: '2030-13-45' is not a valid YAML timestamp"),
        ("a: !!bool maybe", "'maybe' is not a valid YAML bool"),
        ("a: !!python/name:len x", "the YAML tag !!python/name:len cannot be used"),
        ("a: !thing {}", "the YAML tag !thing cannot be used"),
        ("[a]: 1", "a mapping or list cannot be a key"),
        ("a: {<<: 3}", "the merge key << takes a mapping"),
        ("a: *b", "the alias *b has no anchor"),
        ("a: &a [*a]", "1:8: the alias *a is recursive"),
    ],
)
def test_unreadable_text_gets_one_message_that_names_the_cause(text, message):
    [line] = refusal(text).splitlines()

    assert message in line


def test_an_alias_bomb_is_refused_before_it_is_built():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]

    assert "with its aliases written out" in refusal("\n".join(["l0: &l0 [x]", *levels]))


@pytest.mark.parametrize("text", ["[" * 200_000, "- " * 200_000, "{a: " * 200_000], ids=["flow", "block", "mapping"])
def test_deep_nesting_is_refused_without_exhausting_the_stack(text):
    assert NESTING.setting in refusal(text)


def test_nesting_counts_what_aliases_bring_in():
    half = NESTING.value // 2
    text = f"a: &a {'[' * half}{']' * half}\nb: {'[' * half}*a{']' * half}"

    assert NESTING.setting in refusal(text)


def test_the_size_of_a_document_is_counted_in_bytes():
    assert DOCUMENT_SIZE.setting in refusal("a: " + "é" * (DOCUMENT_SIZE.value // 2), read_source)
