"""The saga: each step that succeeds leaves a way to undo it."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from callboard import Cancelled, Context, Future, WorkflowError, workflow
from order_service import partners
from order_service.models import Order, Parcel, Progress, Receipt


@workflow
async def fulfil(ctx: Context, order: Order) -> Receipt:
    progress = Progress()
    ctx.on_query("progress", lambda: progress)
    undo: list[Callable[[], Future[str]]] = []
    try:
        for line in order.lines:
            progress.done.append(await ctx.call(partners.reserve, line))
            undo.append(partial(ctx.call, partners.release, line))
        progress.done.append(await ctx.call(partners.charge, order.card, order.total))
        undo.append(partial(ctx.call, partners.refund, order.card, order.total))

        progress.stage = "packing"
        packed = await ctx.receive("packed", Parcel, timeout=timedelta(days=3))
        if packed is None:
            raise WorkflowError("the order was not packed in time", "NotPacked")

        progress.stage = "shipping"
        courier = await ctx.call(partners.book_courier, order.country, packed.data)
    except (WorkflowError, Cancelled) as error:
        progress.stage, progress.problem = "undoing", str(error)
        for step in reversed(undo):
            progress.done.append(await step())
        progress.stage = "undone"
        raise
    progress.stage = "shipped"
    return Receipt(charged=order.total, courier=courier)
