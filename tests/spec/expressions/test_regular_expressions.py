"""`re` in expressions gives what Python's gives, and no call is out of the watchdog's reach."""

import json
import re

import pytest
from msgspec import structs

from callboard.spec.expressions.guards.budget import IS_REPLAY
from callboard.spec.expressions.libraries import re as re_library
from callboard.spec.limits import Overrun
from callboard.spec.steps.searching import is_found

GUARDED = type("Module", (), {name: staticmethod(member) for name, member in re_library.MEMBERS.items()})
LETTERS = "a" * 2_000_000


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(re_library, "COMPUTE_TIME", structs.replace(re_library.COMPUTE_TIME, value=50))


@pytest.mark.parametrize("text", ["Ab 12, cd 3", "Ab 12, cd 3" + "x" * 40_000], ids=["short", "tried first"])
@pytest.mark.parametrize(
    "call",
    [
        r"re.search(r'\d+|x+', text).span()",
        r"re.match('[a-z]+', text, re.I)[0]",
        r"re.fullmatch('.*', string=text, flags=re.S).end()",
        r"re.findall(r'(\w)(\w*)', text)",
        r"[found.span() for found in re.finditer(r'\w+', text)]",
        r"re.split(r'\W+|x+', text, maxsplit=2)",
        r"re.sub(r'(\w+)', r'<\1>', text, count=1)",
        r"re.subn(r'\w+', lambda found: found[0][:1], text)",
        r"re.compile(r'\w+').search(text, 3, 5)[0]",
        r"re.findall(re.compile(rb'\w+'), text.encode())",
        r"(lambda p: (p.pattern, p.flags, p.groups, dict(p.groupindex), repr(p)))(re.compile('(?P<n>a)', re.M))",
        r"isinstance(re.compile('a'), re.Pattern), re.compile('a') == re.compile('a'), re.escape('a.b')",
    ],
)
def test_a_call_gives_what_pythons_own_does(call, text):
    assert eval(call, {"re": GUARDED, "text": text}) == eval(call, {"re": re, "text": text})


@pytest.mark.parametrize("pattern", [r"\w+[@#]", r"(?i:A*)\d", r"x|(?=[^,]{2,}?,)", r"(?:(.)*;|(?s:.*),)"])
@pytest.mark.usefixtures("little_time")
def test_a_search_that_goes_over_a_long_stretch_again_and_again_is_stopped(pattern):
    with pytest.raises(Overrun, match=r"50 milliseconds \(CALLBOARD_MAX_COMPUTE_MS"):
        GUARDED.findall(pattern, LETTERS)


def test_a_long_text_of_ordinary_lines_needs_no_trial_and_nor_does_a_replay(monkeypatch):
    monkeypatch.delattr(re_library, "subprocess")
    assert len(GUARDED.findall(r"(\w+) .*", "some words\n" * 100_000)) == 100_000

    replaying = IS_REPLAY.set(True)
    try:
        assert GUARDED.match(r"\w+", LETTERS).end() == len(LETTERS)
    finally:
        IS_REPLAY.reset(replaying)


@pytest.mark.parametrize("pattern", ["x{e}", "^/a/{id}$", "{i<=", r"\{a{2}\N{SPACE}", "a{,2}b{}", r"(?i)\bA[{]"])
def test_matches_reads_braces_as_re_does(pattern):
    texts = ("", "x{e}", "/a/{id}", "{i<=", "{aa ", "ab{}", "a{")
    assert [is_found(pattern, text) for text in texts] == [bool(re.search(pattern, text)) for text in texts]


def test_a_matchers_rule_that_backtracks_fails_its_step_even_in_a_thread(cli):
    records = [{"k": 1, "note": "a" * 60 + "b"}] * 300
    rules = [{"matches": ["@a.note", "(a|aa)+$"]}]
    step = {"type": "matcher", "properties": {"left": records, "right": records, "matchOn": ["k"], "rules": rules}}
    flow = cli.write("flow.json", json.dumps({"name": "flow", "definition": {"actions": [step]}}))

    assert "CALLBOARD_MAX_COMPUTE_MS" in cli("run", flow, CALLBOARD_MAX_COMPUTE_MS="200").failure["error_message"]
