"""The command line. Results go to standard output, and all else to standard error.

Exit codes: 0 done, 1 the run failed, 2 refused, 3 no server or a wait timed out.
"""

import atexit
import gc
import os
import sys
from typing import NoReturn

import click

from callboard.cli.profiles import ProfileOption
from callboard.cli.verbs import Verbs
from callboard.spec.errors import CallboardError, Refused, WorkflowError


@click.group(
    cls=Verbs,
    params=[ProfileOption(applies=False)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="`callboard COMMAND --help` lists a command's options.",
)
@click.version_option(package_name="callboard")
def callboard() -> None:
    """A durable, event-driven workflow engine on NATS JetStream."""


def _exit_code(error: CallboardError) -> int:
    return 2 if isinstance(error, Refused) else 1 if isinstance(error, WorkflowError) else 3


def main() -> NoReturn:
    # Modules and runs are many small objects that live long. By default the collector walks them again and again.
    # This is more than a busy node makes between two checkpoints, which free them without the collector's help.
    gc.set_threshold(200_000, 2, 2)
    code: object = 0
    try:
        callboard.main(prog_name="callboard")
    except SystemExit as stop:
        code = stop.code
    except CallboardError as error:
        click.echo(str(error), err=True)
        code = _exit_code(error)
    if "threading" in sys.modules and any(
        thread.name.startswith("callboard-activity") for thread in sys.modules["threading"].enumerate()
    ):
        _leave_threads_behind(code if isinstance(code, int) else 1)
    atexit.register(gc.freeze)  # Or else Python walks every object several times on its way out.
    sys.exit(code)


def _leave_threads_behind(code: int) -> NoReturn:
    """Python would wait for an activity that timed out in its thread, which nothing can stop."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
