"""Changing the secrets key under a node that runs."""

import stat

import pytest
from support.waiting import wait_until

from callboard.activities.secrets.keys import KeyRing, new_key_text

# Its envelope and its secret are from before the rotation, and it opens both afterwards.
FLOW = """
header: {schema_version: 2.0.0, workflow_name: keep}
output: '{{ [before["stdout"], after["stdout"]] }}'
main:
  tasks:
    - set: [{sealed: '{{ encrypt("four", 0) }}'}]
    - activity: {type: shell.run, input: {command: 'printf ${#A}', secret_env: {A: A}}}
      output: {as: before}
    - wait_for: {event: {event_type: go}}
    - activity: {type: builtin.secret.upload, input: {secret_name: B, encrypted_secret: '{{ sealed }}'}}
    - activity: {type: shell.run, input: {command: 'printf ${#A}${#B}', secret_env: {A: A, B: B}}}
      output: {as: after}
"""
DATA = ("--data", "data")


def start(cli, **settings):
    cli.start(
        "serve", cli.write("keep.yaml", FLOW), *DATA, "--nats-port", 0, CALLBOARD_ALLOW_SHELL="1", **settings
    ).ready()
    assert cli("secret", "upload", "A", "eleven long", *DATA, **settings).code == 0
    assert cli("start", "keep", "--id", "k", *DATA).code == 0
    wait_until(lambda: "wait_for" in cli("history", "k", *DATA).out)


def finish(cli):
    cli("send", "k", "go", *DATA)
    return cli("result", "k", *DATA).output


def test_a_data_folders_key_is_rotated_with_one_command(cli):
    start(cli)
    file = cli.folder / "data" / "secrets.key"
    old = file.read_text()

    assert [cli("secret", "rotate", *DATA).output["secrets"] for _ in range(2)] == [1, 1]

    assert file.read_text().splitlines()[2:] == [old.strip()]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text(file.read_text().splitlines()[0])
    assert finish(cli) == ["11", "114"]
    assert "is not the one" in cli("secret", "rotate", *DATA, CALLBOARD_SECRETS_KEY=old).refusal


def test_a_named_key_is_rotated_to_the_one_that_is_put_ahead_of_it(cli):
    file, old, new = cli.folder / "key", "a passphrase with spaces, which is long enough", new_key_text()
    file.write_text(old)
    settings = {"CALLBOARD_SECRETS_KEY_FILE": str(file)}
    start(cli, **settings)
    assert "new-key" in cli("secret", "rotate", *DATA, **settings).refusal

    file.write_text(f"{new}\n{old}\n")
    done = cli("secret", "rotate", *DATA, **settings).output
    file.write_text(new)

    assert done == {"key": KeyRing.parse(new, "").public.name, "secrets": 1}
    assert finish(cli) == ["11", "114"]


@pytest.mark.parametrize("text", ["-----BEGIN A LONG ENOUGH FIRST LINE-----\n" + "b" * 64, "a" * 64 + "\nshort"])
def test_a_key_of_several_lines_is_one_key(text):
    assert len(KeyRing.parse(text, "").keys) == 1
