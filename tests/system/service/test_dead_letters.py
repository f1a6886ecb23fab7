"""Events that go nowhere are kept with the reason, block nothing, and can be sent again."""

from support.outsider import ECHO, ONE_PER_KEY, RECORDER, Outsider, dead_letters, outputs, recorded, triggered


async def test_events_that_go_nowhere_block_nothing_and_are_kept_across_a_kill(cli, serve, until):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    script, board = await Outsider.of(node), await node.board()

    await script.publish("log.add", b'{"key": \xff')
    await script.publish("log.add", b"[" * 5000)
    await script.publish("log.add", {"n": 1})
    await script.publish("log.add", {"key": "k" * 600})
    await script.publish("other.add", {})
    await script.publish("log.add", {}, target="nobody")
    await script.publish("log.add", {"key": "k", "n": 2})
    assert await until(lambda: recorded(board, "k", 1)) == [2]
    await until(lambda: dead_letters(board, 6))
    node.restart()

    letters = sorted(node("dead-letters", "list").output, key=lambda row: row["event"]["metadata"]["nats"]["sequence"])
    reasons = "unreadable", "unreadable", "KeyError", "512 characters", "no trigger takes", "no run 'nobody'"
    for letter, reason in zip(letters, reasons, strict=True):
        assert reason in letter["reason"]
    assert letters[0]["event"]["data"] == '{"key": \\xff'

    assert "no dead letter '0-0-9'" in node("dead-letters", "purge", letters[0]["id"], "0-0-9").refusal
    assert node("dead-letters", "purge", letters[0]["id"], letters[0]["id"]).output == {"purged": 1}
    assert "--all" in node("dead-letters", "purge").refusal
    assert node("dead-letters", "purge", "--all").output == {"purged": 5}
    node.restart()
    assert node("dead-letters", "list", "--count").output == 0


async def test_resent_events_keep_their_order_and_reach_only_the_trigger_that_lost_them(cli, serve, until):
    mistaken = ONE_PER_KEY.replace('"key"', '"kye"')
    node = serve(triggered(cli, "log", RECORDER, mistaken), triggered(cli, "echo", ECHO, "{topic: log}"))
    script, board = await Outsider.of(node), await node.board()
    await script.flood("log.add", [{"key": "k", "n": n} for n in range(100)])
    await until(lambda: dead_letters(board, 100))

    assert node("deploy", triggered(cli, "log", RECORDER, ONE_PER_KEY)).code == 0
    assert node("dead-letters", "resend", "--all").output == {"resent": 100, "kept": {}}

    assert await until(lambda: recorded(board, "k", 100)) == list(range(100))
    assert await outputs(board, "echo", 100) == list(range(100))
    assert await dead_letters(board) == []


async def test_a_letter_for_one_run_goes_only_there_and_stays_until_it_can(cli, serve, until):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    script, board = await Outsider.of(node), await node.board()
    await script.publish("log.add", {"n": 1}, target="log:late")
    await script.publish("log.add", b"n=2", target="log:late")
    letters = await until(lambda: dead_letters(board, 2))
    unreadable, early = sorted(letters, key=lambda letter: "unreadable" not in letter.reason)

    assert node("dead-letters", "resend", early.id).code == 2
    await board.start("log", id="log:late")
    assert list(node("dead-letters", "resend", "--all").output["kept"]) == [unreadable.id]
    assert node("dead-letters", "resend", unreadable.id, "--with-data", '{"n": 2}').output["resent"] == 1

    assert await recorded(board, "late", 0) == [1, 2]
    assert await dead_letters(board) == []
