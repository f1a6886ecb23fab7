from support.ledger import Ledger

SAGA = """
header: {schema_version: 2.0.0, workflow_name: trip, metadata: {on_cancel: undo}}
context: {booked: []}
functions:
  undo:
    main:
      loop: {in: '{{ booked[::-1] }}', do: {activity: {type: step, input: {name: 'undo-{{ item }}'}}}}
main:
  tasks:
    - loop:
        in: [flight, hotel, car]
        do:
          activity: {type: step, input: {name: '{{ item }}'}}
          output: {set: [{booked: '{{ booked + [_] }}'}]}
    - wait_for: {event: {event_type: paid}}
"""
BOOKED = ["flight", "hotel", "car"]


async def booked_trip(cli, serve, until, **options):
    ledger = Ledger(cli)
    node = serve(cli.write("trip.yaml", SAGA), ledger.file, **options)
    run = await (await node.board()).start("trip", id="t")

    async def waits_for_payment():
        return any("paid" in wait.waits_for for wait in (await run.status()).waiting)

    await until(waits_for_payment)
    return node, ledger


async def test_a_cancelled_saga_compensates_in_reverse_also_across_a_kill(cli, serve, until):
    node, ledger = await booked_trip(cli, serve, until)
    ledger.mark("undo-hotel", "slow")

    assert node("cancel", "t").output["state"] == "running"
    await until(lambda: "undo-hotel" in ledger.begun)
    node.kill()
    ledger.unmark("undo-hotel", "slow")
    node.start()

    assert node("result", "t").failure["error_type"] == "Cancelled"
    assert ledger.done == [*BOOKED, "undo-car", "undo-hotel", "undo-flight"]
    assert "has ended (cancelled)" in node("cancel", "t").refusal


async def test_a_cancel_that_is_sent_while_no_node_runs_is_applied_later(cli, serve, until, nats_server):
    node, ledger = await booked_trip(cli, serve, until, on=nats_server())
    node.kill()

    unanswered = node("cancel", "t", "--timeout", "2")
    assert (unanswered.code, "callboard serve" in unanswered.err) == (3, True)
    node.start()

    assert node("result", "t").failure["error_type"] == "Cancelled"
    assert ledger.done == [*BOOKED, "undo-car", "undo-hotel", "undo-flight"]


async def test_a_terminated_saga_does_not_compensate(cli, serve, until):
    node, ledger = await booked_trip(cli, serve, until)

    assert node("terminate", "t", "-r", "a duplicate").output["state"] == "terminated"

    assert node("result", "t").failure == {"error_type": "Terminated", "error_message": "a duplicate"}
    assert ledger.done == BOOKED
    assert "has ended (terminated)" in node("terminate", "t").refusal


async def test_a_paused_saga_stays_so_across_a_kill(cli, serve, until):
    node, _ = await booked_trip(cli, serve, until)

    assert node("pause", "t").output["state"] == "paused"
    node.restart()
    assert [run["id"] for run in node("list", "--state", "paused").output] == ["t"]

    assert node("resume", "t").output["state"] == "running"
    assert "only a paused run" in node("resume", "t").refusal
