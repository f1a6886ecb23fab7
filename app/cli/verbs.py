"""The verbs: where each is defined, how the help lists them, and what to say of a word that is none."""

from importlib import import_module

import click

from callboard.cli.profiles import offer_profiles

# Each module is imported only when one of its verbs is used, to keep start-up short.
_MODULES = {
    "activities": ("activity",),
    "backups": ("backup", "restore"),
    "bulk": ("bulk",),
    "documents": ("graph", "schema", "validate"),
    "events": ("emit", "query", "request", "send"),
    "inbox": ("inbox",),
    "listing": ("list", "queues"),
    "records": ("doc", "table"),
    "replay": ("replay",),
    "run": ("run",),
    "runs": ("cancel", "history", "pause", "result", "resume", "retry", "start", "status", "terminate"),
    "schedules": ("schedule",),
    "secrets": ("secret",),
    "server": ("doctor", "nodes", "serve", "url", "worker"),
    "settings": ("config", "namespace", "profile"),
    "starting": ("demo", "init", "server"),
    "state": ("state",),
    "test": ("test",),
    "token": ("audit", "token"),
    "triggers": ("dead-letters", "trigger"),
    "workflows": ("deploy", "publish", "undeploy", "upgrade"),
}
_HOMES = {verb: module for module, verbs in _MODULES.items() for verb in verbs}
_SECTIONS = {
    "Getting started": "demo init server",
    "Without a server": "run validate test graph schema",
    "A node": "serve deploy publish undeploy worker nodes doctor url token audit backup restore",
    "Runs": "start result status history list queues cancel terminate retry pause resume bulk upgrade replay",
    "Events": "send request query inbox emit trigger dead-letters",
    "What outlives runs": "schedule secret state doc table activity",
    "Saved settings": "profile config namespace",
}
_LIKELY_GUESSES = {
    "describe": "status",
    "help": "--help",
    "kill": "terminate",
    "log": "history",
    "logs": "history",
    "ls": "list",
    "runs": "list",
    "show": "status",
    "signal": "send",
    "stop": "cancel",
    "version": "--version",
}


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _HOMES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _HOMES and not ctx.resilient_parsing and (meant := _meant_by(args[0])):
            ctx.fail(f"No such command {args[0]!r}. Did you mean `callboard {meant}`?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _HOMES))
        for title, verbs in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(verb.ljust(width), _command(verb).get_short_help_str(limit=200)) for verb in verbs.split()]
                )


def _command(verb: str) -> click.Command:
    command: click.Command = import_module(f"callboard.cli.commands.{_HOMES[verb]}").COMMANDS[verb]
    # The verbs that change profiles, or need none, must work also when the chosen one is unusable.
    offer_profiles(command, applies=_HOMES[verb] not in ("settings", "starting"))
    return command


def _meant_by(word: str) -> str | None:
    from callboard.sources.files import names_a_file
    from callboard.spec.wording import closest

    if word in _LIKELY_GUESSES:
        return _LIKELY_GUESSES[word]
    if names_a_file(word):
        return f"run {word}"
    return closest(word, _HOMES, 0.7)
