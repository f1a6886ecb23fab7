"""Options that many verbs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.values.durations import parse_duration

_F = TypeVar("_F", bound=Callable[..., Any])

_DATA_HELP = "The local server's folder.  [default: .callboard]"
_SERVER_OPTIONS = (
    click.option("--nats", metavar="URL", help="The server. Else CALLBOARD_NATS, else the local one of --data."),
    click.option("--creds", type=Path, metavar="FILE", help="A NATS credentials file."),
    click.option("--tls-ca", type=Path, metavar="FILE", help="The authority that signed the server's certificate."),
    click.option("--tls-cert", type=Path, metavar="FILE", help="A client certificate."),
    click.option("--tls-key", type=Path, metavar="FILE", help="Its key."),
    click.option("--js-domain", metavar="NAME", help="The JetStream domain."),
    click.option("--prefix", metavar="WORD", help="Of all subjects and streams.  [default: callboard]"),
)

namespace_option = click.option(
    "--namespace",
    default=DEFAULT_NAMESPACE,
    envvar="CALLBOARD_NAMESPACE",
    show_default=True,
    help="The workflows' namespace.",
)

json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(json=value),
    help="Print JSON even on a terminal.",
)


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return min(parse_duration(value), 1e10)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def timeout_option(default_sec: float) -> Callable[[_F], _F]:
    words = "Give up waiting, with exit code 3. 0 is never."
    return click.option(
        "-t", "--timeout", type=Duration(), default=default_sec, show_default=True, metavar="SEC", help=words
    )


data_option = click.option("--data", type=Path, metavar="DIR", help=_DATA_HELP)
data_dir_option = click.option("--data-dir", "data", type=Path, metavar="DIR", help=_DATA_HELP)
"""For the verbs whose --data is an event's."""


def server_options(command: _F) -> _F:
    for option in reversed(_SERVER_OPTIONS):
        command = option(command)
    return command
