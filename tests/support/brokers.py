"""A real RabbitMQ server and librdkafka's mock of a Kafka cluster, on loopback, in tests and in the benchmark."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.counterparts import free_port

from callboard.spec.errors import WorkflowError

_BOOT_SEC = 120


class MockKafka:
    """It speaks Kafka's protocol over TCP, and keeps up to 5 MB of each partition in this process.

    A topic is made when it is first written to, with four partitions.
    """

    def __init__(self):
        from confluent_kafka import Producer

        self._producer = Producer({"test.mock.num.brokers": 1, "enable.idempotence": True, "log_level": 0})
        (broker,) = self._producer.list_topics(timeout=10).brokers.values()
        self.servers = f"{broker.host}:{broker.port}"

    def write(self, topic, records):
        """Each has the arguments of `produce`. A `value` that is no bytes is sent as JSON."""
        for count, record in enumerate(records, 1):
            value = record.get("value")
            body = value if isinstance(value, bytes | None) else json.dumps(value).encode()
            self._producer.produce(topic, **(record | {"value": body}))
            if count % 10_000 == 0:
                self._producer.flush(30)
        assert not self._producer.flush(30)


def rabbit_program():
    """Not the wrapper that Debian has on the PATH, which acts as the system's service."""
    packaged = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
    return packaged if packaged.exists() else shutil.which("rabbitmq-server")


@contextmanager
def rabbit_server(password):
    """Gives its URL. It shares no port and no file with a server that the machine may have."""
    port, mapper_port, node_port = free_port(), free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\ndefault_user = app\ndefault_pass = {password}\n"
        )
        Path(folder, "plugins").write_text("[].")
        environment = os.environ | {
            "HOME": folder,
            "ERL_EPMD_PORT": str(mapper_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": f"test{port}@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/none",
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/none.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 -kernel inet_dist_use_interface {127,0,0,1}",
        }
        log = stack.enter_context(Path(folder, "printed").open("w+"))
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log, "start_new_session": True}
        for command, ready_at in ((["epmd"], mapper_port), ([rabbit_program()], port)):
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL, **options))
            stack.callback(_end_group, process)
            assert _comes_up(process, ready_at), Path(folder, "printed").read_text()
        yield f"amqp://app:{password}@127.0.0.1:{port}/"


def _comes_up(process, port):
    deadline = time.monotonic() + _BOOT_SEC
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.05)
    return False


def _end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


async def attempt(board, activity, **given):
    """One attempt's result, or else its error."""
    run = await board.activities.start(activity, given, {"max_attempts": 1})
    try:
        return await run.result()
    except WorkflowError as error:
        return error


async def trigger_of(board, **wanted):
    """The only trigger's status, if it has those values."""
    (status,) = await board.triggers()
    return status if all(getattr(status, name) == value for name, value in wanted.items()) else None
