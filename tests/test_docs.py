"""Runs every whole workflow in the documentation.

A YAML block with `header:` or `name:` and `tasks:` is a whole workflow, and so is a JSON block of the steps language.
Comments in it say what to check; with none, it must validate.

    # input: JSON     # event: JSON (any number, as for --events)     # gives: JSON     # fails: ErrorType
"""

import json
import re
from pathlib import Path

import pytest

from callboard.spec import limits
from callboard.spec.wfspec import json_schema

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "".join(text for path, text in PAGES.items() if path.name.startswith(("language", "triggers")))


def workflows():
    for path, text in PAGES.items():
        for block in re.finditer(r"^```(?:ya?ml|json)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if re.search(
                r'^header:|^name:.*^tasks:|^  "(definition|action_name)":', block[1], re.MULTILINE | re.DOTALL
            ):
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(block[1], id=f"{path.name}:{line}")


@pytest.mark.parametrize("document", list(workflows()))
def test_a_workflow_in_the_docs_does_what_its_comments_say(cli, document):
    notes = re.findall(r"^# (input|event|gives|fails): (.+)", document, re.MULTILINE)
    stated, flow = dict(notes), cli.write("flow.yaml", document)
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


def test_links_to_sections_lead_to_headings():
    for path, text in PAGES.items():
        for file, section in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", text):
            headings = re.findall(r"^#+ (.+)", (path.parent / (file or path.name)).read_text("utf-8"), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path
