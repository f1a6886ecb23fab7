import pytest
import yaml

from callboard.spec.program.tree import Destination, Embedded, Join, Task
from callboard.spec.wfspec import compile_texts

IDLE = {"set": []}
LOOP = {"loop": {"in": [1], "do": IDLE}}


def workflow(main, name="kiln", metadata=None, **rest):
    return {"header": {"schema_version": "2.0.0", "workflow_name": name, "metadata": metadata}, "main": main, **rest}


def compiled(*documents):
    return compile_texts([yaml.safe_dump(document, sort_keys=False) for document in documents], "kiln.yaml")


def task_of(main, **rest):
    return compiled(workflow(main, **rest)).entry.body.main


def value_of(constant):
    assert constant.is_constant
    return constant.evaluate(None, {})


def test_every_task_is_listed_under_its_path_in_the_source():
    child = {"workflow": {"contents": [workflow(IDLE, "glaze")]}, "on_error": {"do": IDLE}}
    rules = {"rules_engine": {"rules": [], "input": {"fact_resolvers": {"a": LOOP, "a/loop/do": IDLE}}}}

    document = compiled(workflow({"tasks": [child]}, functions={"f": {"main": rules}}), workflow(IDLE, "shelf"))

    resolvers = "functions/f/main/rules_engine/input/fact_resolvers"
    assert set(document.tasks) == {
        "main",
        "main/tasks/0",
        "main/tasks/0/on_error/do",
        "main/tasks/0/workflow/contents/0/main",
        "functions/f/main",
        f"{resolvers}/a",
        f"{resolvers}/a/loop/do",
        f"{resolvers}/a~1loop~1do",
        "1/main",
    }
    assert document.tasks["main/tasks/0"].source == Embedded("main/tasks/0/workflow/contents/0")
    assert next(iter(document.programs)) == ""


def test_inner_neighbours_hide_outer_ones():
    main = {"workflow": {"contents": [workflow(IDLE, "glaze"), workflow(IDLE, "shelf")]}}

    document = compiled(workflow(main), workflow(IDLE, "shelf"), workflow(IDLE, "cone"))

    assert document.entry.neighbours == {"shelf": "1", "cone": "2"}
    assert document.programs["main/workflow/contents/0"].neighbours == {
        "glaze": "main/workflow/contents/0",
        "shelf": "main/workflow/contents/1",
        "cone": "2",
    }


def test_an_embedded_document_has_task_names_of_its_own():
    named = {"task_name": "fire"}

    document = compiled(workflow(named | {"workflow": {"contents": [workflow(named | IDLE, "glaze")]}}))

    assert [task.name for task in document.tasks.values()] == ["fire", "fire"]


def test_marks_decide_where_a_write_goes():
    task = task_of({"set": [{"a": 1}, {"b@#": 1}, {"_c#literal": "{{ ! }}"}, {'{{ a["k"][0] }}': 1}]})

    assert [(write.name, write.destination, write.logged, write.path) for write in task.writes] == [
        ("a", Destination.CONTEXT, False, ()),
        ("b", Destination.SCOPE, True, ()),
        ("_c", Destination.LOCAL, False, ()),
        ("a", Destination.SUBSCRIPT, False, ("k", 0)),
    ]


def test_scope_marks_do_nothing_in_the_context_or_an_input():
    call = {"activity": {"type": "t", "input": {"a@": 1, "_b#": 2}}}

    body = compiled(workflow(call, context={"c@": 1, "_d": 2})).entry.body

    assert [(write.name, write.destination) for write in body.context] == [
        ("c", Destination.CONTEXT),
        ("_d", Destination.CONTEXT),
    ]
    assert (value_of(body.main.arguments.value), body.main.arguments.logged) == ({"a": 1, "_b": 2}, ("_b",))


def test_only_modifiers_after_the_first_are_passes_on_a_stored_result():
    assert task_of(IDLE | {"output": {"as": "a#jinja"}}).output.store.passes is None
    assert task_of(IDLE | {"output": {"as": "a#literal#python"}}).output.store.passes is not None


@pytest.mark.parametrize(
    ("task", "extends"),
    [
        ({"set": [{"x": "{{ x + [1] }}"}]}, True),
        ({"set": [{"x@#": "{{ x + [1] }}"}]}, True),
        ({"set": [{"x#python#python": "{{ x + [1] }}"}]}, False),
        ({"set": [{"x": "{{ x + [1] }}"}], "output": {"set": [{"_old": "{{ x }}"}]}}, False),
    ],
)
def test_a_list_is_extended_in_place_only_when_no_task_local_could_show_it(task, extends):
    assert (task_of(task).writes[0].addition is not None) == extends


@pytest.mark.parametrize(
    ("later", "handles"),
    [
        ({"set": [{"n": "{{ len(_row) }}"}]}, set()),
        ({"set": [{"_x": "{{ other.append(1) }}"}]}, set()),
        ({"set": [{"{{ _row[0] }}": 1}]}, {"table"}),
        ({"data": "{{ _row.pop() }}"}, {"table"}),
    ],
)
def test_a_task_local_is_a_handle_only_if_the_task_changes_something_through_one(later, handles):
    assert task_of({"set": [{"_row": "{{ table[0] }}"}], "output": later}).writes[0].handles == handles


@pytest.mark.parametrize(
    ("output", "is_read"),
    [
        (None, False),
        ({"as": "all"}, True),
        ({"data": None, "as": "all"}, False),
        ({"data": "{{ total }}", "as": "all"}, False),
        ({"data": "{{ len(_) }}"}, True),
        ({"set": [{"n": "{{ _[0] }}"}]}, True),
        ({"set": [{"n#python#python": "{{ template }}"}]}, True),
    ],
)
def test_a_loop_keeps_its_results_only_if_they_may_be_read(output, is_read):
    container = task_of({"tasks": [LOOP], "output": output})
    [loop] = container.children

    assert (container.raw_is_read, loop.result_is_read, loop.raw_is_read, loop.do.result_is_read) == (is_read,) * 4


def test_a_handler_stands_in_the_place_of_its_task():
    leaving = {"catch": True, "do": {"raise": {"type": "exit"}}}
    guarded = IDLE | {"output": {"data": 1}, "on_error": leaving}

    [task] = task_of({"tasks": [guarded], "output": {"as": "all"}}).children

    assert (task.raw_is_read, task.on_error.do.result_is_read) == (False, True)


def test_null_is_a_value_where_it_can_be_one_and_otherwise_means_absent():
    switch = {"value": None, "cases": [{"match": None, "do": {"checkpoint": None}}], "default": None}

    task = task_of({"switch": switch, "skip_if": None, "output": {"data": None, "as": None}})

    assert [value_of(value) for value in (task.value, task.cases[0][0], task.output.data)] == [None] * 3
    assert (task.default, task.skip_if, task.output.store) == (None, None, None)


def test_join_type_counts_only_in_parallel():
    props = [{"join_type": "any"}, {"execute_mode": "parallel"}, {"execute_mode": "parallel", "join_type": "any"}]

    assert [task_of({"tasks": [], "props": each}).join for each in props] == [Join.IN_ORDER, Join.ALL, Join.ANY]


def test_the_header_policy_lies_under_an_activitys_own_and_not_under_a_childs():
    metadata = {"default_activity_retry_policy": {"max_attempts": 5, "non_retryable_error_types": ["{{ E }}"]}}
    call = {"activity": {"type": "t", "options": {"retry_policy": {"max_attempts": 2, "timeout_sec": None}}}}

    document = compiled(workflow({"tasks": [call, {"workflow": {"ref": "glaze"}}]}, metadata=metadata))

    activity, child = document.entry.body.main.children
    policy = {key: value_of(value) for key, value in activity.policy.items()}
    assert policy == {"max_attempts": 2, "non_retryable_error_types": ["{{ E }}"]}
    assert (child.policy, document.entry.metadata, document.constant_refs) == ({}, metadata, ("glaze",))


def test_an_activity_has_a_topic_exactly_when_it_is_asynchronous():
    def topic(**options):
        return task_of({"activity": {"type": "t", "options": options}}).async_topic

    assert topic(async_event_topic="results") is None
    assert value_of(topic(async_mode=True)) == "default"


def test_transitions_are_indexed_specific_before_global_with_computed_types_among_them():
    def on(event_type, from_state=None):
        return {"from_state": from_state, "to_state": "b", "trigger": {"event_type": event_type}}

    transitions = [on("x"), on("{{ t }}"), on("{{ t }}", "a"), on("y", ["a", "a"]), on(None), on(None, "a")]
    machine = {"initial_state": "a", "states": [{"name": "a"}, {"name": "b"}], "transitions": transitions}

    a, b = task_of({"state_machine": machine}).states.values()

    def order(state):
        groups = state.by_event_type | {"computed": state.computed, "automatic": state.automatic}
        return {name: [transition.index for transition in group] for name, group in groups.items()}

    assert order(a) == {"x": [2, 0, 1], "y": [2, 3, 1], "computed": [2, 1], "automatic": [5, 4]}
    assert order(b) == {"x": [0, 1], "computed": [1], "automatic": [4]}


def test_rules_are_indexed_by_fact_and_only_task_shaped_values_are_tasks():
    facts = [{"run": IDLE | {"task_name": "t"}}, {"data": IDLE | {"note": "{{ ! }}"}}]
    rule = {"id": "r", "if": {"with_facts": ["oven.heat"], "expression": True}, "then": {"set_facts": facts}}
    settings = {"facts#literal": {"a": "{{ ! }}"}, "fact_resolvers": {"oven.heat": IDLE}, "timeout_sec": None}

    engine = task_of({"rules_engine": {"input": settings, "rules": [rule]}})

    assert [isinstance(value, Task) for _, value in engine.rules[0].assertions] == [True, False]
    assert engine.rules[0].facts == {"oven.heat": "oven_heat"}
    assert (engine.readers, engine.writers) == ({"oven.heat": (0,)}, {"run": (0,), "data": (0,)})
    assert value_of(engine.settings.value) == {"facts": {"a": "{{ ! }}"}}


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (workflow({"request": {"target_workflow_id": "w"}}), "timeout_sec"),
        (workflow(LOOP | {"props": {"execute_mode": "parallel"}}), "acts only on 'tasks'"),
        (workflow(IDLE, input={"event": 1}), "'event' is reserved"),
    ],
)
def test_what_is_legal_but_probably_unintended_gets_a_warning(document, words):
    [warning] = compiled(document).warnings

    assert words in str(warning)


def test_turning_the_cache_on_gets_no_warning():
    assert compiled(workflow({"activity": {"type": "t", "options": {"enable_cache": True}}})).warnings == ()
