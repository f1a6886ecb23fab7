"""What the commands that are typed most often may import, since that is most of the time that they take."""

import re

import pytest

HEAVY = {"aiohttp", "cryptography", "glom", "jinja2", "jsonschema", "prometheus_client", "regex", "rich"}
IDLE = "main: {set: []}"


def imported_by(cli, *arguments, **environment):
    done = cli(*arguments, PYTHONPROFILEIMPORTTIME="1", **environment)
    assert done.code == 0, done.err
    return set(re.findall(r"^import time:.*\| +(\w+)", done.err, re.MULTILINE))


@pytest.mark.parametrize("verb", ["run", "validate"])
def test_a_verb_that_needs_no_server_imports_no_client_and_nothing_heavy(cli, verb):
    assert imported_by(cli, verb, cli.workflow(IDLE)) & {*HEAVY, "nats", "yaml"} == {"yaml"}


def test_a_verb_that_needs_a_server_imports_its_client_and_nothing_heavy(cli, serve):
    url = serve(cli.workflow(IDLE)).url
    for arguments in (["start", "flow", "--id", "a"], ["status", "a"]):
        assert imported_by(cli, *arguments, CALLBOARD_NATS=url) & {*HEAVY, "nats"} == {"nats"}


def test_a_server_is_still_reached_over_websocket(cli, serve, nats_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ports")
    server = nats_server(f'websocket {{ listen: "127.0.0.1:-1", no_tls: true }}\nports_file_dir: "{folder}"')
    serve(cli.workflow("output: 7\n" + IDLE), on=server)
    url = re.search(r'ws://[^"]+', next(folder.iterdir()).read_text())[0]
    assert cli("run", "flow", "--nats", url, fresh=True).output == 7
