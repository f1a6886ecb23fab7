"""Profiles, their settings and the working namespace."""

import json
from functools import partial

import pytest


@pytest.fixture
def call(cli):
    return partial(cli, CALLBOARD_CONFIG=str(cli.folder / "own" / "config.json"))


def test_a_profile_chooses_the_store_unless_the_command_names_another(cli, call):
    assert call("state", "set", "k", "0", "--data", "a").code == 0
    assert call("profile", "create", "shop", "--data", "a").code == 0
    (elsewhere := cli.folder / "elsewhere").mkdir()
    assert call("state", "set", "k", "1", "--profile", "shop", folder=elsewhere, CALLBOARD_DATA="b").code == 0
    assert call("profile", "use", "shop").code == 0

    assert call("state", "get", "k").output == 1
    assert "there is no 'k'" in call("state", "get", "k", "--data", "b").refusal
    assert "there is no profile 'shp'; there are default, shop" in call("--profile", "shp", "list").refusal


def test_each_profile_has_its_own_working_namespace(call):
    assert call("namespace").output == "default"
    assert call("profile", "create", "shop").code == 0
    assert call("--profile", "shop", "namespace", "sales").output == "sales"

    assert call("namespace").output == "default"
    assert call("config", "get", "namespace", CALLBOARD_PROFILE="shop").output == "sales"
    assert "may hold only letters" in call("namespace", "a b").refusal


def test_a_token_is_kept_from_other_users_and_is_not_shown(cli, call):
    assert call("config", "set", "nats", "nats://s3cret@127.0.0.1:1").code == 0

    assert (cli.folder / "own" / "config.json").stat().st_mode & 0o077 == 0
    assert "s3cret" not in json.dumps([call("config", "show").output, call("profile", "list").output])
    assert call("config", "unset", "nats").code == 0
    assert call("config", "show").output["settings"] == {}


def test_a_damaged_file_is_refused_by_its_name(cli):
    cli.write("config.json", '{"profiles": {"default": {"nets": "x"}}}')

    assert "config.json: the settings cannot be read" in cli("list", CALLBOARD_CONFIG="config.json").refusal
