from itertools import product

import pytest

from callboard.spec.program.subjects import covering_pattern, is_pattern, is_subject, subject_matches, subjects_overlap

SUBJECTS = [".".join(tokens) for length in (1, 2, 3, 4) for tokens in product("abc", repeat=length)]
PATTERNS = [
    ".".join([*head, last]) for length in (0, 1, 2) for head in product("ab*", repeat=length) for last in "ab*>"
]


@pytest.mark.parametrize(
    ("pattern", "subject", "matches"),
    [
        ("a.b", "a.b", True),
        ("a.*", "a.b", True),
        ("a.*", "a.b.c", False),
        ("a.>", "a.b.c", True),
        ("a.>", "a", False),
        ("a", "a.b", False),
        ("a.b", "a.*", False),
        ("a.b", "a.bc", False),
    ],
)
def test_a_star_matches_one_token_and_an_arrow_the_rest(pattern, subject, matches):
    assert subject_matches(pattern, subject) is matches


def test_patterns_overlap_if_a_subject_matches_both_and_their_cover_matches_all_that_either_does():
    matched = {pattern: {s for s in SUBJECTS if subject_matches(pattern, s)} for pattern in PATTERNS}
    for a, b in product(PATTERNS, repeat=2):
        assert subjects_overlap(a, b) == bool(matched[a] & matched[b])
        covers = [subjects for subjects in matched.values() if subjects >= matched[a] | matched[b]]
        assert matched[covering_pattern([a, b])] == min(covers, key=len)
    assert covering_pattern([]) == ">"


@pytest.mark.parametrize("text", ["", "a.", ".a", "a..b", "a b", "a\n", "a.>.b", "a*", "\ud800", "ü" * 1025])
def test_malformed_text_is_neither_a_subject_nor_a_pattern(text):
    assert not is_subject(text)
    assert not is_pattern(text)
