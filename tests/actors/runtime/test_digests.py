from support.rig import until

from callboard.actors.behaviours.effects import Open, Send, StartAttempt
from callboard.actors.behaviours.messages import Address, Cancel, Deliver, Event, Lineage, ProgramRef, Reply, Start
from callboard.actors.runtime.run import run_actor
from callboard.actors.runtime.run.digests import digest_in_format_1


def test_effects_have_the_digest_that_release_0_1_gave_them():
    address, event = Address("r", b"i", 1, 1), Event("t", "e", b"\xc0", b"\x80", "id", "r", 5)
    start = Start(ProgramRef("d"), b"\x80", Lineage("trace", ("w",)), (event,), address, True)
    effects = [
        Send("a", Open(start, "new")),
        Send("b", Deliver(event), address),
        Send("c", Reply("c", event)),
        StartAttempt(address, "x", b"\x80", 1.5),
        Send("d", Cancel(address)),
    ]

    assert digest_in_format_1(effects) == 2377188419


async def test_a_log_with_such_digests_replays(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run_actor, "digest_of", digest_in_format_1)
        node = await rig.start_node()
        await rig.deploy("kid", "output: done\nmain: {wait_for: {event: {}}}")
        await rig.deploy("parent", "main: {workflow: {ref: {name: kid}, mode: sync}}")
        parent = await rig.board.start("parent")

        async def children():
            return (await parent.status()).children

        await until(children)
        [kid] = await children()
        await node.crash()
    await rig.start_node()
    await rig.board.run(kid).send("go")

    assert await parent.result() == {}
