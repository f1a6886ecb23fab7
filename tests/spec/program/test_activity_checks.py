import pytest

from callboard.activities.catalog import own_activities
from callboard.spec.program.activities import ActivityType, Terms
from callboard.spec.program.activity_checks import check_activities
from callboard.spec.wfspec import compile_texts

ACTIVITIES = own_activities() | {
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
            [
                "k.yaml:3:20: unknown activity type 'mine'; if it is your own @activity, "
                "give its file to `callboard serve`, or to `run` or `validate` with --with"
            ],
        ),
        ("{type: oven.preheating}", ["k.yaml:3:20: unknown activity type 'oven.preheating'; that family has oven.set"]),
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


@pytest.mark.parametrize(
    ("given", "errors", "warnings"),
    [
        ("{command: 'wc {{ file }}'}", 1, 0),
        ("{command: '{{ line }}', shell: false}", 1, 0),
        ("{command: 'wc {{ file }}', shell: '{{ True }}'}", 1, 0),
        ("{command#jinja: 'wc {{ file }}'}", 1, 0),
        ("{command: 'wc {{ file }}', shell: true}", 0, 0),
        ("{command: [wc, '{{ file }}']}", 0, 0),
        ("{command: 'wc $F', env: {F: '{{ file }}'}}", 0, 0),
        ("{command#literal: 'ps --format {{.Id}}'}", 0, 0),
        ("'{{ settings }}'", 0, 1),
    ],
)
def test_a_value_may_be_pasted_into_a_command_line_only_if_the_task_asks_for_a_shell(given, errors, warnings):
    assert [len(problems) for problems in checked(f"{{type: shell.run, input: {given}}}")] == [errors, warnings]


@pytest.mark.parametrize(("name", "field"), [("sql.query", "query"), ("sql.execute", "statement")])
def test_a_value_pasted_into_sql_text_gets_a_warning(name, field):
    task = f"{{type: {name}, input: {{connection_string_secret_key: DB, {field}: %s}}}}"

    assert checked(task % "'select :n', parameters: {n: '{{ n }}'}") == [[], []]
    assert "pasted into this SQL text" in checked(task % "'select {{ n }}'")[1][0]


@pytest.mark.parametrize(
    ("name", "given", "warns"),
    [
        ("http.request", "method: POST, url: u", True),
        ("http.request", "method: POST, url: u, headers: {Idempotency-Key: '{{ key }}'}", False),
        ("sql.query", "connection_string_secret_key: DB, query: ' /* all */ select 1'", False),
        ("sql.query", "connection_string_secret_key: DB, query: 'delete from t returning id'", True),
        ("shell.run", "command: date", True),
        ("email.send", "from_address: a, to_addresses: [b], subject: c", True),
    ],
)
def test_the_header_may_not_silently_repeat_a_call_with_effects(name, given, warns):
    errors, warnings = checked(f"{{type: {name}, input: {{{given}}}}}", "{max_attempts: 3}")

    assert (errors, len(warnings)) == ([], warns)
