"""The options by which a verb chooses runs."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import click

from callboard.client.index.filters import parse_filter
from callboard.client.results import RunState

_TIME = "a date, a time, or an age such as 2h"
_OPTIONS: dict[str, dict[str, Any]] = {
    "workflow": {"metavar": "NAME", "help": "Runs of this workflow."},
    "state": {"type": click.Choice(get_args(RunState)), "help": "Runs in this state."},
    "label": {"multiple": True, "metavar": "NAME=TEXT", "help": "Runs with this label. Given again, with both."},
    "id": {"metavar": "GLOB", "help": "Runs whose whole id matches, such as 'pump:*'."},
    "id_contains": {"metavar": "TEXT", "help": "Runs with this in their id, in capitals or small letters."},
    "version": {"metavar": "VERSION", "help": "Runs on this version of their workflow."},
    "namespace": {"metavar": "NAME", "help": "Runs of this namespace's workflows."},
    "started_after": {"metavar": "TIME", "help": f"Runs that started then or later: {_TIME}."},
    "started_before": {"metavar": "TIME", "help": "Runs that started earlier."},
    "in_state": {"metavar": "NAME", "help": "Runs whose state machine is in this state."},
    "in_state_over": {"metavar": "DURATION", "help": "Runs whose state machine entered its state longer ago."},
    "waiting_over": {"metavar": "DURATION", "help": "Runs that have waited longer than this, such as 90 or 2h."},
    "failing": {"is_flag": True, "help": "Runs with an activity that has failed twice, and is still being tried."},
}


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one RunFilter, `wanted`."""

    @functools.wraps(command)
    def with_filter(**options: Any) -> None:
        wanted = parse_filter({name: options.pop(f"filter_{name}") for name in _OPTIONS}, None)
        command(wanted=wanted, **options)

    for name, settings in reversed(_OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", f"filter_{name}", **settings)(with_filter)
    return with_filter
