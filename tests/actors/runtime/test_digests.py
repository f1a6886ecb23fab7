from msgspec import inspect
from support.rig import until

from callboard.actors.behaviours.effects import Effect, Open, Send, StartAttempt
from callboard.actors.behaviours.messages import Address, Cancel, Deliver, Event, Lineage, ProgramRef, Reply, Start
from callboard.actors.runtime.run import digests, run_actor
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


def test_a_field_that_is_added_to_an_effect_is_left_out_of_such_digests():
    released = {"Address": 4, "Asker": 4, "Cancel": 3, "CancelAttempt": 1, "Deliver": 2, "Event": 9, "Failure": 6}
    released |= {"Lineage": 3, "Occasion": 5, "Open": 3, "Origin": 2, "Position": 3, "ProgramRef": 3, "Ref": 4}
    released |= {"Reply": 3, "Retry": 1, "Send": 3, "Settled": 5, "Start": 7, "StartAttempt": 7, "Terminate": 2}
    digested, pending = {}, [inspect.type_info(Effect)]
    while pending:
        shape = pending.pop()
        if isinstance(shape, inspect.StructType) and shape.cls.__name__ in released.keys() - digested:
            digested[shape.cls.__name__] = digests._FIELDS_IN_FORMAT_1.get(shape.cls, len(shape.fields))
            pending += [field.type for field in shape.fields]
        pending += [*getattr(shape, "types", ()), *filter(None, [getattr(shape, "item_type", None)])]

    assert digested == released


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
