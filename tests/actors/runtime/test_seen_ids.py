import tracemalloc

from callboard.actors.runtime.protocol.records import Responded, SeenId
from callboard.actors.runtime.run import seen_ids
from callboard.actors.runtime.run.seen_ids import SeenIds

MINUTE_US = 60 * 10**6


def test_ids_stop_taking_more_memory_and_the_latest_are_still_known(monkeypatch):
    monkeypatch.setattr(seen_ids, "_BUCKETS", 16)
    monkeypatch.setattr(seen_ids, "_WHOLE_BYTES", 40_000)
    ids, sizes = SeenIds(), []
    tracemalloc.start()
    for number in range(24_000):
        ids.add(f"id-{number}", SeenId(number))
        if number in (11_999, 23_999):
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    ids = SeenIds(*ids.stored())

    assert sizes[1] < 1.1 * sizes[0]
    assert all(ids.get(f"id-{number}", 0) for number in range(24_000 - 16 * 400, 24_000))
    assert not any(ids.get(f"other-{number}", 0) for number in range(2000))


def test_an_id_whose_reply_has_made_way_is_still_a_repeat_until_its_time_is_up():
    ids = SeenIds()
    for number in range(10):
        ids.add(f"r{number}", SeenId(MINUTE_US, is_request=True))
        ids.add_response(Responded(f"r{number}", bytes(2**20), None))

    assert ids.get("r9", 0).response.value == bytes(2**20)
    assert ids.get("r0", MINUTE_US).response.failure.code == 409
    assert ids.get("r0", 3 * MINUTE_US) is None


def test_the_latest_reply_is_kept_whatever_its_size():
    ids = SeenIds({"r": SeenId(0, is_request=True)})

    ids.add_response(Responded("r", bytes(2**23), None))

    assert ids.get("r", 0).response.failure is None
