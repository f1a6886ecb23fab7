"""Scenarios: how they are written, and how one is played.

A scenario is a workflow without its header, plus these keys:

    it       the rule, as a sentence
    given    the run's input
    events   [seconds, event type, data, topic]; the last two may be left out
    files    more documents to publish, by path; a folder with a `package: name version` entry is a package
    gives    the output, as JSON
    fails    or the error's type, with `saying` for a part of its message
    refused  or a part of the validator's message

Its context starts with `log`, an empty list that is also the default output, and `began`. Tags stand for short tasks:

    !note V    add the value V to the log         !sleep N    wait N seconds
    !timed V   add "V@<seconds since the start>"  !await T    wait for an event of type T
    !fail T    raise an error of type T           !emit T     send this run an event of type T
    !raise S   raise the signal S                 !header N   the header of a workflow named N

`!catch` is an `on_error` that catches an error and adds its type, timed, to the log.
"""

import asyncio
import json
from functools import partial
from pathlib import Path

import yaml

import callboard
from callboard.spec.json_form import json_form

_HERE = Path(__file__).parent
_DOCUMENT_KEYS = ("header", "context", "input", "functions", "main", "output")
_OWN_KEYS = ("it", "given", "events", "files", "gives", "fails", "saying", "refused")
_POLL_SEC = 0.1
_GIVE_UP_SEC = 120


def header(name):
    return {"schema_version": "2.0.0", "workflow_name": name}


def _note(value, entry="_value"):
    return {"set": [{"_value": value}, {"_added": f"{{{{ log.append({entry}) }}}}"}]}


_timed = partial(_note, entry='f"{_value}@{(now() - began).total_seconds():g}"')
_TAGS = {
    "!note": _note,
    "!timed": _timed,
    "!fail": lambda name: {"raise": {"error_type": name}},
    "!raise": lambda signal: {"raise": {"type": signal}},
    "!sleep": lambda seconds: {"wait_for": {"timeout_sec": seconds if "{{" in seconds else float(seconds)}},
    "!await": lambda name: {"wait_for": {"event": {"event_type": name}}},
    "!emit": lambda name: {"emit_event": {"event_type": name}},
    "!header": header,
    "!catch": lambda _: {"catch": True, "do": _timed('{{ _["error_type"] }}')},
}


class _Loader(yaml.CSafeLoader):
    pass


for _tag, _expand in _TAGS.items():
    _Loader.add_constructor(_tag, lambda _, node, expand=_expand: expand(node.value))


def read(text):
    return yaml.load(text, _Loader)


def scenarios(topic="*"):
    for path in sorted(_HERE.glob(f"scenarios/{topic}.yaml")):
        for scenario in read(path.read_text(encoding="utf-8")):
            assert scenario.keys() <= {*_DOCUMENT_KEYS, *_OWN_KEYS}, scenario["it"]
            yield path.stem, scenario


def _write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False), encoding="utf-8")


def write_files(scenario, folder):
    """Gives what there is to publish."""
    document = {"header": header("scene"), "output": "{{ log }}"}
    document |= {key: scenario[key] for key in _DOCUMENT_KEYS if key in scenario}
    document["context"] = {"log": [], "began": "{{ now() }}"} | document.get("context", {})
    _write(folder / "scene.yaml", document)
    paths = [_HERE / "props.py"]
    for name, content in scenario.get("files", {}).items():
        paths.append(folder / name)
        if "package" not in content:
            _write(folder / name, content)
            continue
        package, version = content["package"].split()
        for source in content.keys() - {"package"}:
            _write(folder / name / source, content[source])
        manifest = {"wfspec_package_name": package, "wfspec_package_version": version, "sources": ["*.yaml"]}
        (folder / name / "moco.json").write_text(json.dumps(manifest), encoding="utf-8")
    return [*paths, folder / "scene.yaml"]


def play(scenario, paths, faults=()):
    """Gives `gives`, `fails` with `saying`, or `refused`. A parked run never ends, so it stops at the first fault."""
    try:
        return {"gives": json_form(asyncio.run(_play(scenario, paths, faults)))}
    except callboard.InvalidDocument as refusal:
        return {"refused": str(refusal)}
    except callboard.WorkflowError as error:
        return {"fails": error.error_type, "saying": error.error_message}


async def _play(scenario, paths, faults):
    async with callboard.memory(*paths, skip_time=True) as board, asyncio.timeout(_GIVE_UP_SEC):
        began_us = board.clock.now_us()
        run = await board.start("scene", scenario.get("given"), id="scene-1")
        for at, *event in scenario.get("events", ()):
            board.clock.alarm(began_us + round(at * 1e6), partial(_send, run, *event), first=True)
        result = asyncio.ensure_future(run.result())
        while not faults and not result.done():
            await asyncio.wait([result], timeout=_POLL_SEC)
        assert not faults, faults
        return result.result()


def _send(run, event_type, data=None, topic="default"):
    run.post(event_type, data, topic, None, None)
