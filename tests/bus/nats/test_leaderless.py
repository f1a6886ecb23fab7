"""A replica that knows of no leader describes its own copy of a stream, however far behind that is."""

import json
from types import SimpleNamespace

import pytest

from callboard.bus.broker import NoAnswer
from callboard.bus.nats.jetstream_api import JetStreamApi

OTHERS = [{"name": "b", "current": False}, {"name": "c", "current": False}]


def api_that_is_told(**info):
    async def request(_subject, _data):
        return SimpleNamespace(data=json.dumps({"state": {"last_seq": 7}, **info}).encode())

    return JetStreamApi(SimpleNamespace(request=request, address=SimpleNamespace(api_prefix="$JS.API")))


async def test_its_word_for_what_the_stream_holds_is_not_taken():
    api = api_that_is_told(cluster={"name": "three", "replicas": OTHERS})
    with pytest.raises(NoAnswer, match="has no leader"):
        await api.last_sequence("ledger")
    with pytest.raises(NoAnswer, match="has no leader"):
        await api.subjects("ledger", ">")


@pytest.mark.parametrize("info", [{}, {"cluster": {}}, {"cluster": {"leader": "a", "replicas": OTHERS}}])
async def test_that_of_a_leader_or_of_a_single_server_is(info):
    assert await api_that_is_told(**info).last_sequence("ledger") == 7
