"""Real servers on loopback for the outbound activities, in tests and in the benchmark."""

import asyncio
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from aiohttp import web
from support.waiting import PATIENCE_SEC


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def postgres_programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres(password):
    """Gives the connection string."""
    import psycopg

    programs = postgres_programs()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        Path(folder, "password").write_text(password)
        if os.geteuid() == 0:  # It refuses to run as root.
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
            shutil.chown(Path(folder, "password"), "nobody")
        making = "-D data -U app -A password --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *making.split()], check=True, **options)
        port, deadline = free_port(), time.monotonic() + PATIENCE_SEC
        serving = f"-D data -F -h 127.0.0.1 -p {port} -k {folder}"
        with subprocess.Popen(
            [programs / "postgres", *serving.split()], stderr=subprocess.DEVNULL, **options
        ) as server:
            try:
                url = f"postgresql://app:{password}@127.0.0.1:{port}/postgres"
                while True:
                    try:
                        psycopg.connect(url).close()
                        break
                    except psycopg.OperationalError:
                        if server.poll() is not None or time.monotonic() > deadline:
                            raise
                        time.sleep(0.05)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


def certificate(folder):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True
    )
    return folder / "cert", folder / "key"


def self_signed(folder):
    """A server's TLS context for 127.0.0.1. A client trusts it if SSL_CERT_FILE is `folder / "cert"`."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate(folder))
    return tls


@asynccontextmanager
async def web_server(handler, tls=None):
    """Gives its host and port."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=512).start()
        yield f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}


def completion(finish_reason="stop", **message):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}
    return web.json_response(
        {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": USAGE}
    )


def completion_chunks(*deltas, finish_reason="stop"):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish_reason}]
    about = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    events = [json.dumps(about | {"choices": [{"index": 0, **choice}]}) for choice in choices]
    events.append(json.dumps(about | {"choices": [], "usage": USAGE}))
    return web.Response(text="".join(f"data: {event}\n\n" for event in events), content_type="text/event-stream")


class Postmaster:
    """An aiosmtpd server that refuses recipients named nobody, and any password but the one it is given."""

    def __init__(self, password=None):
        self.password = password
        self.envelopes, self.logins, self.connections = [], [], []

    @asynccontextmanager
    async def serving(self, starttls=None, tls=None):
        from aiosmtpd.smtp import SMTP

        def connection():
            options = {"authenticator": self.log_in, "auth_require_tls": False, "enable_SMTPUTF8": True}
            self.connections.append(SMTP(self, hostname="post.test", tls_context=starttls, **options))
            return self.connections[-1]

        server = await asyncio.get_running_loop().create_server(connection, "127.0.0.1", 0, ssl=tls)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()
            self.hang_up()

    def hang_up(self):
        for connection in self.connections:
            if connection.transport:
                connection.transport.close()

    def log_in(self, server, session, envelope, mechanism, given):
        from aiosmtpd.smtp import AuthResult

        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=given.password.decode() == self.password, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("nobody"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.envelopes.append(envelope)
        return "250 OK"


def workshop():
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("workshop", version="1.4", log_level="CRITICAL")

    @server.tool(title="Saw")
    async def saw(planks: int, ctx: Context) -> int:
        """Cuts each plank in two."""
        for done in range(1, planks + 1):
            await ctx.report_progress(done, planks, f"plank {done}")
        return 2 * planks

    @server.tool()
    async def jam() -> str:
        raise RuntimeError("the blade is stuck")

    return server


@asynccontextmanager
async def asgi_server(app):
    """Gives its host and port."""
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, interface="asgi3"))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await serving
