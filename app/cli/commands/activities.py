"""`callboard activity`: the catalog, and one call of an activity without a workflow around it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import click
import msgspec
from msgspec import Meta, Struct

from callboard.activities.builtin.manifests import manifests_of
from callboard.cli.commands import runs
from callboard.cli.commands.documents import with_option
from callboard.cli.display import print_table, wants_json
from callboard.cli.options import data_option, json_option, server_options, timeout_option
from callboard.cli.outcome import output_option
from callboard.cli.process import run_until_stopped
from callboard.cli.remote import call_with_board, expect_node, take_access, with_board
from callboard.cli.values import as_json, print_json, read_value
from callboard.client.addressing import find_server
from callboard.client.board import Board
from callboard.client.handle import Run
from callboard.client.run_options import RunOptions
from callboard.host.hosting import in_memory_node
from callboard.sources.files import Sources
from callboard.spec.errors import Refused, Unavailable, WorkflowError
from callboard.spec.program.activities import EXECUTE_WORKFLOW
from callboard.spec.program.refs import Ref, parse_ref

_Amount = Annotated[float, Meta(ge=0)]
_LISTING_SEC = 15


class _Policy(Struct, forbid_unknown_fields=True):
    max_attempts: Annotated[int, Meta(ge=0)] = 1
    timeout_sec: _Amount = 86400
    schedule_to_close_timeout_sec: _Amount | None = None
    initial_interval_sec: _Amount | None = None
    backoff_coefficient: _Amount | None = None
    maximum_interval_sec: _Amount | None = None
    non_retryable_error_types: tuple[str, ...] | None = None
    heartbeat_timeout_sec: _Amount | None = None
    heartbeat_interval_sec: _Amount | None = None


_type_argument = click.argument("name", metavar="TYPE")
_input_option = click.option(
    "-i", "--input", "written_input", metavar="JSON", help="The activity's input: JSON, or @FILE in JSON or YAML."
)
_policy_option = click.option(
    "--retry-policy", "written_policy", metavar="JSON", help="As a task's retry_policy.  [default: 1 attempt, 24 h]"
)
_in_memory_option = click.option("--in-memory", is_flag=True, help="Use no server. --with implies this.")


@click.group()
def activity() -> None:
    """List the activity types, or call one without a workflow."""


@activity.command("list")
@click.argument("include", nargs=-1, metavar="[TYPE-or-PREFIX.]...")
@with_option
@_in_memory_option
@server_options
@data_option
@json_option
def list_types(include: tuple[str, ...], extras: tuple[Path, ...], in_memory: bool, **server: Any) -> None:
    """Describe the types that the server offers or, without one, those installed here. JSON has their schemas."""

    async def ask(board: Board) -> None:
        _show(manifests_of(await board.activities.offered(), include or None))

    if _is_local(extras, in_memory, server) or not _has_server(server):
        _show(manifests_of(Sources.of(extras).activities, include or None))
    else:
        url, data = server["nats"], server["data"]
        run_until_stopped(call_with_board(ask, url, data, take_access(server), _LISTING_SEC, {}, "reads"))


@activity.command()
@_type_argument
@_input_option
@_policy_option
@with_option
@_in_memory_option
@output_option
@timeout_option(0)
@server_options
@data_option
@json_option
def run(
    name: str,
    written_input: str | None,
    written_policy: str | None,
    extras: tuple[Path, ...],
    in_memory: bool,
    output: Path | None,
    timeout: float,
    **server: Any,
) -> None:
    """Call an activity, and print its result."""
    given, policy = _input_of(written_input), _policy_of(written_policy)

    async def call(board: Board) -> None:
        await expect_node(board)
        await runs.report_result(await board.activities.start(name, given, policy), output)

    if _is_local(extras, in_memory, server):
        run_until_stopped(_in_memory(call, Sources.of(extras), timeout or None))
    elif _has_server(server):
        url, data = server["nats"], server["data"]
        run_until_stopped(call_with_board(call, url, data, take_access(server), timeout or None, {}))
    else:
        raise Unavailable("no server is running; start one with `callboard serve`, or add --in-memory")


@activity.command()
@_type_argument
@_input_option
@_policy_option
@with_board("writes")
async def start(board: Board, name: str, written_input: str | None, written_policy: str | None) -> None:
    """Start an activity on the server, and print the id of the run that it is."""
    started = await board.activities.start(name, _input_of(written_input), _policy_of(written_policy))
    click.echo(as_json(started.id) if click.get_current_context().meta["json"] else started.id)


def run_published_as_activity(
    name: str, values: Any, options: RunOptions, output: Path | None, timeout_sec: float, server: dict[str, Any]
) -> None:
    async def call(board: Board) -> None:
        await expect_node(board)
        try:
            workflow = parse_ref(name)
        except WorkflowError as error:
            raise Refused(error.error_message) from None
        await runs.report_result(await start_as_activity(board, workflow, values, options), output)

    url, data = server["nats"], server["data"]
    run_until_stopped(call_with_board(call, url, data, take_access(server), timeout_sec or None, {}))


def _is_local(extras: tuple[Path, ...], in_memory: bool, server: dict[str, Any]) -> bool:
    if (extras or in_memory) and (server["nats"] or server["data"]):
        raise Refused("--in-memory and --with use no server, so they exclude --nats and --data")
    return bool(extras or in_memory)


def _has_server(server: dict[str, Any]) -> bool:
    """One that was named is expected to be there."""
    try:
        find_server(server["nats"], server["data"], {})
    except Unavailable:
        return server["data"] is not None
    return True


async def _in_memory(call: Callable[[Board], Awaitable[None]], sources: Sources, timeout_sec: float | None) -> None:
    sources.check()
    async with in_memory_node(sources) as hosted:
        try:
            await asyncio.wait_for(call(hosted.board), timeout_sec)
        except TimeoutError:
            raise Unavailable(f"the activity has not ended after {timeout_sec:g} s") from None


def _input_of(written: str | None) -> dict[str, Any]:
    given = read_value(written, "--input")
    if not isinstance(given, dict | None):
        raise Refused("--input must be a mapping of the activity's fields")
    return given or {}


def _policy_of(written: str | None) -> dict[str, Any]:
    given = read_value(written, "--retry-policy")
    try:
        policy = msgspec.convert({} if given is None else given, _Policy)
    except msgspec.ValidationError as error:
        raise Refused(f"--retry-policy: {error}") from None
    return {field: value for field, value in msgspec.structs.asdict(policy).items() if value is not None}


async def start_as_activity(board: Board, workflow: Ref, values: Any, options: RunOptions) -> Run:
    if not isinstance(values, dict | None):
        raise Refused("with --activity, --input must be a mapping")
    name = str(msgspec.structs.replace(workflow, namespace=workflow.namespace or board.namespace))
    given = {"wfspec": {"name": name}, "input_data": values, "options": options.sys_info}
    return await board.activities.start(EXECUTE_WORKFLOW, given)


def _show(manifests: list[dict[str, Any]]) -> None:
    if wants_json():
        print_json(manifests)
        return
    rows = []
    for manifest in manifests:
        schema = manifest["input_schema"]
        fields = [f"{field}*" if field in schema["required"] else field for field in schema["properties"]]
        rows.append([manifest["activity_type"], manifest["description"].partition("\n")[0], ", ".join(fields)])
    print_table(["type", "what it does", "input (* is required)"], rows)


for _verb in (runs.result, runs.cancel, runs.terminate):
    activity.add_command(_verb)

COMMANDS = {"activity": activity}
