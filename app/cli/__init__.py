"""The command line. Results go to standard output, and all else to standard error.

Exit codes: 0 done, 1 the run failed, 2 refused, 3 no server or a wait timed out.
"""

import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from callboard.cli.profiles import ProfileOption, offer_profiles
from callboard.spec.errors import CallboardError, Refused, WorkflowError

# Each module is imported only when one of its verbs is used, to keep start-up short.
_MODULES = {
    "activities": ("activity",),
    "backups": ("backup", "restore", "resume"),
    "docs": ("doc", "table"),
    "documents": ("graph", "schema", "validate"),
    "events": ("emit", "request", "send"),
    "fleet": ("dead-letters", "deploy", "list", "publish", "trigger", "upgrade"),
    "replay": ("replay",),
    "run": ("run",),
    "runs": ("cancel", "history", "result", "retry", "start", "status", "terminate"),
    "schedules": ("schedule",),
    "secrets": ("secret",),
    "server": ("doctor", "nodes", "serve", "url", "worker"),
    "settings": ("config", "namespace", "profile"),
    "state": ("state",),
    "test": ("test",),
    "token": ("token",),
}
_VERBS = {verb: module for module, verbs in _MODULES.items() for verb in verbs}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        commands: dict[str, click.Command] = import_module(f"callboard.cli.{_VERBS[cmd_name]}").COMMANDS
        # The verbs that change profiles must work also when the chosen one is unusable.
        offer_profiles(commands[cmd_name], applies=_VERBS[cmd_name] != "settings")
        return commands[cmd_name]


@click.group(
    cls=_Verbs,
    params=[ProfileOption(applies=False)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="callboard")
def callboard() -> None:
    """A durable, event-driven workflow engine on NATS JetStream."""


def _exit_code(error: CallboardError) -> int:
    return 2 if isinstance(error, Refused) else 1 if isinstance(error, WorkflowError) else 3


def main() -> NoReturn:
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
    sys.exit(code)


def _leave_threads_behind(code: int) -> NoReturn:
    """Python would wait for an activity that timed out in its thread, which nothing can stop."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
