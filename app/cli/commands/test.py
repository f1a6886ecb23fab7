"""`callboard test`: runs `*.test.yaml` suites, in memory and with skipped time."""

import glob
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any, cast

import click

from callboard.actors.behaviours.world import NOBODY
from callboard.cli.commands.documents import with_option
from callboard.cli.display import wants_json
from callboard.cli.options import Duration, data_option, json_option, server_options
from callboard.cli.process import run_until_stopped
from callboard.cli.progress import PlainProgress, harmless
from callboard.cli.script import warn_of_event
from callboard.cli.values import print_json
from callboard.client.addressing import Access, find_server
from callboard.client.definitions import Definitions
from callboard.host.read_only import reading_board
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.program.tree import Task

if TYPE_CHECKING:  # The test tools are imported when they are used, since `--help` loads this file too.
    from callboard.testing.suites import Case

_SUITE_ENDINGS = (".test.yaml", ".test.yml")
_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH-or-GLOB]...")
@with_option
@click.option("--in-memory", is_flag=True, help="Run with no server. Cases always do.")
@click.option("-v", "--verbose", is_flag=True, help="Show each task, each logged value and each output.")
@click.option(
    "-t",
    "--timeout",
    type=Duration(),
    default=300,
    show_default=True,
    metavar="SEC",
    help="Fail a case after this much real time. 0 is never.",
)
@click.option("--debug", is_flag=True, help='Show logged values, and set __sys_info__["debug_mode"].')
@json_option
@data_option
@server_options
def test(
    paths: tuple[str, ...],
    extras: tuple[Path, ...],
    in_memory: bool,
    verbose: bool,
    timeout: float,
    debug: bool,
    data: Path | None,
    nats: str | None,
    **access: Any,
) -> None:
    """Run the *.test.yaml suites in these files, folders or globs; by default, in ./tests.

    A server is asked only for a workflow that has no file. Exit 1 if a case fails, and 2 if a suite is refused.
    """
    published = cache(lambda: run_until_stopped(_published(nats, data, access)))
    as_json = wants_json()
    say = partial(click.secho, file=sys.stderr if as_json else sys.stdout)
    with redirect_stdout(sys.stderr):  # What an activity prints must not spoil the JSON.
        cases = _read_all(_suites_in(paths or ("tests",)), extras, published)
        results = run_until_stopped(_run_all(cases, say, timeout or None, verbose=verbose, debug=debug))
    tally = Counter(result["result"] for result in results)
    summary = ", ".join(f"{tally[word]} {word}" for word in _COLOURS if tally[word])
    say(f"\n{summary}", fg="red" if tally["failed"] else "green", bold=True)
    if as_json:
        print_json({word: tally[word] for word in _COLOURS} | {"cases": results})
    if tally["failed"]:
        raise click.exceptions.Exit(1)


async def _published(url: str | None, data: Path | None, access: dict[str, Any]) -> Definitions:
    async with reading_board(find_server(url, data, cast("Access", access))) as board:
        await board.definitions.refresh()
        return board.definitions


def _suites_in(patterns: tuple[str, ...]) -> list[Path]:
    suites: dict[Path, Path] = {}
    for pattern in patterns:
        found = [Path(pattern)] if Path(pattern).is_file() else sorted(_matches(pattern))
        if not found:
            raise Refused(f"{pattern}: no suite was found; a suite is a file named *.test.yaml")
        for path in found:
            suites.setdefault(path.resolve(), path)
    return list(suites.values())


def _matches(pattern: str) -> Iterator[Path]:
    # Unlike pathlib's, this glob takes absolute patterns, and leaves hidden folders such as .venv alone.
    search = partial(glob.glob, recursive=True)
    for match in [pattern] if Path(pattern).is_dir() else search(pattern):
        inside = search(f"{glob.escape(match)}/**/*.test.y*ml") if Path(match).is_dir() else [match]
        yield from (Path(name) for name in inside if name.endswith(_SUITE_ENDINGS))


def _read_all(suites: list[Path], extras: tuple[Path, ...], published: Callable[[], Definitions]) -> list["Case"]:
    from callboard.testing.suites import read_suite

    cases, refusals = [], []
    for suite in suites:
        try:
            cases += read_suite(suite, extras, published)
        except Refused as refusal:
            refusals += str(refusal).split("\n")
    if refusals:
        raise Refused(harmless("\n".join(dict.fromkeys(refusals))))  # Two suites may test one faulty workflow.
    return cases


class _Trace(PlainProgress):
    follows_tasks = True

    def task_ended(self, task: Task, error: WorkflowError | None) -> None:
        if not task.place.startswith("~"):  # Those are the case's own scaffolding.
            self.say(f"{task.position}: {task.label} " + (f"failed: {error.error_type}: {error}" if error else "done"))

    def state_entered(self, state: str) -> None:
        self.say(f"entered {state}")


async def _run_all(
    cases: list["Case"], say: Callable[..., None], timeout_sec: float | None, *, verbose: bool, debug: bool
) -> list[dict[str, Any]]:
    from callboard.testing.cases import Verdict, run_case
    from callboard.testing.checks import shown

    results, suite = [], None
    for case in cases:
        if case.position.file != suite:
            suite = case.position.file
            say(suite, bold=True)
        verdict, word, is_verbose = Verdict([]), "skipped", verbose or case.is_verbose
        if case.subject is not None:
            observer = _Trace() if is_verbose else PlainProgress() if debug else NOBODY
            verdict = await run_case(case, case.subject, observer, warn_of_event, timeout_sec, debug=debug)
            word = "failed" if verdict.mismatches else "passed"
        name = case.id if case.step_name is None else f"{case.step_name}: {case.id}"
        say(f"  {click.style(word.ljust(7), fg=_COLOURS[word])} {harmless(name)}")
        notes = list(map(str, verdict.mismatches))
        if is_verbose and verdict.ending is not None:
            notes.append(
                f"the run {verdict.ending}" + ("" if verdict.ending.failure else f": {shown(verdict.ending.seen)}")
            )
        for note in notes:
            say(harmless(indent(note, "    ")))
        failures = [
            {"position": str(mismatch.position), "message": mismatch.message, "values": mismatch.details}
            for mismatch in verdict.mismatches
        ]
        about = {"suite": suite, "line": case.position.line, "step_name": case.step_name, "id": case.id}
        results.append(about | {"result": word, "failures": failures})
    return results


COMMANDS = {"test": test}
