"""Each quick kind of fault once, on real processes under load. `make faults` adds splits and clock steps."""

import asyncio
import random

import pytest
from system.faults.campaign import PATIENCE_SEC, campaign
from system.faults.fleet import Fleet, Terms
from system.faults.load import Load

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize("is_clustered", [False, True], ids=["one server", "three servers"])
def test_faults_lose_double_and_reorder_nothing_and_every_run_finishes(tmp_path, fork_servers, is_clustered):
    options = {"is_clustered": is_clustered, "fork_servers": fork_servers}
    load, done, _ = asyncio.run(campaign(tmp_path, 1, Terms(lease_sec=2), burst=3, **options))

    assert done.total() >= 6
    assert load.messages > 500
    assert load.jobs


def test_a_rolling_restart_fails_no_call_and_no_activity(tmp_path, fork_servers):
    async def roll():
        # A long lease, so that a slow machine cannot make a handover into a takeover.
        async with (
            Fleet(
                tmp_path, random.Random(1), Terms(lease_sec=15), is_clustered=False, fork_servers=fork_servers
            ) as fleet,
            Load(fleet.url, 3) as load,
        ):

            async def ask_by_plain_nats():
                while not load.is_stopping:
                    headers = {"Callboard-Target": "checker-3"}
                    response = await load.nats.request("callboard.request.default.tell", b"", 60, headers=headers)
                    assert not response.headers, response.headers

            asking = asyncio.gather(*(ask_by_plain_nats() for _ in range(3)))
            async with asyncio.timeout(PATIENCE_SEC):
                await fleet.restart_in_order(load)
                await load.check()
                await asking
            fleet.check()
            return load

    load = asyncio.run(roll())

    assert load.jobs
    assert load.cut_off == 0
