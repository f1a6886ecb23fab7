import json

import pytest

from callboard import InvalidDocument, Refused, workflow

BACKUP = """
header:
  schema_version: 2.0.0
  workflow_name: backup
  metadata:
    schedules:
      nightly:
        cron: ['0 3 * * *']
        timezone: Asia/Tokyo
        overlap: buffer_one
        input: {keep: 7, target: disk}
        description: After the day's work.
main: {set: []}
"""


@workflow(schedules={"often": {"every_sec": 60, "input": {"word": "hi"}}})
async def shout(ctx, given: dict):
    return given["word"].upper()


async def test_publishing_a_template_creates_nothing_until_it_is_asked_for_by_key(desk):
    await desk.publish(BACKUP)
    assert await desk.schedules.list() == []

    saved = await desk.schedules.create(None, "backup", declared="nightly")
    found = await desk.schedules.describe(saved.schedule_id)

    assert (saved.schedule_id, found.timing) == ("default/backup.nightly", "0 3 * * * (Asia/Tokyo)")
    assert found.declared == {"wfspec": "backup", "key": "nightly", "version": "1"}
    assert found.input_data == {"keep": 7, "target": "disk"}


async def test_given_fields_timing_and_input_are_laid_over_the_template(desk):
    await desk.publish(BACKUP)
    await desk.schedules.create("ops/", "backup", {"every_sec": 90, "overlap": None}, {"keep": 1}, declared="nightly")

    found = await desk.schedules.describe("ops/backup.nightly")
    assert (found.spec["cron"], found.spec["every_sec"], found.spec["overlap"]) == (None, 90, "buffer_one")
    assert found.input_data == {"keep": 1, "target": "disk"}


async def test_the_schedule_is_a_copy_that_only_an_update_changes(desk):
    await desk.publish(BACKUP)
    await desk.schedules.create(None, "backup", declared="nightly")
    await desk.publish(BACKUP.replace("0 3", "0 4"))
    assert (await desk.schedules.describe("backup.nightly")).spec["cron"] == ["0 3 * * *"]

    await desk.schedules.update(None, "backup", declared="nightly")
    assert (await desk.schedules.describe("backup.nightly")).spec["cron"] == ["0 4 * * *"]
    with pytest.raises(Refused, match="declares no schedule 'weekly'; it has nightly"):
        await desk.schedules.create(None, "backup", declared="weekly")


async def test_a_package_lists_the_templates_of_all_its_workflows(desk):
    package = desk.folder / "care"
    package.mkdir()
    manifest = {"wfspec_package_name": "care", "wfspec_package_version": "1.2.0", "sources": ["*.yaml"]}
    (package / "moco.json").write_text(json.dumps(manifest))
    for name in ("care", "backup"):
        (package / f"{name}.yaml").write_text(BACKUP.replace("backup", name))
    await desk.deploy(package)

    whole, part = await desk.schedules.declared("care"), await desk.schedules.declared("care/backup", "1.*")

    assert (whole.version, sorted(found.wfspec_name for found in whole.schedules)) == ("1.2.0", ["care", "care/backup"])
    assert [(found.workflow_name, found.description) for found in part.schedules] == [
        ("backup", "After the day's work.")
    ]


async def test_a_python_workflow_can_declare_schedules(desk):
    await desk.deploy(shout)
    await desk.schedules.create(None, shout, declared="often")
    await desk.advance(60)

    [run] = (await desk.schedules.describe("shout.often")).recent_runs
    assert await desk.run(run.workflow_id).output == "HI"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0 3 * * *", "0 25 * * *", r"flow.yaml:8:\d+: the cron expression '0 25 \* \* \*' has a bad hour"),
        ("Asia/Tokyo", "Asia/Tokio", r"flow.yaml:9:\d+: 'Asia/Tokio' is not a time zone; did you mean 'Asia/Tokyo'"),
        ("overlap: buffer_one", "every_sec: 5", "can have only one of them"),
        ("overlap: buffer_one", "note: hello", "unknown field 'note'"),
        ("overlap: buffer_one", "jitter_sec: 1.0e+20", "'jitter_sec' must be at most"),
        ("cron: ['0 3 * * *']", "paused: true", "needs one of 'cron' or 'every_sec'"),
        ("nightly", "Nightly", "must be a name of a-z"),
    ],
)
async def test_validation_checks_the_block(desk, old, new, words):
    with pytest.raises(InvalidDocument, match=words):
        await desk.publish(BACKUP.replace(old, new))
