FLOW = """
    from callboard import workflow

    @workflow
    async def order(ctx):
        ctx.on_query("progress", lambda: {"done": 2})
        await ctx.receive("go")
"""


async def test_a_query_is_answered_over_http_and_on_the_command_line(served, cli):
    api = await served(cli.write("order.py", FLOW))
    run_id = await api.start("order")

    assert await api(f"GET /runs/{run_id}/queries/progress") == {"done": 2}
    assert "has no query" in (await api(f"GET /runs/{run_id}/queries/other", status=400))["error"]
    assert cli("query", run_id, "progress", "--data", "data").output == {"done": 2}
