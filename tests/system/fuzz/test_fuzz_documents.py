"""A spoiled document is refused with places and reasons, or else can be checked, drawn, run, saved and reloaded."""

import json
import re
from functools import cache
from pathlib import Path

import yaml
from support.scenarios import header, scenarios
from system.fuzz.mutation import fuzz, shown, spoil_text, spoil_tree
from system.fuzz.player import activities, catalog_with, play

from callboard.actors.runtime.catalog.publications import compiled
from callboard.spec.diagram.mermaid import mermaid
from callboard.spec.errors import InvalidDocument, Refused
from callboard.spec.program.activity_checks import check_activities
from callboard.spec.values.json_form import json_form

ROOT = Path(__file__).parents[3]

YAML_MARKS = (
    *(
        "&a ",
        "*a",
        "<<: *a\n",
        "<<: ",
        "? ",
        "- ",
        ": ",
        "\t",
        "\r",
        "\r\n",
        "---\n",
        "...\n",
        "%YAML 1.2\n",
        "|\n",
        ">-",
    ),
    *(
        "!!set ",
        "!!binary ",
        "!!int ",
        "!!float ",
        "!!timestamp ",
        "!!python/name:os ",
        "! ",
        "[",
        "{",
        "'",
        '"',
        "\x85",
    ),
    *('"\\ud800"', '"\\U00110000"', "0x", "0o9", "1:60", "2040-13-45", "=", "~", ".inf", "1_", "\x1b"),
)


def _is_valid(text):
    try:
        return bool(compiled((text,), "fuzzed"))
    except Refused:
        return False


def _dumped(tree):
    return yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


@cache
def corpus():
    """Every valid document among the examples, the samples, the docs and the scenarios, as text and as a tree."""
    texts = [
        path.read_text("utf-8") for path in sorted(ROOT.glob("examples/**/*")) if path.suffix in (".yaml", ".json")
    ]
    texts += [path.read_text("utf-8") for path in sorted(ROOT.glob("tests/system/fuzz/samples/*"))] * 30
    for page in sorted(ROOT.glob("docs/**/*.md")):
        texts += re.findall(r"^```(?:yaml|json)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    for _, scenario in scenarios():
        document = {key: scenario[key] for key in ("input", "functions", "main", "output") if key in scenario}
        context = {"log": [], "began": "{{ now() }}"} | scenario.get("context", {})
        texts.append(_dumped({"header": header("scene"), "context": context} | document))
    return [(text, yaml.load(text, yaml.CSafeLoader)) for text in texts if _is_valid(text)]


def check(random, text):
    try:
        document = compiled((shown(text),), "fuzzed")
    except InvalidDocument as invalid:
        problems, printed = invalid.problems, str(invalid)
        assert problems
        assert all(problem.message and problem.position.line > 0 for problem in problems)
        assert printed.encode()
        return
    assert mermaid(document.entry).encode()
    if not check_activities(document, activities())[0] and not document.entry.triggers:
        list(play(random, catalog_with(text, document.entry.name)))


@fuzz(400)
def test_a_document_with_a_spoiled_structure_is_refused_or_runs(random):
    (text, tree), (_, donor) = random.choices(corpus(), k=2)
    spoiled = spoil_tree(random, tree, donor)
    check(random, json.dumps(json_form(spoiled)) if text.startswith("{") else _dumped(spoiled))


@fuzz(700)
def test_a_document_with_spoiled_text_is_refused_or_runs(random):
    text, _ = random.choice(corpus())
    for _ in range(random.randint(1, 2)):
        text = spoil_text(random, text, YAML_MARKS)
    check(random, text)
