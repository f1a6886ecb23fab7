"""Workflows as tools, for the official MCP client."""

from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

QUOTE = """
input: {nights: 1, guest: null}
context: {rate: 90}
output: {euros: '{{ nights * rate }}'}
main: {raise: {if: '{{ nights > 9 }}', error_type: Full, message: no room}}
"""
WAITER = "output: '{{ got[\"data\"] }}'\nmain: {wait_for: {event: {event_type: go}}, output: {as: got}}"
PYTHON = '''
    from dataclasses import dataclass
    from callboard import workflow

    @dataclass
    class Stay:
        nights: int

    @workflow(tool=True)
    async def book(ctx, stay: Stay):
        """Books a room."""
        return stay.nights

    @workflow(tool={"name": "twice"})
    async def double(ctx, number: int):
        return 2 * number
'''


@asynccontextmanager
async def client_of(api, **options):
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {api.token}"}, trust_env=False, timeout=60)
    async with http, mcp.Client(streamable_http_client(f"{api.url}/mcp", http_client=http), **options) as client:
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_lists_a_workflow_and_calls_it(api, mode):
    await api.wfspec("quote", QUOTE, "{tool: {description: Prices a stay., side_effects: none}}")
    await api.wfspec("hidden", QUOTE)

    async with client_of(await api.person("model", "sender"), mode=mode) as client:
        quote, _ = (await client.list_tools()).tools
        good = await client.call_tool("quote", {"nights": 2})
        failed = await client.call_tool("quote", {"nights": 10})
        misfits = [await client.call_tool("quote", given) for given in ({"nights": "2"}, {"rate": 0})]
        with pytest.raises(MCPError, match="no tool 'hidden'"):
            await client.call_tool("hidden", {})

    assert (quote.name, quote.description, quote.annotations.read_only_hint) == ("quote", "Prices a stay.", True)
    assert quote.input_schema["properties"] == {"nights": {"type": "number", "default": 1}, "guest": {}}
    assert (good.is_error, good.structured_content, good.content[0].text) == (False, {"euros": 180}, '{"euros": 180}')
    assert (failed.is_error, "no room" in failed.content[0].text) == (True, True)
    assert all(result.is_error and "do not fit" in result.content[0].text for result in misfits)
    assert len(await api.board.list()) == 2
    history = await api(f"GET /runs/{failed.structured_content['run_id']}/history")
    assert history[0]["by"] == "model"


@pytest.mark.parametrize("tool", ["{mode: async}", "{timeout_sec: 0.01}"])
async def test_a_run_that_outlasts_its_call_goes_on_and_its_result_can_be_fetched(api, tool):
    await api.wfspec("waiter", WAITER, f"{{tool: {tool}}}")
    async with client_of(api) as client:
        begun = (await client.call_tool("waiter", {})).structured_content
        await api.board.run(begun["run_id"]).send("go", "done")
        ended = await client.call_tool("callboard.get_result", {"run_id": begun["run_id"]})
        unknown = await client.call_tool("callboard.get_result", {"run_id": "nobody"})
    assert (begun["status"], ended.content[0].text, unknown.is_error) == ("running", "done", True)


async def test_a_stated_schema_is_enforced_and_two_tools_keep_apart(api):
    schema = "{required: [guest], properties: {nights: {default: 3}}}"
    for name in ("a", "b"):
        await api.wfspec(name, QUOTE, f"{{tool: {{name: quote, input_schema: {schema}}}}}")
    async with client_of(api) as client:
        assert [tool.name for tool in (await client.list_tools()).tools][:2] == ["quote", "b.b"]
        assert (await client.call_tool("quote", {})).is_error
        assert (await client.call_tool("b.b", {"guest": "Bo"})).structured_content == {"euros": 270}


async def test_a_python_workflow_is_described_by_its_types(cli, served):
    async with client_of(await served(cli.write("flows.py", PYTHON))) as client:
        book, twice, _ = (await client.list_tools()).tools
        assert (book.description, book.input_schema["required"]) == ("Books a room.", ["nights"])
        assert twice.input_schema["properties"] == {"input": {"type": "integer"}}
        assert (await client.call_tool("book", {"nights": 2})).content[0].text == "2"
        assert (await client.call_tool("twice", {"input": 4})).content[0].text == "8"


@pytest.mark.parametrize(
    ("tool", "complaint"),
    [
        ("{side_effects: plenty}", "in the tool, 'side_effects' must be"),
        ("{side_efects: none}", "did you mean 'side_effects'"),
        ("{name: a b}", "cannot be its name"),
        ("{input_schema: {type: array}}", "must describe an object"),
        ("{input_schema: {required: 1}}", "not a JSON Schema"),
        ("hammer", "must be a mapping"),
    ],
)
async def test_a_malformed_declaration_is_refused(api, tool, complaint):
    text = f"header: {{schema_version: 2.0.0, workflow_name: a, metadata: {{tool: {tool}}}}}\n{QUOTE}"
    assert complaint in (await api("POST /workflows", text, 400))["error"]


def test_a_malformed_declaration_in_python_is_refused_too(cli):
    refusal = cli("validate", cli.write("flows.py", PYTHON.replace('"name": "twice"', '"mode": "later"'))).refusal
    assert "flows.py:" in refusal
    assert "'mode' must be" in refusal
