"""The `schedule` verbs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from callboard.actors.behaviours.schedules.orders import IfExists
from callboard.cli.display import cell, moment_in_words, plain, print_lines, show_fields, show_rows, wants_json
from callboard.cli.options import Duration
from callboard.cli.remote import with_board
from callboard.cli.values import print_json, read_value
from callboard.client.board import Board
from callboard.client.scheduling.views import Schedule
from callboard.spec.errors import Refused
from callboard.spec.program.schedules import Overlap, Spec

_F = TypeVar("_F", bound=Callable[..., Any])

_PLAN_OPTIONS = (
    click.argument("names", nargs=-1, required=True, metavar="[NS/NAME] WORKFLOW[@VERSION]"),
    click.option("--cron", multiple=True, metavar="EXPR", help="Five fields, such as '0 7 * * MON'. May be repeated."),
    click.option("--every", "every_sec", type=Duration(), help="An interval, such as 90, 5m or 1h30m."),
    click.option("--tz", "timezone", metavar="ZONE", help="An IANA name, for --cron.  [default: UTC]"),
    click.option("--jitter", "jitter_sec", type=Duration(), help="Each fire is late by a random time up to this."),
    click.option(
        "--overlap", type=click.Choice(get_args(Overlap)), help="If the last run is still going.  [default: skip]"
    ),
    click.option(
        "--catchup", "catchup_window_sec", type=Duration(), help="How late a missed fire still runs.  [default: 5m]"
    ),
    click.option("--paused/--no-paused", default=None, help="Fire only when triggered, until it is resumed."),
    click.option("--note", metavar="TEXT", help="Free text, for readers."),
    click.option("-i", "--input", "written_input", metavar="JSON", help="Of each run: JSON, or @file in JSON or YAML."),
    click.option("--input-file", type=Path, metavar="FILE", help="The same as --input @FILE."),
    click.option("--declared", metavar="KEY", help="Start from this template in the workflow. NS/NAME is optional."),
)
_id_argument = click.argument("schedule_id", metavar="NS/NAME")
_note_option = click.option("--note", metavar="TEXT", help="Replaces its note.")


def _plan_options(command: _F) -> _F:
    for option in reversed(_PLAN_OPTIONS):
        command = option(command)
    return command


def _with_version(written: str) -> dict[str, Any]:
    workflow, at, version = written.rpartition("@")
    return {"workflow": workflow, "version": version} if at else {"workflow": written}


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """For `create` and `update`."""
    *ids, workflow = options["names"]
    if len(ids) > 1 or not (ids or options["declared"]):
        raise Refused("give NS/NAME and WORKFLOW, and put a cron expression in quotes; only --declared needs no id")
    if (options["cron"] and options["every_sec"] is not None) or not (
        options["cron"] or options["every_sec"] is not None or options["declared"]
    ):
        raise Refused("give either --cron or --every")
    if (every_sec := options["every_sec"]) is not None and (every_sec < 1 or not every_sec.is_integer()):
        raise Refused(f"--every must be a whole number of seconds, 1 or more, not {every_sec:g}")
    if options["input_file"] is None:
        values = read_value(options["written_input"], "--input")
    elif options["written_input"] is None:
        values = read_value(f"@{options['input_file']}", "--input-file")
    else:
        raise Refused("--input and --input-file exclude each other")
    return _with_version(workflow) | {
        "schedule_id": ids[0] if ids else None,
        "spec": {field: options[field] for field in Spec.__struct_fields__} | {"cron": list(options["cron"]) or None},
        "input": values,
        "declared": options["declared"],
    }


def _show_done(board: Board, schedule_id: str, **more: Any) -> None:
    show_fields({"schedule_id": board.schedules.full_id(schedule_id), "done": True, **more})


@click.group()
def schedule() -> None:
    """Start workflows by the clock."""


@schedule.command()
@_plan_options
@click.option(
    "--if-exists",
    type=click.Choice(get_args(IfExists)),
    default="replace",
    show_default=True,
    help="What to do if the id is taken.",
)
@with_board("writes")
async def create(board: Board, /, if_exists: str, **options: Any) -> None:
    """Schedule a published workflow. With no version, each fire takes the newest."""
    show_fields(plain(await board.schedules.create(**_arguments(options), if_exists=if_exists)))


@schedule.command()
@_plan_options
@with_board("writes")
async def update(board: Board, /, **options: Any) -> None:
    """Replace all of a schedule, except for whether it is paused."""
    show_fields(plain(await board.schedules.update(**_arguments(options))))


@schedule.command(name="list")
@click.argument("namespace", required=False, metavar="[NS]")
@click.option("--limit", type=click.IntRange(min=0), default=1000, show_default=True, help="A page's size; 0 is all.")
@click.option("--page", type=click.IntRange(min=1), default=1, help="Counted from 1.")
@click.option("--count", is_flag=True, help="Print only how many there are.")
@with_board("asks")
async def list_schedules(board: Board, namespace: str | None, limit: int, page: int, count: bool) -> None:
    """List the schedules of a namespace, or of all."""
    total = len(await board.schedules.ids(namespace))
    if count:
        print_json(total)
        return
    shown = await board.schedules.list(namespace, limit=limit or None, offset=(page - 1) * limit)
    if wants_json():
        print_json(plain(shown))
    elif shown:
        print_lines(["id", "workflow", "when", "next", "note", "problem"], [_row(found) for found in shown])
    else:
        click.echo("No schedules.", err=True)
    if limit and page * limit < total:
        click.echo(f"{total - page * limit:,} more; see --page {page + 1}", err=True)


def _workflow_of(found: Schedule) -> str:
    return "@".join(filter(None, (found.wfspec_name, found.wfspec_version)))


def _row(found: Schedule) -> list[str]:
    upcoming = "paused" if found.paused else next(map(moment_in_words, found.next_fire_times), None)
    values = found.schedule_id, _workflow_of(found), found.timing, upcoming, found.note, found.problem
    return [cell(value) for value in values]


@schedule.command()
@_id_argument
@with_board("asks")
async def describe(board: Board, schedule_id: str) -> None:
    """Show a schedule, with its next fires and what became of the last ones."""
    found = await board.schedules.describe(schedule_id)
    if wants_json():
        print_json(plain(found))
        return
    show_fields(
        {
            "id": found.schedule_id,
            "workflow": _workflow_of(found) or None,
            "when": found.timing or None,
            **{key: found.spec.get(key) for key in ("jitter_sec", "overlap", "catchup_window_sec")},
            "paused": "yes" if found.paused else None,
            "note": found.note,
            "problem": found.problem,
            "declared": found.declared,
            "input": found.input_data,
            "running": found.running,
            "queued": found.queued or None,
            "next": "\n".join(map(moment_in_words, found.next_fire_times)) or None,
            "recent_runs": "\n".join(run.workflow_id for run in found.recent_runs) or None,
            "missed": "\n".join(f"{cell(miss.scheduled_at)}: {miss.reason}" for miss in found.recent_misses) or None,
        }
    )


@schedule.command()
@click.argument("workflow", metavar="WORKFLOW[@VERSION]")
@with_board("reads")
async def declared(board: Board, workflow: str) -> None:
    """List the templates that a workflow or package declares."""
    found = await board.schedules.declared(**_with_version(workflow))
    if wants_json():
        print_json(plain(found))
    else:
        show_rows(found.schedules, ("wfspec_name", "key", "spec", "input_data", "description"), "It declares none.")


@schedule.command()
@_id_argument
@with_board("writes")
async def trigger(board: Board, schedule_id: str) -> None:
    """Fire now, even if it is paused."""
    fire = await board.schedules.fire(schedule_id)
    _show_done(board, schedule_id, workflow_id=fire.run_id)
    if fire.fate == "queued":
        click.echo("No run has started yet: the fire is queued until the last run has ended.", err=True)
    elif fire.fate == "skipped":
        click.echo(f"No run has started: {fire.reason or 'the overlap policy skipped the fire'}.", err=True)


@schedule.command()
@_id_argument
@_note_option
@with_board("writes")
async def pause(board: Board, schedule_id: str, note: str | None) -> None:
    """Stop it firing. Fires that fall in the pause are not made up."""
    await board.schedules.pause(schedule_id, note)
    _show_done(board, schedule_id)


@schedule.command()
@_id_argument
@_note_option
@with_board("writes")
async def resume(board: Board, schedule_id: str, note: str | None) -> None:
    """End a pause."""
    await board.schedules.resume(schedule_id, note)
    _show_done(board, schedule_id)


def _confirm(context: click.Context, _: click.Parameter, force: bool) -> None:
    """While the arguments are read, so that the time to answer does not count against --timeout."""
    try:
        if force or click.confirm(f"Delete the schedule {context.params['schedule_id']}?", err=True):
            return
    except click.Abort:
        click.echo(err=True)
    raise Refused("nothing was deleted; to delete without being asked, add --force")


@schedule.command()
@click.argument("schedule_id", metavar="NS/NAME", is_eager=True)
@click.option("-f", "--force", is_flag=True, expose_value=False, callback=_confirm, help="Do not ask first.")
@with_board("writes")
async def delete(board: Board, schedule_id: str) -> None:
    """Delete a schedule. The runs that it started go on."""
    await board.schedules.delete(schedule_id)
    _show_done(board, schedule_id)


COMMANDS = {"schedule": schedule}
