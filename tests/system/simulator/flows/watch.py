from callboard import Context, activity, workflow

page = activity.named("page")


@workflow(triggers=[{"topic": "watch", "action": "start_or_deliver", "workflow_id": "watch"}])
async def watch(ctx: Context, first: dict) -> None:
    """A monitor in Python, which goes by the table of states in its first event."""
    state, since, alarms = "s0", ctx.now(), []
    while True:
        row = first["states"][state]
        left_sec = row["timeout_sec"] and row["timeout_sec"] - (ctx.now() - since).total_seconds()
        event = await ctx.receive(topic="watch", timeout=left_sec)
        if event is not None and event.event_type == "tell":
            ctx.reply(event, alarms)
        elif (to := row["on"].get("sys.timer" if event is None else event.event_type)) is not None:
            state, since = to, ctx.now()
            alarms.append([state, since.timestamp()])
            if first["states"][state]["pages"]:
                await ctx.call(page)
