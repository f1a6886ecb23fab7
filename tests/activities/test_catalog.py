import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import callboard
from callboard.activities.builtin.manifests import manifests_of
from callboard.activities.catalog import builtin_activities
from callboard.activities.common.declaring import needing_extra


def test_the_catalog_is_listed_without_importing_a_heavy_library():
    script = (
        "import sys; from callboard.activities.catalog import builtin_activities; builtin_activities();"
        "heavy = {'aiohttp', 'yarl', 'difflib', 'sqlalchemy', 'openai', 'mcp', 'email', 'importlib.metadata'};"
        "print(sorted(heavy & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(("name", "fields"), [("builtin.delay", {"duration"}), ("builtin.now", set())])
def test_the_clock_types_have_one_attempt_and_no_timeout(name, fields):
    declared = builtin_activities()[name]
    policy = declared.terms({}).policy

    assert (declared.fields, declared.required) == (fields, set())
    assert (policy.max_attempts, policy.timeout_sec) == (1, None)


def test_required_fields_are_those_without_a_default():
    assert builtin_activities()["http.request"].required == {"method", "url"}


@pytest.mark.parametrize(
    ("given", "repeatable"),
    [
        ({"method": "GET"}, True),
        ({"method": "put"}, True),
        ({"method": "post"}, False),
        ({"method": "LOCK"}, False),
        ({"method": "PATCH", "headers": {"X-Trace": "1"}}, False),
        ({"method": "POST", "headers": {"idempotency-KEY": "k"}}, True),
        ({"method": "POST", "headers": {"Idempotency-Key": None}}, False),
        ({"method": "POST", "headers": {"Idempotency-Key": ""}}, False),
        ({"method": "POST", "headers": ["Idempotency-Key"]}, False),
        ({"method": "POST", "headers": {1: 2}}, False),
        ({"method": ["POST"]}, True),
        ({}, True),
    ],
)
def test_post_and_patch_are_made_at_most_once_unless_they_carry_an_idempotency_key(given, repeatable):
    terms = builtin_activities()["http.request"].terms(given)

    assert terms.unsafe_to_repeat is not repeatable
    assert (terms.policy.max_attempts, terms.policy.timeout_sec) == (3 if repeatable else 1, 60)


def test_the_catalog_page_is_current():
    root = Path(__file__).parents[2]
    written = subprocess.check_output([sys.executable, root / "scripts/write-catalog"], text=True)

    assert (root / "docs/reference/catalog.md").read_text() == written, (
        "run: python scripts/write-catalog > docs/reference/catalog.md"
    )


async def test_a_listing_has_a_hash_and_leaves_out_the_schemas_that_are_too_large():
    async with callboard.memory() as board:

        async def listing(**given):
            return await (await board.activities.start("builtin.activity.list_manifests", given)).result()

        whole = await listing(include=["builtin.delay", "http."])
        short = await listing(include=["builtin.delay", "http."], max_schema_chars=500)
        assert short["hash"] == whole["hash"] != (await listing(include=["http."]))["hash"]
    assert [each["schema_too_large"] for each in whole["activities"]] == [False, False]
    found = [(each["type"], each["schema_too_large"], bool(each["input_schema"])) for each in short["activities"]]
    assert found == [("builtin.delay", False, True), ("http.request", True, False)]


def test_every_manifest_has_a_valid_schema_of_its_fields():
    activities = builtin_activities()

    for manifest in manifests_of(activities):
        schema, declared = manifest["input_schema"], activities[manifest["activity_type"]]
        jsonschema.Draft202012Validator.check_schema(schema)
        assert (set(schema["properties"]), set(schema["required"])) == (declared.fields or set(), declared.required)


@pytest.mark.parametrize(
    ("library", "extra", "name", "given"),
    [
        ("sqlalchemy", "sql", "sql.query", {"connection_string_secret_key": "S", "query": "select 1"}),
        ("openai", "openai", "openai.chat.completions", {"apikey_secret_key": "S", "messages": []}),
        ("aiosmtplib", "email", "email.send", {"from_address": "a", "to_addresses": [], "subject": ""}),
        ("mcp", "mcp", "mcp.list_tools", {"endpoint": "http://127.0.0.1"}),
    ],
)
def test_a_missing_extra_gives_the_install_command(cli, library, extra, name, given):
    cli.write(f"{library}.py", f"raise ModuleNotFoundError(name={library!r})")
    environment = {"PYTHONPATH": str(cli.folder), "CALLBOARD_SECRET_S": "sqlite://"}

    failure = cli("activity", "run", name, "--in-memory", "-i", json.dumps(given), **environment).failure

    assert f"pip install '.[{extra}]'" in failure["error_message"]
    assert f"the library {library!r} is missing" in failure["error_message"]


@pytest.mark.parametrize("module", ["callboard.activities.gone", "callboard.activities.gone.client"])
async def test_a_misnamed_module_of_our_own_is_not_blamed_on_an_extra(module):
    with pytest.raises(ModuleNotFoundError, match="gone"):
        await needing_extra("sql", module)
