"""A free trial, as a Python function: a welcome, a reminder after 23 days, and a charge or a goodbye after 30."""

from datetime import timedelta

from msgspec import Struct

from callboard import Context, Retry, activity, workflow


class Signup(Struct):
    account: str = "acme"


class Plan(Struct):
    cents: int


@activity(retry=Retry(max_attempts=5))
def send_mail(account: str, subject: str) -> str:
    return f"{subject} -> {account}"


@activity
def charge(account: str, cents: int) -> str:
    # The key is the same if a crash makes this run twice, so a payment service can ignore the repeat.
    return f"receipt-{activity.info().key[:6]} for {cents} from {account}"


@workflow
async def trial(ctx: Context, signup: Signup) -> dict[str, object]:
    await ctx.call(send_mail, signup.account, "Welcome")
    chosen = await ctx.receive("subscribe", Plan, timeout=timedelta(days=23))
    if chosen is None:
        await ctx.call(send_mail, signup.account, "A week left")
        chosen = await ctx.receive("subscribe", Plan, timeout=timedelta(days=7))
    if chosen is None:
        await ctx.call(send_mail, signup.account, "Goodbye")
        return {"subscribed": False}
    await ctx.call(charge, signup.account, chosen.data.cents)
    return {"subscribed": True, "cents": chosen.data.cents}
