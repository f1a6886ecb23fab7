"""Checks a compiled document's activity tasks against the activities that are known."""

from collections.abc import Collection, Iterator
from typing import Any

from callboard.spec.errors import Problem
from callboard.spec.program.activities import ASK, SHELL, Activities, ActivityType
from callboard.spec.program.document import ActivityUse, Document
from callboard.spec.values import codec
from callboard.spec.wording import did_you_mean

_SQL_TEXT = {"sql.query": "query", "sql.execute": "statement"}


def check_activities(document: Document, activities: Activities) -> tuple[list[Problem], list[Problem]]:
    """Gives the errors and the warnings."""
    errors: list[Problem] = []
    warnings: list[Problem] = []
    for use in document.activity_uses:
        activity = activities.get(use.activity_type)
        if activity is None:
            hint = _hint_for_unknown(use.activity_type, activities)
            errors.append(Problem(use.position, f"unknown activity type {use.activity_type!r}", hint))
            continue
        errors += _field_problems(use, activity)
        errors += _shell_problems(use)
        errors += _question_problems(use)
        warnings += _pasting_warnings(use)
        if use.attempts_from_header and activity.terms(_as_far_as_known(use)).unsafe_to_repeat:
            message = f"the header's retry policy repeats this {activity.name!r} call, which is unsafe to repeat"
            hint = "set 'max_attempts' in the task's own 'retry_policy': 1, or more if a repeat does no harm"
            warnings.append(Problem(use.position, message, hint))
    return errors, warnings


def _field_problems(use: ActivityUse, activity: ActivityType) -> Iterator[Problem]:
    if use.fields is None:
        return
    if activity.fields is not None:
        takes = f"it takes {', '.join(sorted(activity.fields)) or 'no input'}"
        for name, position in use.fields.items():
            if name not in activity.fields:
                hint = did_you_mean(name, activity.fields) or takes
                yield Problem(position, f"unknown input field {name!r} for {activity.name!r}", hint)
    for name in sorted(activity.required.difference(use.fields)):
        yield Problem(use.position, f"{activity.name!r} lacks the required input field {name!r}")


def _as_far_as_known(use: ActivityUse) -> dict[str, Any]:
    """A field that is only partly computed still shows its keys, or its first word."""
    return use.constants | {
        name: written
        for name, written in use.computed.items()
        if not (isinstance(written, str) and written.lstrip().startswith("{"))
    }


def _is_computed_text(use: ActivityUse, field: str) -> bool:
    return isinstance(use.computed.get(field), str)


def _shell_problems(use: ActivityUse) -> Iterator[Problem]:
    is_pasted = use.activity_type == SHELL and _is_computed_text(use, "command")
    if is_pasted and use.fields and use.constants.get("shell") is not True:
        yield Problem(
            use.fields["command"],
            "a value is pasted into this command line, where it could run as a command",
            "write 'command' as a list of arguments, or pass the value in 'env'; 'shell: true' accepts the risk",
        )


def _question_problems(use: ActivityUse) -> Iterator[Problem]:
    if use.activity_type == ASK and use.fields and use.constants.get("fields") is not None:
        from callboard.spec.values.answers import flaw_in_schema

        if (flaw := flaw_in_schema(codec.to_payload(use.constants["fields"]))) is not None:
            yield Problem(use.fields["fields"], f"'fields' is not a JSON Schema: {flaw}")


def _pasting_warnings(use: ActivityUse) -> Iterator[Problem]:
    if use.fields is None:
        if use.activity_type == SHELL:
            message = "this input is one expression, so nothing checks that no value is pasted into a command line"
            yield Problem(use.position, message, "write its fields out")
    elif (field := _SQL_TEXT.get(use.activity_type)) and _is_computed_text(use, field):
        message = "a value is pasted into this SQL text, where it could run as SQL"
        yield Problem(use.fields[field], message, "write :name in its place, and give the value in 'parameters'")


def _hint_for_unknown(activity_type: str, known: Collection[str]) -> str:
    if close := did_you_mean(activity_type, known):
        return close
    family, dot, _ = activity_type.rpartition(".")
    if dot and (kin := sorted(name for name in known if name.rpartition(".")[0] == family)):
        return f"that family has {', '.join(kin)}"
    return "if it is your own @activity, give its file to `callboard serve`, or to `run` or `validate` with --with"
