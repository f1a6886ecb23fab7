"""Which server is meant: by an argument, else by a CALLBOARD_ variable, else the local one of the data folder."""

import os
from typing import TypedDict

from callboard.bus.address import ServerAddress
from callboard.sources.files import PathLike
from callboard.spec.program.refs import DEFAULT_NAMESPACE

DEFAULT_DATA = ".callboard"


class Access(TypedDict, total=False):
    """For a secured or shared cluster."""

    creds: PathLike | None
    tls_ca: PathLike | None
    tls_cert: PathLike | None
    tls_key: PathLike | None
    js_domain: str | None
    prefix: str | None


def from_environment(name: str) -> str | None:
    return os.environ.get(f"CALLBOARD_{name.upper()}") or None


def data_folder(data: PathLike | None) -> PathLike:
    return data or from_environment("data") or DEFAULT_DATA


def working_namespace(namespace: str | None) -> str:
    return namespace or from_environment("namespace") or DEFAULT_NAMESPACE


def address_of(url: str, access: Access) -> ServerAddress:
    if unknown := access.keys() - Access.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: access.get(name) or from_environment(name) for name in Access.__annotations__}
    return ServerAddress(url, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]


def find_server(url: str | None, data: PathLike | None, access: Access) -> ServerAddress:
    from callboard.bus.nats.local_server import running_url
    from callboard.spec.errors import Unavailable

    url = url or from_environment("nats") or running_url(data_folder(data))
    if url is None:
        raise Unavailable(
            f"no server is running on the data folder {data_folder(data)}; "
            "start one with `callboard serve`, or name one with --nats or --data"
        )
    return address_of(url, access)
