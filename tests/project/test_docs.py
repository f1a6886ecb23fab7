"""Runs the examples in the documentation, and checks its links, commands and names against the product.

A YAML block with `header:` or `name:` and `tasks:` is a whole workflow, and so is a JSON block of the steps language.
Comments in it say what to check; with none, it must validate. A Python block is run if it says what it gives.

    # input: JSON     # event: JSON (any number, as for --events)     # gives: JSON     # fails: ErrorType
"""

import ast
import asyncio
import json
import pkgutil
import re
from pathlib import Path

import click
import pytest

import callboard
from callboard.bus.nats.local_server import running_url
from callboard.cli import callboard as verbs
from callboard.spec import limits
from callboard.spec.wfspec import json_schema
from callboard.testing import AsyncStage

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [README, ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
MANUAL = "".join(
    text for path, text in PAGES.items() if path.name.startswith(("wfspec", "triggers", "brokers", "schedules"))
)


def workflows():
    for path, text in PAGES.items():
        for block in re.finditer(r"^```(ya?ml|json|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            is_python = block[1] == "python"
            mark = r"^# (gives|fails): " if is_python else r'^header:|^name:.*^tasks:|^  "(definition|action_name)":'
            if re.search(mark, block[2], re.MULTILINE | re.DOTALL):
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param("flow.py" if is_python else "flow.yaml", block[2], id=f"{path.name}:{line}")


@pytest.mark.parametrize(("file", "document"), list(workflows()))
def test_a_workflow_in_the_docs_does_what_its_comments_say(cli, file, document):
    notes = re.findall(r"^# (input|event|gives|fails): (.+)", document, re.MULTILINE)
    stated, flow = dict(notes), cli.write(file, document)
    if not notes:
        done = cli("validate", flow)
        assert done.code == 0, done.err
        return
    events = cli.write("events.jsonl", "\n".join(value for kind, value in notes if kind == "event"))
    done = cli("run", flow, "--skip-time", "--input", stated.get("input", "{}"), "--events", events)
    if "fails" in stated:
        assert done.failure["error_type"] == stated["fails"]
    else:
        assert done.output == json.loads(stated["gives"])


def test_the_manual_names_every_field_of_the_language():
    schema = json_schema()
    fields = {name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", ())}
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", MANUAL) + re.findall(r"\w+:", MANUAL))))
    assert "with_facts" in fields
    assert fields - named == set()


def test_every_limit_is_documented():
    settings = [limit.setting for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert settings
    assert [setting for setting in settings if not any(setting in text for text in PAGES.values())] == []


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[ROOT / "docs" / page], re.MULTILINE | re.DOTALL)


def execute(source, **names):
    """Runs a block that may await at its top level, and gives the names that it defines."""
    if awaited := eval(compile(source, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        asyncio.run(awaited)
    return names


def test_the_activities_in_the_docs_can_be_called(cli):
    source, in_a_process = blocks("guides/activities.md", "python")
    packed = json.dumps({"packed": "eJxLTEwEAAJJASQ="})
    assert (
        cli("activity", "run", "unpacked_size", "--with", cli.write("zip.py", in_a_process), "-i", packed).output == 3
    )
    parcel = json.dumps({"parcel": {"grams": 30}, "zone": "abroad"})
    assert cli("activity", "run", "postage", "--with", cli.write("post.py", source), "-i", parcel).output == 150


def test_the_limited_activity_in_the_docs_can_be_called(cli):
    file = cli.write("billing.py", *blocks("guides/flow-control.md", "python"))
    flow = cli.workflow(
        "output: '{{ c }}'\nmain: {activity: {type: charge, input: {account: a, cents: 5}}, output: {as: c}}"
    )

    assert cli("run", flow, "--with", file).output == 5


def test_the_page_on_values_shows_what_its_workflow_does(cli):
    flow = cli.write("total.py", *blocks("reference/values.md", "python"))
    [refusal] = blocks("reference/values.md", "text")
    assert cli("run", flow, "-i", '{"lines": [{"count": 3, "price": 0.1}]}').output == "0.3"
    assert refusal.strip() in cli("run", flow, "-i", '{"lines": [{"count": -4, "price": 1}]}').err


def test_the_question_in_the_docs_is_answered(cli, stage):
    stage.deploy(cli.folder / cli.write("write_off.py", *blocks("guides/inbox.md", "python")))
    run = stage.start("write_off")
    run.answer({"crates": 3})
    assert run.output == 3


def test_the_suite_in_the_docs_passes(cli):
    (suite,) = blocks("guides/testing.md", "yaml")
    examples = ROOT / "examples"
    files = "--with", examples / "order.yaml", "--with", examples / "shop.py"
    assert cli("test", cli.write("docs.test.yaml", suite), *files).output["passed"] == 1


def test_the_stage_examples_in_the_docs_pass(stage, monkeypatch):
    monkeypatch.chdir(ROOT)
    restart, _, asynchronous = blocks("guides/testing.md", "python")
    execute(restart)["test_a_restart_does_not_put_off_a_reminder"](stage)
    execute(asynchronous, AsyncStage=AsyncStage)


def test_the_test_in_the_page_on_python_passes(monkeypatch):
    monkeypatch.chdir(ROOT)
    asyncio.run(execute(blocks("reference/python.md", "python")[0])["test_an_unanswered_request_lapses"]())


async def test_the_typed_calls_in_the_docs_give_their_types(cli):
    (source,) = (block for block in blocks("reference/python.md", "python") if "class Quote" in block)
    names = execute(source, __name__=__name__)
    async with callboard.memory(cli.folder / cli.write("pricing.py", source)) as board:
        assert await names["ask"](board) == 60


def test_the_blocking_client_in_the_docs_sees_a_run_through(cli):
    (source,) = (block for block in blocks("reference/python.md", "python") if "connect_sync" in block)
    cli.start("serve", ROOT / "examples" / "approval.yaml", "--data", "data", "--nats-port", 0).ready()
    kinds = execute(source)["review"](running_url(cli.folder / "data"))
    assert (kinds[0], kinds[-1]) == ("started", "ended")


def test_the_paging_example_in_the_docs_finds_a_run(capsys):
    async def look_at_one_run():
        async with callboard.memory(ROOT / "examples" / "approval.yaml", skip_time=True) as board:
            await board.execute("approval", id="order-17")
            await look(board)

    look = execute(blocks("reference/python.md", "python")[-1])["look"]
    asyncio.run(look_at_one_run())
    assert capsys.readouterr().out == "1 ['order-17']\n"


async def test_the_bulk_example_in_the_docs_cancels_the_runs_of_one_site(cli):
    close_site = execute(*blocks("guides/bulk.md", "python"))["close_site"]
    async with callboard.memory(
        cli.folder / cli.workflow("main: {wait_for: {event: {event_type: x}}}", "pump")
    ) as board:
        runs = [await board.start("pump", labels={"site": site}) for site in ("north", "south")]
        await close_site(board)
        assert [(await run.status()).state for run in runs] == ["cancelled", "running"]


def test_every_name_that_the_docs_import_or_spell_out_is_there():
    text = "\n".join(PAGES.values())
    imports = re.findall(r"\bfrom (callboard[\w.]*) import (\w+(?:, \w+)*)", text)
    dotted = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    dotted |= set(re.findall(r"(?<![\w./-])(callboard(?:\.[a-z_]+)*\.(?:[A-Z][a-z]\w+|[a-z_]+(?=\()))", text))

    assert {"callboard.RunFilter", "callboard.connect"} <= dotted
    for name in dotted:
        assert pkgutil.resolve_name(name)


def commands():
    """Each `callboard ...` in a code span or on a line of a block, without what it quotes."""
    for path, text in PAGES.items():
        for command in re.findall(r"(?:`|^|^\$ |\$\()callboard ([a-z][^`)#&\n]*)", text, re.MULTILINE):
            yield path.name, re.sub(r"'[^']*'", "", command).split()


def test_every_command_in_the_docs_has_the_verb_and_the_options_that_it_is_given():
    assert len(list(commands())) > 100
    for page, words in commands():
        command = verbs
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            verb = words.pop(0)
            command = command.get_command(click.Context(command), verb)
            assert command, (page, verb)
        options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= options, (page, command.name)


def test_the_page_of_the_command_line_names_every_verb():
    named = re.findall(r"`([a-z-]+)[ `]", PAGES[ROOT / "docs" / "reference/cli.md"])
    assert set(verbs.list_commands(click.Context(verbs))) - set(named) == set()


def links(text):
    """The file and the section of each link that stays in the project."""
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_to_files_and_their_headings(page):
    for file, section in links(PAGES[page]):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if section:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


def test_the_table_in_the_readme_lists_every_page():
    table = "\n".join(re.findall(r"^\|.*", PAGES[README].partition("## Documentation")[2], re.MULTILINE))
    assert set(PAGES) - {README} - {ROOT / file for file, _ in links(table)} == set()
