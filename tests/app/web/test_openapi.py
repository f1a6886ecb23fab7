"""The OpenAPI document, requests generated from it, and the manual."""

import asyncio
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import schemathesis

from callboard.web.api import ROUTES

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs" / "reference/http.md").read_text(encoding="utf-8")

# What names things that exist, so that generated requests get past 404.
CONFIG = """
[parameters]
"path.workflow" = "asking"
"path.run_id" = "waiting"
"path.step_id" = "0"
"path.name" = "holds"
"path.row_id" = "1"
"query.timeout" = 5
"""


async def test_the_document_is_valid_openapi_and_the_manual_has_each_of_its_routes(api):
    document = await api("GET /openapi.json")

    schemathesis.openapi.from_dict(document).validate()
    described = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert described == {(route.method, route.path) for route in ROUTES}
    rows = re.findall(r"^\| ([A-Z, ]+) \| `(/\S*)` \|", MANUAL, re.MULTILINE)
    assert {(method, path) for methods, path in rows for method in methods.split(", ")} == described


async def test_generated_requests_meet_no_server_error_and_get_replies_that_fit_the_document(
    api, tmp_path, monkeypatch
):
    monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", "nothing.invalid")  # So that no generated URL is ever called.
    await api.steps("asking", {"type": "PbotApproval", "properties": {"comment": "?"}})
    await api.start("asking", id="waiting")
    await api("POST /custom-tables", {"name": "holds", "fields": [{"name": "x", "type": "json"}]}, 201)
    await api("POST /custom-tables/holds/rows", {}, 201)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)

    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
        *("run", f"{api.url}/openapi.json", "--header", f"Authorization: Bearer {api.token}"),
        *("--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"),
        *("--max-examples", "5", "--seed", "1", "--generation-database", "none"),
        *(
            "--exclude-operation-id-regex",
            "^(execute_agent|fetch_document|run_to_its_end|request_of_run|get_run_result|serve_mcp)$",
        ),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )

    report, _ = await process.communicate()
    assert process.returncode == 0, report.decode()


@pytest.mark.skipif(shutil.which("curl") is None, reason="the example uses curl")
async def test_the_manuals_example_publishes_a_workflow_and_runs_it_to_its_end(api, tmp_path):
    script = (
        f'callboard() {{ "{sys.executable}" -m callboard "$@"; }}\n' + re.search(r"```sh\n(.*?)```", MANUAL, re.S)[1]
    )
    settings = os.environ | {"URL": api.url, "CALLBOARD_DATA": str(tmp_path)}

    process = await asyncio.create_subprocess_shell(script, cwd=ROOT, env=settings, stdout=asyncio.subprocess.PIPE)

    printed = (await process.communicate())[0].decode()
    status = json.loads(printed[printed.rindex('{"run_id"') :])
    assert (status["run_id"], status["status"], status["output"]["decision"]) == ("leave-1", "completed", "granted")
