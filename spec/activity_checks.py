"""Checks a compiled document's activity tasks against the activities that are known."""

from collections.abc import Collection, Iterator

from callboard.spec.activities import Activities, ActivityType
from callboard.spec.errors import Problem
from callboard.spec.program import ActivityUse, Document


def check_activities(document: Document, activities: Activities) -> tuple[list[Problem], list[Problem]]:
    """Gives the errors and the warnings."""
    errors: list[Problem] = []
    warnings: list[Problem] = []
    for use in document.activity_uses:
        activity = activities.get(use.activity_type)
        if activity is None:
            hint = _did_you_mean(use.activity_type, activities) or "if it is one of yours, load it with --with FILE.py"
            errors.append(Problem(use.position, f"unknown activity type {use.activity_type!r}", hint))
            continue
        errors += _field_problems(use, activity)
        if use.attempts_from_header and activity.terms(use.constants).unsafe_to_repeat:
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
                hint = _did_you_mean(name, activity.fields) or takes
                yield Problem(position, f"unknown input field {name!r} for {activity.name!r}", hint)
    for name in sorted(activity.required.difference(use.fields)):
        yield Problem(use.position, f"{activity.name!r} lacks the required input field {name!r}")


def _did_you_mean(word: str, known: Collection[str]) -> str | None:
    import difflib

    close = difflib.get_close_matches(word, known, n=1, cutoff=0.75)
    return f"did you mean {close[0]!r}?" if close else None
