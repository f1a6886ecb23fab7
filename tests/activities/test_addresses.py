"""The guard is tested on its decisions alone: nothing here connects anywhere or asks a real resolver."""

import json
import select
import socket

import pytest

from callboard.activities.common import addresses
from callboard.activities.http.client import GuardedResolver
from callboard.activities.http.hops import checked_url, first_hop, next_hop
from callboard.activities.http.inputs import Request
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


@pytest.mark.parametrize(
    ("listed", "host", "port", "fits"),
    [
        ("shop.example", "SHOP.example.", 443, True),
        ("shop.example", "cdn.shop.example", 443, False),
        ("a.example, *.shop.example", "cdn.shop.example", 443, True),
        ("*.shop.example", "myshop.example", 443, False),
        (".shop.example", "cdn.shop.example", 443, True),
        ("shop.example:8443", "shop.example", 8443, True),
        ("shop.example:8443", "shop.example", 443, False),
        ("10.0.0.0/8", "10.9.8.7", 80, True),
        ("10.0.0.0/8", "11.9.8.7", 80, False),
        ("10.*", "10.9.8.7", 80, True),
        ("10.*", "10.other.example", 80, False),
        ("::1 [fd00::/8]:25", "fd00::7", 25, True),
        ("::1", "0:0::1", 25, True),
        ("*", "any.example", 1, True),
    ],
)
def test_a_host_pattern_is_a_name_a_wildcard_or_a_network_with_an_optional_port(monkeypatch, listed, host, port, fits):
    monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", listed)

    assert addresses.is_listed("CALLBOARD_ALLOWED_HOSTS", host, port) is fits


def test_the_list_of_allowed_hosts_holds_for_redirects_and_does_not_let_in_link_local_ones(monkeypatch):
    monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", "shop.example, 169.254.0.0/16")
    hop = first_hop(Request(method="GET", url="http://shop.example/"))

    with pytest.raises(PermanentError, match=r"other.example \(port 80\) is not among the hosts"):
        next_hop(hop, 302, "http://other.example/")
    with pytest.raises(PermanentError, match="link-local"):
        addresses.check("169.254.7.9", 80)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("http.request", {"method": "GET", "url": "http://HERE/"}),
        ("websocket.subscribe", {"url": "ws://HERE/"}),
        ("mcp.list_tools", {"endpoint": "http://HERE/"}),
        ("mcp.call_tool", {"endpoint": "http://HERE/", "tool_name": "saw"}),
        ("sql.query", {"connection_string_secret_key": "DB", "query": "select 1"}),
        ("sql.execute", {"connection_string_secret_key": "DB_BY_QUERY", "statement": "select 1"}),
        ("email.send", {"from_address": "a@x.test", "to_addresses": ["b@x.test"], "subject": "s"}),
        (
            "openai.chat.completions",
            {"base_url": "http://HERE/", "apikey_secret_key": "DB", "model_name": "m", "messages": []},
        ),
    ],
)
def test_every_family_obeys_the_guards_decision(caller, secret, monkeypatch, name, fields):
    """The host is a socket of the test's own, which must see no connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        secret("DB", f"postgresql://app@127.0.0.1:{port}/app")
        secret("DB_BY_QUERY", f"postgresql://app@/app?host=127.0.0.1:{port}")
        monkeypatch.setenv("CALLBOARD_SMTP_HOST", "127.0.0.1")
        monkeypatch.setenv("CALLBOARD_SMTP_PORT", str(port))
        monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", "shop.example")

        error = caller(name).failure(**json.loads(json.dumps(fields).replace("HERE", f"127.0.0.1:{port}")))

        assert error.kind == ("PermissionError", "permanent")
        assert select.select([listener], [], [], 0)[0] == []
