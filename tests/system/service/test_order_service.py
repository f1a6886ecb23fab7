"""The order service among the examples, in real processes and as its guide describes it."""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from support.manual import PAGES, ROOT, block, runs
from support.waiting import PATIENCE_SEC, wait_until

from callboard.bus.nats.local_server import running_url

PAGE = "docs/guides/order-service.md"
GUIDE = PAGES[PAGE]
ORDER, PARCEL = map(json.loads, re.findall(r"--json '(.+)'", GUIDE))
RECEIPT = json.loads(re.search(r"The receipt is `(.+?)`", GUIDE)[1])
PAID = ["reserved 2 x kettle", "charged 78.00"]


class Service:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self._nats_port = 0
        self._listener = socket.create_server(("127.0.0.1", 0))  # Requests wait on it while Uvicorn starts.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        shutil.copytree(ROOT / "examples" / "order_service", folder / "order_service")

    def start_api(self):
        descriptor = self._listener.fileno()
        self.api_process = self._start("uvicorn", "order_service.api:app", "--fd", descriptor, pass_fds=[descriptor])
        self._wait_for(r"startup complete")
        self._nats_port = urlsplit(running_url(self.folder / ".callboard")).port

    def start_desk(self):
        self._start("flask", "--app", "order_service.support_desk", "run", "--port", 0)
        self._desk_port = self._wait_for(r"Running on http://127.0.0.1:(\d+)")[1]

    def api(self, request, body=None):
        return self._ask(self._listener.getsockname()[1], request, body)

    def desk(self, request):
        return self._ask(self._desk_port, request, None)

    def printed_by(self, command):
        """The guide's ports become this service's own."""
        for usual, port in ((8000, self._listener.getsockname()[1]), (5000, self._desk_port)):
            command = command.replace(f"localhost:{usual}/", f"127.0.0.1:{port}/")
        options = {"env": os.environ | {"no_proxy": "127.0.0.1"}, "timeout": PATIENCE_SEC}
        return json.loads(subprocess.check_output(command, shell=True, **options) or "null")

    def stage_of(self, order_id):
        return self.api(f"GET /orders/{order_id}")[1]["stage"]

    def ledger(self, order_id):
        with closing(sqlite3.connect(self.folder / "ledger.db")) as ledger:
            rows = ledger.execute("SELECT entry FROM entries WHERE order_id = ? ORDER BY rowid", [order_id])
            return [entry for (entry,) in rows]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self._listener.close()

    def _start(self, *arguments, **options):
        self._log = self.folder / f"{len(self.processes)}.log"
        settings = {"ORDERS_NATS_PORT": str(self._nats_port), "PYTHONDONTWRITEBYTECODE": "1"}
        with self._log.open("w") as log:
            command, environment = [sys.executable, "-m", *map(str, arguments)], os.environ | settings
            self.processes.append(
                subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log, **options)
            )
        return self.processes[-1]

    def _wait_for(self, pattern):
        wait_until(lambda: re.search(pattern, self._log.read_text()) or self.processes[-1].poll() is not None)
        found = re.search(pattern, self._log.read_text())
        assert found, self._log.read_text()
        return found

    def _ask(self, port, request, body):
        method, path = request.split()
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        asked = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers, method=method)
        try:
            response = self._opener.open(asked, timeout=PATIENCE_SEC)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.loads(response.read() or "null")


@pytest.fixture
def service(tmp_path):
    with closing(Service(tmp_path)) as service:
        yield service


def apply_the_guides_change(path):
    text = path.read_text()
    for hunk in re.search(r"```diff\n(.*?)```", GUIDE, re.DOTALL)[1].split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def test_orders_are_shipped_or_undone_through_a_kill_and_a_change_of_code(service):
    service.start_api()
    service.start_desk()
    for order_id, order in {"kept": ORDER, "far": ORDER | {"country": "Atlantis"}, "regretted": ORDER}.items():
        assert service.api(f"PUT /orders/{order_id}", order)[0] == 202
    wait_until(lambda: {service.stage_of(order_id) for order_id in ("kept", "far", "regretted")} == {"packing"})
    waiting = service.desk("GET /orders/kept")
    assert waiting == (200, {"summary": f"packing: {', '.join(PAID)}"})
    assert service.api("GET /orders/none")[0] == service.desk("GET /orders/none")[0] == 404

    service.api_process.kill()
    service.api_process.wait()
    apply_the_guides_change(service.folder / "order_service" / "flows.py")
    service.start_api()

    assert service.desk("GET /orders/kept") == waiting
    assert service.desk("POST /orders/regretted/cancel")[0] == 202
    for order_id in ("kept", "far", "new"):
        assert service.api(f"PUT /orders/{order_id}", ORDER)[0] == 202
        assert service.api(f"PUT /orders/{order_id}/parcel", PARCEL)[0] == 204
    assert service.api("GET /orders/kept/receipt") == service.api("GET /orders/new/receipt") == (200, RECEIPT)
    assert service.api("GET /orders/far/receipt") == (409, {"detail": "no courier goes to Atlantis"})
    assert service.api("GET /orders/regretted/receipt")[0] == 409

    undone = [*PAID, "refunded 78.00", "released 2 x kettle"]
    assert service.ledger("kept") == [*PAID, "booked Fjord Express"]
    assert service.ledger("new") == [PAID[0], "reserved 1 x cloth", PAID[1], "booked Fjord Express"]
    assert service.ledger("far") == service.ledger("regretted") == undone
    assert service.desk("GET /orders/far") == (200, {"summary": f"undone: {', '.join(undone)}"})


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl on PATH")
@runs(calls=block(PAGE, "curl"))
def test_the_calls_in_the_guide_end_with_its_receipt(service, calls):
    service.start_api()
    service.start_desk()

    _, seen_from_the_desk, _, receipt = map(service.printed_by, calls.text.splitlines())

    assert seen_from_the_desk.keys() == {"summary"}
    assert receipt == RECEIPT
