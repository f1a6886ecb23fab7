"""Named sets of settings in the user's own file. The command line turns the chosen one into CALLBOARD_ variables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import click
import msgspec
from msgspec import Struct

from callboard.spec.errors import Refused

Key = Literal["nats", "data", "creds", "tls-ca", "tls-cert", "tls-key", "js-domain", "prefix", "namespace"]
KEYS: tuple[Key, ...] = get_args(Key)
DEFAULT = "default"
CHOSEN = "CALLBOARD_PROFILE"

_PLACES: tuple[Key, ...] = ("nats", "data")


class Profiles(Struct, forbid_unknown_fields=True):
    format: Literal[1] = 1
    current: str = DEFAULT
    profiles: dict[str, dict[Key, str]] = {}

    @property
    def chosen(self) -> str:
        return click.get_current_context().meta.get(CHOSEN) or os.environ.get(CHOSEN) or self.current

    def settings_of(self, name: str) -> dict[Key, str]:
        if name not in self.profiles:
            raise Refused(f"there is no profile {name!r}; there are {', '.join(sorted(self.profiles))}")
        return self.profiles[name]


def variable_of(key: Key) -> str:
    return f"CALLBOARD_{key.upper().replace('-', '_')}"


def config_file() -> Path:
    return Path(os.environ.get("CALLBOARD_CONFIG") or Path(click.get_app_dir("callboard"), "config.json"))


def load() -> Profiles:
    file = config_file()
    try:
        found = msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=Profiles)
    except (FileNotFoundError, NotADirectoryError):
        found = Profiles()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise Refused(f"{file}: the settings cannot be read: {error}") from None
    found.profiles.setdefault(DEFAULT, {})
    return found


def save(profiles: Profiles) -> None:
    """Whole or not at all, and readable only by its owner, since an address may hold a token."""
    import tempfile

    file = config_file().resolve()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(msgspec.json.format(msgspec.json.encode(profiles)) + b"\n")
        Path(draft.name).replace(file)
    except OSError as error:
        raise Refused(f"{file}: the settings cannot be written: {error.strerror}") from None


def _apply(context: click.Context, typed: Mapping[str, Any]) -> None:
    profiles, is_named = load(), CHOSEN in context.meta
    settings = profiles.settings_of(profiles.chosen)
    if any(key in settings for key in _PLACES):
        if _names_a_server(typed) or (not is_named and any(os.environ.get(variable_of(key)) for key in _PLACES)):
            # Another server is meant, which must not get the credentials for this one.
            settings = {key: value for key, value in settings.items() if key == "namespace"}
        elif is_named:
            for key in _PLACES:
                os.environ.pop(variable_of(key), None)
    for key, value in settings.items():
        if is_named or not os.environ.get(variable_of(key)):
            os.environ[variable_of(key)] = value
    os.environ[CHOSEN] = profiles.chosen  # For the processes that `serve` starts.


def _names_a_server(typed: Mapping[str, Any]) -> bool:
    if isinstance(event_data := typed.get("event_data"), list):
        from callboard.bus.nats.local_server import is_data_folder

        if any(map(is_data_folder, event_data)):
            return True
    return any(isinstance(typed.get(key), str) for key in _PLACES)


class ProfileOption(click.Option):
    """It is taken before the verb's other options, whose defaults may come from the profile."""

    def __init__(self, *, applies: bool) -> None:
        words = "A set of saved settings. Else CALLBOARD_PROFILE, else the current one."
        super().__init__(["--profile"], metavar="NAME", is_eager=True, expose_value=False, help=words)
        self._applies = applies

    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        if isinstance(name := opts.get("profile"), str):
            ctx.meta[CHOSEN] = name
        if self._applies:
            _apply(ctx, opts)
        return super().handle_parse_result(ctx, opts, args)


def offer_profiles(command: click.Command, *, applies: bool) -> None:
    if isinstance(command, click.Group):
        for verb in command.commands.values():
            offer_profiles(verb, applies=applies)
        if not command.invoke_without_command:
            return
    if not any(isinstance(param, ProfileOption) for param in command.params):
        command.params.append(ProfileOption(applies=applies))
