import pytest

from callboard.spec.activities import ActivityType, Terms
from callboard.spec.activity_checks import check_activities
from callboard.spec.wfspec import compile_texts

ACTIVITIES = {
    "oven.set": ActivityType(
        name="oven.set",
        fields=frozenset({"celsius", "relative"}),
        required=frozenset({"celsius"}),
        terms=lambda fields: Terms(unsafe_to_repeat=fields.get("relative") is True),
        execute=None,
    ),
    "note": ActivityType(name="note", fields=None, terms=lambda fields: Terms(), execute=None),
}


def checked(activity, policy="{}"):
    header = f"{{schema_version: 2.0.0, workflow_name: k, metadata: {{default_activity_retry_policy: {policy}}}}}"
    document = compile_texts([f"header: {header}\nmain:\n  activity: {activity}"], "k.yaml")
    return [[str(problem) for problem in problems] for problems in check_activities(document, ACTIVITIES)]


@pytest.mark.parametrize(
    ("activity", "errors"),
    [
        ("{type: oven.set, input: {celsius#: 900}}", []),
        ("{type: oven.set, input: '{{ settings }}'}", []),
        ("{type: note, input: {anything: 1}}", []),
        ("{type: oven.sett}", ["k.yaml:3:20: unknown activity type 'oven.sett'; did you mean 'oven.set'?"]),
        (
            "{type: mine}",
            ["k.yaml:3:20: unknown activity type 'mine'; if it is one of yours, load it with --with FILE.py"],
        ),
        (
            "{type: oven.set, input: {celcius: 900}}",
            [
                "k.yaml:3:38: unknown input field 'celcius' for 'oven.set'; did you mean 'celsius'?",
                "k.yaml:3:20: 'oven.set' lacks the required input field 'celsius'",
            ],
        ),
    ],
)
def test_types_and_input_fields_are_checked_against_the_catalog(activity, errors):
    assert checked(activity) == [errors, []]


@pytest.mark.parametrize(
    ("relative", "header", "own", "warnings"),
    [
        ("true", "{max_attempts: 4}", "{}", 1),
        ("true", "{max_attempts: 0}", "{timeout_sec: 5}", 1),
        ("true", "{max_attempts: 1}", "{}", 0),
        ("true", "{max_attempts: 4}", "{max_attempts: 2}", 0),
        ("false", "{max_attempts: 4}", "{}", 0),
    ],
)
def test_a_warning_is_given_when_only_the_header_repeats_an_unsafe_call(relative, header, own, warnings):
    activity = f"{{type: oven.set, input: {{celsius: 5, relative: {relative}}}, options: {{retry_policy: {own}}}}}"

    assert [len(problems) for problems in checked(activity, header)] == [0, warnings]
