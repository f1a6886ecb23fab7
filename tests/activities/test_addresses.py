"""The guard is tested on its decisions alone: nothing here opens a socket or asks a real resolver."""

import pytest

from callboard.activities.http import Request
from callboard.activities.http_client import GuardedResolver
from callboard.activities.http_hops import checked_url, first_hop, next_hop
from callboard.spec.errors import PermanentError

LINK_LOCAL = [
    *("169.254.7.9", "169.254.7.9.", "2851997449", "0xa9fe0709", "0251.0376.7.9", "169.254.1801"),
    *("\uff11\uff16\uff19.254.7.9", "[fe80::9]", "[fe80::9%25eth0]", "[::ffff:169.254.7.9]", "[::ffff:a9fe:709]"),
]


class Answers:
    def __init__(self, *addresses):
        self.addresses = addresses

    async def resolve(self, host, port, family):
        return [{"host": address} for address in self.addresses]


@pytest.mark.parametrize("host", LINK_LOCAL)
def test_a_link_local_address_is_refused_in_any_spelling(host):
    with pytest.raises(PermanentError, match="CALLBOARD_ALLOW_LINK_LOCAL=1") as caught:
        first_hop(Request(method="GET", url=f"http://{host}/"))
    assert caught.value.error_type == "PermissionError"


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "10.1.2.3", "169.253.7.9", "169.254.7.9.example"])
def test_other_hosts_pass(host):
    assert str(checked_url(f"http://{host}/", "url")) == f"http://{host}/"


@pytest.mark.parametrize("location", ["http://169.254.7.9/", "//[fe80::9]/"])
def test_a_redirect_to_a_link_local_address_is_refused(location):
    with pytest.raises(PermanentError, match="link-local"):
        next_hop(first_hop(Request(method="GET", url="http://shop.example/")), 302, location)


def test_a_name_that_resolves_only_to_link_local_addresses_is_refused(runner):
    with pytest.raises(PermanentError, match=r"shop.example \(169.254.7.9\) is a link-local"):
        runner.run(GuardedResolver(Answers("169.254.7.9", "fe80::9%2")).resolve("shop.example"))


def test_a_name_with_an_ordinary_address_too_keeps_only_that_one(runner):
    resolver = GuardedResolver(Answers("fe80::9", "10.1.2.3"))

    assert runner.run(resolver.resolve("printer.example")) == [{"host": "10.1.2.3"}]


@pytest.mark.parametrize(("setting", "allowed"), [("1", 2), ("0", 1), ("", 1)])
def test_the_operator_can_allow_link_local_addresses(runner, monkeypatch, setting, allowed):
    monkeypatch.setenv("CALLBOARD_ALLOW_LINK_LOCAL", setting)

    assert len(runner.run(GuardedResolver(Answers("169.254.7.9", "10.1.2.3")).resolve("shop.example"))) == allowed


@pytest.mark.parametrize(
    ("location", "kept"),
    [
        ("/next", True),
        ("https://SHOP.example:443/next", True),
        ("http://shop.example/next", False),
        ("https://shop.example:8443/next", False),
        ("https://cdn.shop.example/next", False),
    ],
)
def test_an_origin_is_a_scheme_a_host_and_a_port(location, kept):
    hop = first_hop(Request(method="GET", url="https://me:pw@shop.example/", headers={"X-Key": "k"}))

    assert set(next_hop(hop, 302, location).headers) == ({"Authorization", "X-Key"} if kept else set())
