"""Rules engines, with their rules indexed by the facts that they read and assert."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from callboard.spec.program.tree import Rule, Rules, Task, Value
from callboard.spec.source.source_file import Path
from callboard.spec.wfspec import models
from callboard.spec.wfspec.reader import Common, Reader
from callboard.spec.wfspec.writes import Entry, as_arguments, compile_named_arguments, listed_entries, parse_target

CompileTask = Callable[[models.Task, bool], Task]
"""Given a task that stands outside every container, and whether its result is read."""


def compile_rules(reader: Reader, engine: models.RulesEngine, common: Common, compile_task: CompileTask) -> Rules:
    ids: dict[str, Path] = {}
    for rule in engine.rules:
        reader.claim(rule.id, (*rule.at, "id"), ids, "rule id")
    rules = tuple(_rule(reader, rule, compile_task) for rule in engine.rules)
    resolvers = engine.input.fact_resolvers if engine.input else {}
    return Rules(
        **common,
        settings=as_arguments(compile_named_arguments(reader, _settings(reader, engine.input) if engine.input else ())),
        resolvers={fact: compile_task(task, True) for fact, task in resolvers.items()},
        rules=rules,
        readers=_positions_by_fact(rule.facts for rule in rules),
        writers=_positions_by_fact(dict(rule.assertions) for rule in rules),
    )


def _settings(reader: Reader, written: models.RulesInput) -> Iterable[Entry]:
    for key, raw in written.raw.items():
        path = (*written.at, key)
        name = written.unmarked(key)
        if name == "fact_resolvers":
            if parse_target(reader, key, path).modifiers:
                reader.report(path, f"{key!r} holds tasks, which take no modifier", of_key=True)
        elif name in written.__struct_encode_fields__ and raw is not None:
            yield Entry(path, raw)


def _rule(reader: Reader, rule: models.Rule, compile_task: CompileTask) -> Rule:
    def asserted(entry: Entry) -> Task | Value:
        if _is_task(entry.raw):
            return compile_task(reader.shapes.read(models.Task, entry.raw, entry.path), True)
        return reader.literal(entry.raw, entry.path)

    assertions = listed_entries(rule.then.set_facts, (*rule.then.at, "set_facts"))
    return Rule(
        id=rule.id,
        facts={fact: fact.replace(".", "_") for fact in rule.if_.with_facts},
        condition=reader.condition(rule.if_, "expression"),
        assertions=tuple((entry.path[-1], asserted(entry)) for entry in assertions),
        actions=tuple(compile_task(action, False) for action in rule.then.actions),
    )


def _is_task(raw: Any) -> bool:
    if not isinstance(raw, dict):
        return False
    kinds = [key for key in raw if key not in models.SHARED_KEYS]
    return len(kinds) == 1 and kinds[0] in models.KINDS


def _positions_by_fact(facts_of_rules: Iterable[Iterable[str]]) -> dict[str, tuple[int, ...]]:
    positions: dict[str, list[int]] = defaultdict(list)
    for position, facts in enumerate(facts_of_rules):
        for fact in facts:
            positions[fact].append(position)
    return {fact: tuple(found) for fact, found in positions.items()}
