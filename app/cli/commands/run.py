"""`callboard run`: one workflow, from its start to its end, on a node of its own."""

import asyncio
import os
import shlex
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, structs

from callboard.actors.behaviours.own_programs import QUEUED
from callboard.actors.runtime.node.node import Node
from callboard.actors.runtime.protocol.clock import Clock, SkippingClock
from callboard.cli.commands.documents import show_warnings, with_option
from callboard.cli.livelock import LivelockDetector
from callboard.cli.nats_client import import_nats_client
from callboard.cli.options import server_options, timeout_option
from callboard.cli.outcome import input_option, output_option, report
from callboard.cli.process import run_until_stopped
from callboard.cli.progress import PlainProgress, follow_activity_errors
from callboard.cli.script import read_script, warn_of_event
from callboard.cli.values import read_value
from callboard.client.addressing import find_server
from callboard.client.board import Board
from callboard.client.handle import Run
from callboard.client.results import Outcome, Publication
from callboard.client.run_options import RunOptions
from callboard.host.hosting import IN_MEMORY, hosting
from callboard.host.node_settings import settings_of
from callboard.sources.files import FILE_SUFFIXES, PACKAGE_FILE, Sources, names_a_file, names_a_module
from callboard.spec.errors import AlreadyStarted, Refused, Unavailable
from callboard.spec.wording import did_you_mean
from callboard.testing.scripted_events import Script, ScriptedEvent

_STUCK_CHECK_SEC = 0.05


class _Job(Struct, kw_only=True):
    sources: Sources
    entry: Publication
    values: Any
    run_id: str | None
    events: list[ScriptedEvent]
    skip_time: bool
    data: Path | None
    timeout_sec: float | None
    options: RunOptions
    as_activity: bool


@click.command()
@click.argument("file", type=Path, metavar="FILE-or-NAME")
@input_option
@click.option("--id", "run_id", help="The run's id. With --data, the same id picks up an interrupted run.")
@with_option
@click.option(
    "--events", type=Path, metavar="FILE", help='Events to send, one JSON object a line, each "at" seconds in.'
)
@click.option("--skip-time", is_flag=True, help="Jump over waits, so that a day's sleep takes no time.")
@click.option("--data", type=Path, metavar="DIR", help="Run durably, on a local NATS server that keeps its files here.")
@click.option("--in-memory", is_flag=True, help="Run with no server. This is the default.")
@click.option("--activity", "as_activity", is_flag=True, help="Run it as one activity, with no history of its tasks.")
@output_option
@timeout_option(0)
@click.option("--tier", help='The value of __sys_info__["tier"].')
@click.option("--debug", is_flag=True, help='Set __sys_info__["debug_mode"]. This is the default for a file.')
@click.option("--trace", is_flag=True, help="Send OpenTelemetry traces of the run and its children.")
@server_options
def run(
    file: Path,
    written_input: str | None,
    run_id: str | None,
    extras: tuple[Path, ...],
    events: Path | None,
    skip_time: bool,
    data: Path | None,
    in_memory: bool,
    as_activity: bool,
    output: Path | None,
    timeout: float,
    tier: str | None,
    debug: bool,
    trace: bool,
    nats: str | None,
    **access: Any,
) -> None:
    """Run a workflow to its end, and print its output as JSON.

    A file runs in this process. The name of a published workflow runs on the server.
    """
    if in_memory and data is not None:
        raise Refused("--in-memory and --data exclude each other")
    if as_activity and (run_id is not None or events is not None):
        raise Refused("--activity excludes --id and --events: such a run can be neither picked up nor sent an event")
    if _is_name(file):
        if extras or events or skip_time or in_memory:
            raise Refused(f"{file}: no such file; --with, --events, --skip-time and --in-memory need one")
        _expect_server(file, nats, data)
        options = RunOptions(debug=debug, tier=tier, trace=trace)
        if as_activity:
            from callboard.cli.commands.activities import run_published_as_activity

            values, server = read_value(written_input, "--input"), access | {"nats": nats, "data": data}
            run_published_as_activity(str(file), values, options, output, timeout, server)
        else:
            from callboard.cli.commands.runs import run_published

            run_published(str(file), written_input, run_id, options, output, nats, data, timeout, access)
        return
    if nats is not None:
        raise Refused("a file runs on a node of its own; to run it on a server, use `callboard start` and `result`")
    if trace:
        os.environ.setdefault("OTEL_TRACES_EXPORTER", "otlp")  # Which is what makes a node export them.
    if data is not None:
        import_nats_client()
    sources = Sources.of((*extras, file))
    sources.check()
    show_warnings(sources)
    job = _Job(
        sources=sources,
        entry=sources.entry_point(file),
        values=read_value(written_input, "--input"),
        run_id=run_id,
        events=[] if events is None else read_script(events),
        skip_time=skip_time,
        data=data,
        timeout_sec=timeout or None,
        options=RunOptions(debug=True, tier=tier, trace=trace),
        as_activity=as_activity,
    )
    _warn_of_misspelt_input(job)
    report(run_until_stopped(_run(job)), output)


def _expect_server(name: Path, url: str | None, data: Path | None) -> None:
    try:
        find_server(url, data, {})
    except Unavailable as error:
        files = [f"{name}{suffix}" for suffix in FILE_SUFFIXES if Path(f"{name}{suffix}").is_file()]
        hint = f". Did you mean the file {files[0]}?" if files else ""
        raise Unavailable(f"{name} is no file, so it is taken for a published workflow, but {error}{hint}") from None


def _warn_of_misspelt_input(job: _Job) -> None:
    """A caller may pass names that are not declared, so only one that is close to an omitted one is suspect."""
    if job.entry.is_code or not isinstance(job.values, dict):
        return
    declared = job.entry.document.entry.body.defaults
    omitted = [name for name in declared if name not in job.values]
    for name in job.values if omitted else ():
        if isinstance(name, str) and name not in declared and (hint := did_you_mean(name, omitted)):
            click.echo(f"warning: {job.entry.name} declares no input {name!r}; {hint}", err=True)


def _is_name(path: Path) -> bool:
    """A folder that is no package may well be named after the workflow in it."""
    if path.is_dir():
        return not (path / PACKAGE_FILE).is_file() and path.name == str(path) and path.name not in ("", "..")
    return not path.exists() and not names_a_file(path.name) and not names_a_module(str(path))


async def _run(job: _Job) -> Outcome:
    clock = SkippingClock() if job.skip_time else Clock()
    settings = IN_MEMORY if job.data is None else structs.replace(settings_of(), lease_sec=None)
    async with AsyncExitStack() as stack:
        progress = PlainProgress()
        if sys.stderr.isatty():
            from callboard.cli.live import LiveProgress

            progress = LiveProgress()
        follow_activity_errors(progress)
        hosted = await stack.enter_async_context(hosting(job.sources, clock, settings, data=job.data))
        node, board = hosted.node, hosted.board
        node.observer = progress
        handle, had_ended = await _start_or_pick_up(job, board, progress)
        status = await handle.status() if job.events else None
        started_at_us = round(status.started_at.timestamp() * 1e6) if status and status.started_at else clock.now_us()
        script = Script([] if had_ended else job.events, handle, clock, started_at_us, warn_of_event)
        if job.events:
            node.step_listeners.append(script.on_step)
        stack.callback(script.stop)
        if hasattr(progress, "shown"):
            await stack.enter_async_context(progress.shown(partial(node.peek, handle.id)))
        try:
            return await _wait_for_end(job, node, board, handle, script)
        except (asyncio.CancelledError, Unavailable):
            if job.data is not None and not job.as_activity:
                progress.say(f"The run is kept. To go on with it, run this again with --id {shlex.quote(handle.id)}")
            raise


async def _start_or_pick_up(job: _Job, board: Board, progress: PlainProgress) -> tuple[Run, bool]:
    """The run, and whether it had ended before this command."""
    drafts = list(job.sources.publications.values())
    entry = (await board.definitions.put(drafts))[drafts.index(job.entry)]
    if job.as_activity:
        from callboard.cli.commands.activities import start_as_activity

        return await start_as_activity(board, entry.ref, job.values, job.options), False
    try:
        handle = await board.start(entry.ref, job.values, id=job.run_id, options=job.options)
    except AlreadyStarted:
        assert job.run_id is not None
        return await _pick_up(board.run(job.run_id), entry, job.entry.file, progress)
    if job.data is not None and job.run_id is None:
        progress.say(f"Started {handle.id}")
    return handle, False


async def _pick_up(handle: Run, entry: Publication, file: str, progress: PlainProgress) -> tuple[Run, bool]:
    status = await handle.status()
    if status.workflow not in (None, entry.name):
        raise Refused(f"the id {handle.id!r} belongs to a run of {status.workflow!r}; choose another")
    if status.ended_at is not None and status.state != "parked":
        progress.say(f"{handle.id} has already ended; this is its result. For a new run, choose another --id.")
        return handle, True
    progress.say(f"Picking up {handle.id}, with the input that it was started with.")
    if status.version not in (None, entry.version):
        progress.say(f"warning: {file} has changed; the run keeps the version that it began with")
    if status.state == "parked":
        with suppress(Refused):  # If it stays parked, or has just been resumed, waiting for it tells.
            await handle.retry()
    return handle, False


async def _wait_for_end(job: _Job, node: Node, board: Board, handle: Run, script: Script) -> Outcome:
    ended = handle.watch(skips_time=True)
    livelock = LivelockDetector(board)
    try:
        async with asyncio.timeout(job.timeout_sec):
            while not await ended.wait(_STUCK_CHECK_SEC):
                if job.data is not None or not script.is_over:
                    continue
                if (node.is_at_rest or (job.skip_time and await livelock.is_livelocked())) and not ended.is_done:
                    waits = "; ".join(f"{wait.position}: {wait.waits_for}" for wait in (await handle.status()).waiting)
                    await script.report_kept()
                    raise Unavailable(f"the run waits for what nothing here can send ({waits}); give it --events FILE")
            await script.report_the_rest()
            for queued in await board.list(workflow=QUEUED, state="running") if job.sources.workflows else ():
                await board.run(queued.id).watch(skips_time=True)
    except TimeoutError:
        raise Unavailable(f"the run has not ended after {job.timeout_sec:g} s") from None
    return await ended


COMMANDS = {"run": run}
