"""Whatever is put anywhere in a document, it is compiled or refused with a message, and never crashes the reader."""

import json
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from random import Random

import pytest
import yaml
from support.dialect_documents import fetch, http_action, process, react, required, step, stop, task, workflow

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.sources.files import Sources
from callboard.spec.diagram.mermaid import mermaid
from callboard.spec.errors import InvalidDocument

EXAMPLES = Path(__file__).parents[5] / "examples"
ODDITIES = [
    None,
    True,
    -1,
    0.5,
    10**30,
    "",
    "x",
    "@x",
    "$: (",
    "$: [input]",
    "a/b",
    "\ud800",
    [],
    [[]],
    [None],
    {},
    {"": {}},
]
RULE = {
    "code": ["pre.%"],
    "retry": {"attempts": 1, "delay": "1s", "factor": 2, "max_delay": 9000},
    **stop("panic", "p"),
}
SCHEMA = {"oneOf": [{"$ref": "#/$defs/N"}, {"enum": ["a"], "maxLength": 1, "default": "a"}]}
DOCUMENTS = [
    *(yaml.safe_load(path.read_text()) for path in sorted(EXAMPLES.glob("signing/*.yaml"))),
    *(json.loads((EXAMPLES / "returns" / name).read_text()) for name in ("returns.json", "goodwill.json")),
    http_action("call", "u", headers={"A": "b"}, outputKey="k", passthrough=True),
    {"action_name": "rows", "kind": "custom-table", "table": "t", "operation": "read"},
    workflow(
        react("call", {"type": "workflow", "id": "w"}, on_stuck={"iterations": 2})
        | {"onFalse": step("rows", table="t")},
        step("matcher", left=[], right=[], matchOn=[], rules=[{"not": {"matches": [{"length": "@a"}, "x"]}}]),
        step("PbotForm", expected_keys=["a"], ttl_seconds=1),
        schedule={"every": "1d", "at": "01:00", "timezone": "UTC"},
    ),
    process(
        task(
            "a",
            fetch("u", headers={"A": "b"}, accepted_status=["200"], result_schema=SCHEMA),
            "next",
            only_once=True,
            on_error=[RULE],
        ),
        task("b", {"type": "delay", "until": "mon 01:00", "tz": "UTC"}, "next"),
        task(
            "c", {"type": "activity", "name": "builtin.delay", "input": {"duration": 1}}, "next", timeout={"for": "1s"}
        ),
        task(
            "d", {"type": "child_map", "children": {"k": {"name": "signature", "version": 1, "input": {"party": "p"}}}}
        ),
        name="other",
        config_schema=required(key={"type": "string", "secret": True}),
        **{"$defs": {"N": {"type": "integer", "minimum": 0}}},
    ),
]


def places(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(item, (*path, key))


def read(documents):
    sources = Sources()
    for number, document in enumerate(documents):
        draft = sources.add_text(json.dumps(document), f"{number}.json")
    sources.check()
    sources.check_links(Catalog(Store(MemoryBroker()), {}))
    mermaid(draft.document.entry)


@pytest.mark.parametrize("number", range(len(DOCUMENTS)))
def test_a_document_with_one_odd_value_is_compiled_or_refused(number):
    others, random = DOCUMENTS[:number] + DOCUMENTS[number + 1 :], Random(number)
    read([*others, DOCUMENTS[number]])
    for *path, key in places(DOCUMENTS[number]):
        for oddity in random.sample(ODDITIES, 3):
            holder = document = deepcopy(DOCUMENTS[number])
            for part in path:
                holder = holder[part]
            holder[key] = oddity
            with suppress(InvalidDocument):
                read([*others, document])
