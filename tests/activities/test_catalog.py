import subprocess
import sys

import pytest

from callboard.activities.catalog import builtin_activities


def test_the_catalog_is_listed_without_importing_a_heavy_library():
    script = (
        "import sys; from callboard.activities.catalog import builtin_activities; builtin_activities();"
        "heavy = {'aiohttp', 'yarl', 'difflib', 'sqlalchemy', 'openai', 'mcp', 'email', 'importlib.metadata'};"
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(("name", "fields"), [("builtin.delay", {"duration"}), ("builtin.now", set())])
def test_the_clock_types_have_one_attempt_and_no_timeout(name, fields):
    declared = builtin_activities()[name]
    policy = declared.terms({}).policy

    assert (declared.fields, declared.required) == (fields, set())
    assert (policy.max_attempts, policy.timeout_sec) == (1, None)


def test_required_fields_are_those_without_a_default():
    assert builtin_activities()["http.request"].required == {"method", "url"}


@pytest.mark.parametrize(
    ("given", "repeatable"),
    [
        ({"method": "GET"}, True),
        ({"method": "put"}, True),
        ({"method": "post"}, False),
        ({"method": "PATCH", "headers": {"X-Trace": "1"}}, False),
        ({"method": "POST", "headers": {"idempotency-KEY": "k"}}, True),
        ({"method": "POST", "headers": {"Idempotency-Key": None}}, False),
        ({"method": "POST", "headers": {"Idempotency-Key": ""}}, False),
        ({"method": "POST", "headers": ["Idempotency-Key"]}, False),
        ({"method": "POST", "headers": {1: 2}}, False),
        ({"method": ["POST"]}, True),
        ({}, True),
    ],
)
def test_post_and_patch_are_made_at_most_once_unless_they_carry_an_idempotency_key(given, repeatable):
    terms = builtin_activities()["http.request"].terms(given)

    assert terms.unsafe_to_repeat is not repeatable
    assert (terms.policy.max_attempts, terms.policy.timeout_sec) == (3 if repeatable else 1, 60)
