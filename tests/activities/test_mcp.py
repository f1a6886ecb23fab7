import asyncio

import pytest
from aiohttp import web
from support.counterparts import asgi_server, free_port, workshop
from support.waiting import eventually

from callboard.testing import AsyncStage


@pytest.fixture
def seen():
    return []


@pytest.fixture
def serve(started, seen):
    def serve(server):
        app = server.streamable_http_app()

        async def recording(scope, receive, send):
            if scope["type"] == "http":
                seen.append(scope)
            await app(scope, receive, send)

        return f"http://{started(asgi_server(recording))}/mcp"

    return serve


def paged(schema):
    from mcp.server import Server
    from mcp.types import ListToolsResult, Tool

    async def list_tools(_context, params):
        name = params and params.cursor
        return ListToolsResult(tools=[Tool(name=name or "z", input_schema=schema)], next_cursor=None if name else "a")

    return Server("pages", on_list_tools=list_tools)


def test_a_tools_result_comes_after_its_progress(caller, context, serve, seen, secret):
    secret("KEY", "k-3c55e9d0")
    call = caller("mcp.call_tool", endpoint=serve(workshop()), secret_headers={"X-Key": "KEY"})

    ended = call(tool_name="saw", arguments={"planks": 40})

    assert ended["stopped"] is True
    assert (ended["result"]["structuredContent"], ended["result"]["isError"]) == ({"result": 80}, False)
    assert context.relayed == [{"progress": n, "total": 40, "message": f"plank {n}"} for n in range(1, 41)]
    assert {dict(request["headers"])[b"x-key"] for request in seen} == {b"k-3c55e9d0"}
    assert call(tool_name="jam")["result"]["isError"] is True


def test_tools_are_listed_by_name_with_the_server(caller, serve):
    listing = caller("mcp.list_tools", endpoint=serve(workshop()))

    everything, one = listing(), listing(include=["saw", "absent"])

    assert (everything["server"]["name"], everything["server"]["version"]) == ("workshop", "1.4")
    assert everything["server"]["protocol_version"].startswith("20")
    assert [tool["name"] for tool in everything["tools"]] == ["jam", "saw"]
    assert one["tools"] == everything["tools"][1:]
    assert one["hash"] != everything["hash"]
    assert (one["tools"][0]["title"], one["tools"][0]["description"]) == ("Saw", "Cuts each plank in two.")
    assert one["tools"][0]["input_schema"]["required"] == ["planks"]


def test_all_pages_are_read_and_a_hash_ignores_the_order_of_keys(caller, serve):
    schemas = [{"type": "object", "title": "a"}, {"title": "a", "type": "object"}, {"type": "object", "title": "b"}]

    first, reordered, changed = (caller("mcp.list_tools")(endpoint=serve(paged(schema))) for schema in schemas)

    assert [tool["name"] for tool in first["tools"]] == ["a", "z"]
    assert first["hash"] == reordered["hash"] != changed["hash"]


def test_a_protocol_error_fails_the_activity(caller, serve):
    error = caller("mcp.call_tool").failure(endpoint=serve(paged({"type": "object"})), tool_name="a")

    assert (error.error_type, error.error_detail["code"]) == ("MCPError", -32601)


@pytest.mark.parametrize("fields", [{}, {"tool_name": "saw"}])
def test_a_server_that_is_absent_untrusted_or_no_mcp_server_fails_the_activity(caller, site, tls, fields):
    async def refuse(request):
        return web.Response(status=401)

    async def chat(request):
        return web.Response(text="<html>", content_type="text/html")

    call = caller("mcp.call_tool" if fields else "mcp.list_tools", **fields)

    assert call.failure(endpoint=f"http://127.0.0.1:{free_port()}/").kind == ("ConnectionError", "retried")
    assert "certificate" in str(call.failure(endpoint=f"https://{site(refuse, tls)}/"))
    assert "HTTP 401" in str(call.failure(endpoint=f"http://{site(refuse)}/"))
    assert call.failure(endpoint=f"http://{site(chat)}/").error_type == "MCPError"


def test_headers_do_not_follow_a_redirect_to_another_origin(caller, serve, site, seen):
    elsewhere = serve(workshop())

    async def redirect(request):
        return web.Response(status=307, headers={"Location": elsewhere})

    error = caller("mcp.list_tools").failure(endpoint=f"http://{site(redirect)}/", headers={"X-Key": "k"})

    assert (error.error_type, seen) == ("MCPError", [])


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_server_with_sessions_is_understood_and_its_broken_stream_fails_the_call(caller, site, is_cut_off):
    async def older_server(request):
        message = await request.json() if request.method == "POST" else {}
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        if message["method"] == "initialize":
            about = {"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
            return web.json_response(reply | {"result": about}, headers={"Mcp-Session-Id": "s-1"})
        if request.headers.get("Mcp-Session-Id") != "s-1":
            return web.Response(status=400)
        if not is_cut_off:
            return web.json_response(reply | {"result": {"content": [{"type": "text", "text": "done"}]}})
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        await stream.write(b": working\n\n")
        request.transport.close()
        return stream

    call = caller("mcp.call_tool", endpoint=f"http://{site(older_server)}/", tool_name="saw")

    if is_cut_off:
        assert call.failure().kind == ("ConnectionError", "retried")
    else:
        assert call()["result"]["content"] == [{"type": "text", "text": "done"}]


@pytest.mark.parametrize("hint", [None, "idempotent_hint", "read_only_hint"])
async def test_a_call_that_a_crash_cut_off_is_made_again_only_if_its_tool_allows(context, tmp_path, hint):
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

    server, calls, is_over = MCPServer("till", log_level="CRITICAL"), [], asyncio.Event()

    @server.tool(annotations=ToolAnnotations(**{hint: True} if hint else {}))
    async def pay() -> int:
        calls.append(1)
        if len(calls) == 1:
            await is_over.wait()
        return len(calls)

    address = await context.enter_async_context(asgi_server(server.streamable_http_app()))
    (flow := tmp_path / "pay.yaml").write_text(
        "header: {schema_version: 2.0.0, workflow_name: pay}\n"
        f"main: {{activity: {{type: mcp.call_tool, input: {{endpoint: 'http://{address}/mcp', tool_name: pay}}}}}}\n"
    )
    async with AsyncStage(flow, timeout=60) as stage:
        run = await stage.board.start("pay")
        await eventually(lambda: calls)
        await stage.crash_and_restart()
        is_over.set()
        status = await stage.run(run.id).status()

    assert (status.state, len(calls)) == (("completed", 2) if hint else ("failed", 1))
    assert hint or "may or may not have taken effect" in status.reason
