import json
from pathlib import Path

import jsonschema
import pytest
import yaml

GOOD = "main: {task_name: greet, set: [{a: 1}]}"


def test_validate_names_each_good_file_and_prints_no_result(cli):
    done = cli("validate", cli.workflow(GOOD, "one"), cli.workflow(GOOD, "two"))
    assert (done.code, done.out, done.err) == (0, "", "one.yaml: ok\ntwo.yaml: ok\n")


def test_validate_reports_the_problems_of_all_files_with_place_and_fix(cli):
    misspelt = cli.workflow("main:\n  wait_for: {event: {}, timout_sec: 1}", "one")
    broken = cli.workflow("main:\n  set:\n    - a: '{{ 1 + }}'", "two")
    first, second = cli("validate", misspelt, broken).refusal.splitlines()
    assert first.startswith("one.yaml:3:25: ")
    assert "did you mean 'timeout_sec'?" in first
    assert second.startswith("two.yaml:4:")


def test_a_warning_does_not_fail_validation(cli):
    done = cli("validate", cli.workflow("main: {request: {target_workflow_id: other}}"))
    assert done.code == 0
    assert "warning" in done.err
    assert "timeout_sec" in done.err


def test_validate_knows_an_activity_only_with_its_file(cli):
    flow = cli.workflow("main: {activity: {type: weigh}}")
    code = cli.write("scales.py", "from callboard import activity\n@activity\ndef weigh(): ...")
    assert "weigh" in cli("validate", flow).refusal
    assert cli("validate", flow, "--with", code).code == 0


def test_validating_a_folder_with_no_workflows_is_refused(cli):
    (cli.folder / "empty").mkdir()
    assert "no workflow" in cli("validate", "empty").refusal


@pytest.mark.parametrize("verb", ["run", "validate", "graph"])
def test_a_missing_or_invalid_file_is_refused_by_name(cli, verb):
    assert "absent.yaml: No such file" in cli(verb, "absent.yaml").refusal
    assert "flow.yaml:2:" in cli(verb, cli.workflow("main: {sett: []}")).refusal


def test_graph_prints_mermaid_without_needing_the_activities(cli):
    done = cli("graph", cli.workflow("main: {task_name: weigh-in, activity: {type: weigh}}"))
    assert done.code == 0
    assert "flowchart" in done.out
    assert "weigh-in" in done.out


def test_the_printed_schema_tells_a_good_document_from_a_bad_one(cli):
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").out))
    document = yaml.safe_load((cli.folder / cli.workflow(GOOD)).read_text())
    assert validator.is_valid(document)
    assert not validator.is_valid(document | {"main": {"sett": []}})


@pytest.mark.parametrize(
    ("language", "files", "right", "wrong"),
    [
        ("steps", "returns/*s.json", '"filter"', '"fitler"'),
        ("routes", "signing/*.yaml", '"switch"', '"swich"'),
        ("routes", "signing/*.yaml", '"external"', '"extern"'),
    ],
)
def test_the_printed_schemas_cover_the_other_languages(cli, language, files, right, wrong):
    examples = (Path(__file__).parents[3] / "examples").glob(files)
    texts = [json.dumps(yaml.safe_load(path.read_text())) for path in examples]
    for schema in (cli("schema").output, cli("schema", language).output):
        jsonschema.Draft202012Validator.check_schema(schema)
        is_valid = jsonschema.Draft202012Validator(schema).is_valid
        assert all(is_valid(json.loads(text)) for text in texts)
        assert not all(is_valid(json.loads(text.replace(right, wrong))) for text in texts)


def test_a_file_with_several_workflows_is_reported_once(cli):
    cli.write(
        "two.py", "from callboard import workflow\n@workflow\nasync def a(ctx): ...\n@workflow\nasync def b(ctx): ..."
    )
    assert cli("validate", "two.py").err.count("two.py: ok\n") == 1
