"""Run with `pytest examples`. The `stage` fixture comes with Callboard."""

from pathlib import Path

from callboard import WorkflowError

HERE = Path(__file__).parent


def test_a_restart_does_not_put_off_a_reminder(stage):
    run = stage.start(HERE / "approval.yaml")
    stage.advance(hours=23)

    stage.crash_and_restart()
    stage.advance(hours=1)
    run.send("grant", {"by": "manager"})

    assert run.output == {"decision": "granted", "decided_by": "manager", "reminders": 1}


def test_a_bank_that_is_down_is_tried_again(stage):
    stage.deploy(HERE / "shop.py", HERE / "order.yaml")
    bank = stage.mock("charge_card", ConnectionError("the bank is down"), {"id": "c-1", "cents": 7800})

    run = stage.start("order")

    assert run.result()["status"] == "shipped"
    assert bank.calls == [{"card": "4242", "cents": 7800}] * 2


def test_the_card_is_refunded_when_no_courier_is_free(stage):
    stage.deploy(HERE / "shop.py", HERE / "order.yaml")
    stage.mock("book_courier", WorkflowError("all are busy", "NoCourier"))
    refund = stage.mock("refund_card", lambda charge: f"sent back {charge['cents']}")

    run = stage.start("order", {"quantity": 1})

    assert run.output["undone"] == ["sent back 3900", "released 1 x kettle"]
    assert len(refund.calls) == 1
