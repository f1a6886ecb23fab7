"""`callboard profile`, `config` and `namespace`: the settings that the command line remembers."""

import os
from pathlib import Path

import click

from callboard.bus.address import redact
from callboard.cli.display import show_rows
from callboard.cli.options import data_option, json_option, server_options
from callboard.cli.profiles import CHOSEN, DEFAULT, KEYS, Key, config_file, load, save, variable_of
from callboard.cli.values import print_json
from callboard.sources.files import checked_namespace
from callboard.spec.errors import Refused
from callboard.spec.program.refs import DEFAULT_NAMESPACE

_FILES = ("data", "creds", "tls-ca", "tls-cert", "tls-key")
_key_argument = click.argument("key", type=click.Choice(KEYS), metavar="KEY")


def _checked(key: Key, value: str) -> str:
    if not value or not value.isprintable():
        raise Refused(f"{key} must be one line of text; `callboard config unset {key}` removes it")
    if key in _FILES:  # A profile is used from any folder.
        return str(Path(value).expanduser().absolute())
    return checked_namespace(value) if key == "namespace" else value


def _shown(settings: dict[Key, str]) -> dict[Key, str]:
    return {key: redact(value) if key == "nats" else value for key, value in settings.items()}


def _change(key: Key, value: str | None) -> None:
    profiles = load()
    settings = profiles.settings_of(profiles.chosen)
    if value is None:
        settings.pop(key, None)
    else:
        settings[key] = _checked(key, value)
    save(profiles)
    if os.environ.get(variable_of(key)):
        click.echo(f"warning: {variable_of(key)} is set, and comes before the profile", err=True)


@click.group()
def profile() -> None:
    """Keep the settings for several servers, each under a name."""


@profile.command()
@click.argument("name")
@server_options
@data_option
@click.option("--namespace", help="The working namespace.")
def create(name: str, **given: str | Path | None) -> None:
    """Save these options under a new name."""
    profiles = load()
    if not name or name in profiles.profiles:
        raise Refused(f"the name {name!r} is empty or taken; `callboard config set --profile NAME` changes a profile")
    stated = ((key, given[key.replace("-", "_")]) for key in KEYS)
    profiles.profiles[name] = {key: _checked(key, str(value)) for key, value in stated if value is not None}
    save(profiles)


@profile.command("list")
@json_option
def list_profiles() -> None:
    """List the profiles, and say which is in use."""
    profiles = load()
    rows = ({"name": name, "in_use": name == profiles.chosen, **_shown(own)} for name, own in profiles.profiles.items())
    show_rows(rows, ("name", "in_use", "nats", "data", "namespace"), "")


@profile.command()
@click.argument("name")
def use(name: str) -> None:
    """Make it the profile of every later command."""
    profiles = load()
    profiles.settings_of(name)
    profiles.current = name
    save(profiles)


@profile.command()
@click.argument("name")
def delete(name: str) -> None:
    """Forget a profile. If it was the current one, `default` takes its place."""
    profiles = load()
    profiles.settings_of(name)
    del profiles.profiles[name]
    if profiles.current == name:
        profiles.current = DEFAULT
    save(profiles)


@click.group(epilog=f"The keys are {', '.join(KEYS)}.")
def config() -> None:
    """Read and change the settings of the profile in use."""


@config.command()
def show() -> None:
    """Print the profile's name, its file and its settings, without an address's token."""
    profiles = load()
    settings = _shown(profiles.settings_of(profiles.chosen))
    print_json({"profile": profiles.chosen, "file": str(config_file()), "settings": settings})


@config.command()
@_key_argument
def get(key: Key) -> None:
    """Print one setting, or null."""
    profiles = load()
    print_json(_shown(profiles.settings_of(profiles.chosen)).get(key))


@config.command("set")
@_key_argument
@click.argument("value")
def set_(key: Key, value: str) -> None:
    """Change one setting."""
    _change(key, value)


@config.command()
@_key_argument
def unset(key: Key) -> None:
    """Remove one setting."""
    _change(key, None)


@click.command()
@click.argument("name", required=False)
def namespace(name: str | None) -> None:
    """Print the working namespace or, given a name, switch the profile in use to that one."""
    if name is not None:
        _change("namespace", name)
    profiles = load()
    saved, variable = profiles.settings_of(profiles.chosen).get("namespace"), os.environ.get(variable_of("namespace"))
    is_named = CHOSEN in click.get_current_context().meta
    print_json((saved if is_named else None) or variable or saved or DEFAULT_NAMESPACE)


COMMANDS = {"config": config, "namespace": namespace, "profile": profile}
