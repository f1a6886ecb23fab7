"""Opens one NATS client, and turns each way in which that can fail into an error for the user."""

import asyncio
import ssl
from collections.abc import Callable
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client

from callboard.bus.address import ServerAddress, check_server_version
from callboard.bus.nats.wire import SturdyClient
from callboard.spec.errors import CallboardError, Refused, Unavailable

RECONNECT_PAUSE_SEC = 0.2
PING_INTERVAL_SEC = 5
_HANDSHAKE_SEC = 3
_CLOSE_SEC = 2


async def open_client(
    address: ServerAddress,
    on_error: Callable[[Exception], None],
    on_change: Callable[[], None],
    urls: list[str] | None = None,
    *,
    reconnects: bool = True,
) -> SturdyClient:
    """Try each URL once: these in their order, or else those of the address in any.

    From then on a client that `reconnects` does so by itself, calling `on_change` as its state changes.
    """
    client = SturdyClient()
    tries_left = len(urls or address.urls)
    is_open = False

    async def report(error: Exception) -> None:
        nonlocal tries_left
        if is_open:
            on_error(error)
            return
        # The client's one setting for the number of tries covers the first connection too, so count them here.
        tries_left -= 1
        if tries_left == 0:
            raise _explain(address, error) from None

    async def changed() -> None:
        if is_open:
            on_change()

    try:
        await client.connect(
            urls or address.urls,
            dont_randomize=urls is not None,
            allow_reconnect=reconnects,
            name="callboard",
            tls=_tls_context(address),
            tls_hostname=_tls_hostname(address, urls[0]) if urls else None,
            user_credentials=_creds_file(address),
            error_cb=report,
            disconnected_cb=changed,
            reconnected_cb=changed,
            closed_cb=changed,
            connect_timeout=_HANDSHAKE_SEC,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RECONNECT_PAUSE_SEC,  # type: ignore[arg-type]
            ping_interval=PING_INTERVAL_SEC,
            flusher_queue_size=0,  # A publish that waited for room would wait for ever once the client is replaced.
            pending_size=0,  # A write made while disconnected fails at once, rather than landing much later.
        )
        if not client.is_connected:
            raise Unavailable(f"the server at {address.redacted_url} hung up; it may want a client certificate")
        check_server_version(client.server_version, f"the server at {address.redacted_url}")
        is_open = True
    except (nats.errors.Error, OSError, ValueError) as error:
        raise Refused(f"cannot connect to {address.redacted_url!r}: {_words(error)}") from None
    finally:
        if not is_open:
            tries_left = 0  # An error while hanging up must not hide the first.
            await hang_up(client)
    return client


def known_urls(client: Client) -> list[str]:
    """Those that it was given, and those that the cluster has announced, which get the credentials of the first."""
    announced = client.discovered_servers
    given = [url for url in client.servers if url not in announced]
    credentials, at, _ = given[0].netloc.rpartition("@")
    return [url.geturl() for url in given] + [f"{url.scheme}://{credentials}{at}{url.netloc}" for url in announced]


async def hang_up(client: Client) -> None:
    # Closing writes out what is buffered, which fails on a dead socket and stalls on a frozen server.
    # While it is reconnecting it also lets a cancellation of its own escape, hence a task.
    closing = asyncio.gather(client.close(), return_exceptions=True)
    try:
        await asyncio.wait([closing], timeout=_CLOSE_SEC)
    finally:
        closing.cancel()


def _explain(address: ServerAddress, error: Exception) -> CallboardError:
    url = address.redacted_url
    if "authorization violation" in str(error).lower() or "authentication" in str(error).lower():
        return Refused(f"the server at {url} did not accept the credentials: check the token, password or --creds")
    if isinstance(error, nats.errors.SecureConnWantedError):
        return Refused(f"TLS was asked for, but the server at {url} does not offer it")
    if isinstance(error, ssl.SSLError):
        return Refused(f"TLS with the server at {url} failed: {error}; check --tls-ca, --tls-cert and --tls-key")
    return Unavailable(f"no NATS server answered at {url}: {_words(error)}")


def _words(error: BaseException) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    return "it timed out" if isinstance(error, TimeoutError) else str(error).removeprefix("nats: ")


def _tls_hostname(address: ServerAddress, url: str) -> str | None:
    """A cluster announces its servers by their IP addresses, which certificates seldom name."""
    *given, host = (urlsplit(each if "://" in each else f"//{each}").hostname for each in (*address.urls, url))
    try:
        ip_address(host or "")
    except ValueError:
        return None
    return None if host in given else given[0]


def _tls_context(address: ServerAddress) -> ssl.SSLContext | None:
    if not (address.tls_ca or address.tls_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=address.tls_ca)
    except OSError as error:
        raise Refused(f"cannot use the CA certificate {address.tls_ca}: {error.strerror}") from None
    if address.tls_cert:
        try:
            context.load_cert_chain(address.tls_cert, address.tls_key)
        except OSError as error:
            raise Refused(f"cannot use the certificate {address.tls_cert} and its key: {error.strerror}") from None
    return context


def _creds_file(address: ServerAddress) -> Path | None:
    if not address.creds:
        return None
    path = Path(address.creds)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Refused(f"cannot read the credentials file {path}: {error.strerror}") from None
    # The client would search for a missing JWT for ever.
    if b"BEGIN NATS USER JWT" not in content or b"BEGIN USER NKEY SEED" not in content:
        raise Refused(f"{path} is not a NATS credentials file: it needs a user JWT and an NKEY seed")
    if not find_spec("nkeys"):
        raise Refused("a credentials file needs the nkeys package: pip install 'nats-py[nkeys]'")
    return path
