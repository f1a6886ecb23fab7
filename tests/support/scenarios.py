"""Scenarios: how they are written, and how one is played.

A scenario is a workflow without its header, plus these keys:

    it       the rule, as a sentence
    given    the run's input
    events   [seconds, event type, data, topic]; the last two may be left out
    orders   [seconds, verb, options]: an operator's calls, which are methods of the run or else `upgrade`
    retries  how often to retry the run, a second after it has failed
    resend   whether to resend the dead letters after each of those retries
    metadata the header's
    next     the keys that differ in a second version, which is published once the run has started
    files    more documents to publish, by path; a folder with a `package: name version` entry is a package
    gives    the output, as JSON
    fails    or the error's type, with `saying` for a part of its message
    refused  or a part of the validator's message
    answers  what each order gave; of text, a part
    finished the names of the `work` activities that succeeded, in any order
    dead     the types of the events that became dead letters

Its context starts with `log`, an empty list that is also the default output, and `began`. Tags stand for short tasks:

    !note V    add the value V to the log         !sleep N    wait N seconds
    !timed V   add "V@<seconds since the start>"  !await T    wait for an event of type T
    !fail T    raise an error of type T           !emit T     send this run an event of type T
    !raise S   raise the signal S                 !header N   the header of a workflow named N
    !work N    call the activity `work`           !down N     the same, and its first call fails with `Outage`

`!catch` is an `on_error` that catches an error and adds its type, timed, to the log.
"""

import asyncio
import json
from collections import Counter
from functools import partial
from pathlib import Path

import yaml

import callboard
from callboard.spec.values.json_form import json_form

_HERE = Path(__file__).parent
_SCENARIOS = _HERE.parent / "actors" / "behaviours" / "interpreter" / "scenarios"
_DOCUMENT_KEYS = ("header", "context", "input", "functions", "main", "output")
_OWN_KEYS = ("it", "given", "events", "files", "gives", "fails", "saying", "refused")
_OPERATOR_KEYS = ("orders", "retries", "resend", "metadata", "next", "answers", "finished", "dead")
_POLL_SEC = 0.1
_GIVE_UP_SEC = 120

BEGUN, FINISHED = Counter(), []
"""The calls of the activity `work` in the scenario that is being played."""


def header(name):
    return {"schema_version": "2.0.0", "workflow_name": name}


def _note(value, entry="_value"):
    return {"set": [{"_value": value}, {"_added": f"{{{{ log.append({entry}) }}}}"}]}


def work(name, **more):
    return {"activity": {"type": "work", "input": {"name": name, **more}}}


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
    "!work": work,
    "!down": partial(work, fails=1),
    "!catch": lambda _: {"catch": True, "do": _timed('{{ _["error_type"] }}')},
}


class _Loader(yaml.CSafeLoader):
    pass


for _tag, _expand in _TAGS.items():
    _Loader.add_constructor(_tag, lambda _, node, expand=_expand: expand(node.value))


def read(text):
    return yaml.load(text, _Loader)


def scenarios(topic="*"):
    for path in sorted(_SCENARIOS.glob(f"{topic}.yaml")):
        for scenario in read(path.read_text(encoding="utf-8")):
            assert scenario.keys() <= {*_DOCUMENT_KEYS, *_OWN_KEYS, *_OPERATOR_KEYS}, scenario["it"]
            yield path.stem, scenario


def _write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False), encoding="utf-8")


def _document(scenario):
    document = {"header": header("scene"), "output": "{{ log }}"}
    if "metadata" in scenario:
        document["header"]["metadata"] = scenario["metadata"]
    document |= {key: scenario[key] for key in _DOCUMENT_KEYS if key in scenario}
    document["context"] = {"log": [], "began": "{{ now() }}"} | document.get("context", {})
    return document


def write_files(scenario, folder):
    """Gives what there is to publish."""
    _write(folder / "scene.yaml", _document(scenario))
    if "next" in scenario:
        _write(folder / "next" / "scene.yaml", _document(scenario | scenario["next"]))
    paths = [_HERE / "scenario_activities.py"]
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
    BEGUN.clear()
    FINISHED.clear()
    try:
        return asyncio.run(_play(scenario, paths, faults))
    except callboard.InvalidDocument as refusal:
        return {"refused": str(refusal)}


async def _play(scenario, paths, faults):
    async with callboard.memory(*paths, skip_time=True) as board, asyncio.timeout(_GIVE_UP_SEC):
        acting = asyncio.ensure_future(_act(scenario, paths, board))
        while not faults and not acting.done():
            await asyncio.wait([acting], timeout=_POLL_SEC)
        assert not faults, faults
        return acting.result()


async def _act(scenario, paths, board):
    began_us = board.clock.now_us()
    run = await board.start("scene", scenario.get("given"), id="scene-1")
    for at, *event in scenario.get("events", ()):
        board.clock.alarm(began_us + round(at * 1e6), partial(_send, run, *event), first=True)
    if "next" in scenario:
        await board.deploy(paths[-1].parent / "next")
    answers = []
    for at, *order in scenario.get("orders", ()):
        await skip_to(board, began_us + round(at * 1e6))
        answers.append(await _order(board, run, *order))
    ending = await _ending(run)
    for _ in range(scenario.get("retries", 0)):
        if "gives" in ending:
            break
        await skip_to(board, board.clock.now_us() + 10**6)
        answers.append(await _order(board, run, "retry"))
        if scenario.get("resend"):
            await skip_to(board, board.clock.now_us() + 1)
            await board.dead_letters.resend()
        ending = await _ending(run)
    if "dead" in scenario:
        ending["dead"] = [letter.event["event_type"] async for letter in board.dead_letters]
    seen = {"answers": answers, "finished": sorted(FINISHED)}
    return ending | {key: value for key, value in seen.items() if key in scenario}


async def skip_to(board, time_us):
    """All that is due before then has happened when this returns."""
    arrived = asyncio.get_running_loop().create_future()
    board.clock.alarm(time_us, partial(arrived.set_result, None))
    board.clock.hurry(arrived)
    await arrived


async def _ending(run):
    try:
        return {"gives": json_form(await run.result())}
    except callboard.WorkflowError as error:
        return {"fails": error.error_type, "saying": error.error_message}


async def _order(board, run, verb, options=None):
    try:
        if verb != "upgrade":
            return await getattr(run, verb)(**options or {})
        report = await board.upgrade("scene", patience=0, **options or {})
    except callboard.Refused as refusal:
        return f"refused: {refusal}"
    except callboard.WorkflowError as error:
        return f"{error.error_detail['code']}: {error.error_message}"
    return "moved" if report.upgraded else "pending" if report.pending else report.misfits.get(run.id, "not chosen")


def _send(run, event_type, data=None, topic="default"):
    run.post(event_type, data, topic, None, None)
