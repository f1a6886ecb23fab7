"""`callboard test`, as real processes."""

import json
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

FERRY = """
    input: {cars: 1}
    context: {deck: 10}
    output: {fare: '{{ fare }}', left: '{{ deck - cars }}'}
    main:
      tasks:
        - {task_name: too-many, raise: {if: '{{ cars > deck }}', error_type: Full, message: 'no room for {{ cars }}'}}
        - {task_name: nobody, raise: {if: '{{ cars == 0 }}', type: terminate, message: stay in port}}
        - task_name: look-up
          activity: {type: tariff, input: {cars: '{{ cars }}'}}
          output: {data: '{{ _["each"] * cars }}', as: fare}
"""
TARIFF = """
    from callboard import activity

    @activity
    def tariff(cars):
        print("asked for", cars)
        return {"each": 7}
"""


def suite(cli, body, name="flow.test.yaml", kind="integration", wfspec="{name: flow}"):
    """Its body begins on line 3."""
    (cli.folder / name).parent.mkdir(parents=True, exist_ok=True)
    return cli.write(name, f"test_type: {kind}-test\nwfspec: {wfspec}\n" + textwrap.dedent(body).removeprefix("\n"))


def results(done):
    assert "Traceback" not in done.err
    assert done.code in (0, 1), done.err
    report = json.loads(done.out)
    assert done.code == (1 if report["failed"] else 0)
    return {case["id"]: case["result"] for case in report["cases"]}


def assert_as_their_ids_say(done):
    found = results(done)
    assert found == {name: {"ok": "passed", "no": "failed", "sk": "skipped"}[name[:2]] for name in found}, done.err


def test_the_example_suites_pass(cli):
    report = cli("test", "examples", "--with", "examples/shop.py", "--in-memory", folder=ROOT).output
    assert (report["passed"], report["failed"]) == (5, 0)


def test_every_kind_of_expectation_can_hold_and_can_fail(cli):
    cli.workflow(FERRY)
    body = """
        test_cases:
          - {id: ok-output, input: {cars: 2}, expect: {output: [{fare: 14}, {left: '{{ 2 * 4 }}'}]}}
          - {id: no-output, input: {cars: 2}, expect: {output: [{fare: 14}, {left: 9}]}}
          - {id: no-missing, input: {}, expect: {output: [{fair: null}]}}
          - {id: ok-assert, input: {}, expect: {assert: ['{{ fare < left }}', '{{ dt.datetime.now().year > 2000 }}']}}
          - {id: no-assert, input: {}, expect: {assert: ['{{ fare > left }}']}}
          - {id: no-truthy, input: {}, expect: {assert: ['{{ fare }}']}}
          - {id: ok-nothing, input: {}, expect: {}}
          - {id: no-nothing, input: {cars: 11}, expect: {}}
          - {id: ok-error, input: {cars: 11}, expect: {error: {error_type: Full, error_message: no room for 11}}}
          - {id: ok-any-error, input: {cars: 11}, expect: {error: {error_type: null}}}
          - {id: no-part-of-message, input: {cars: 11}, expect: {error: {error_message: no room}}}
          - {id: no-error, input: {}, expect: {error: {}}}
          - {id: no-output-of-error, input: {cars: 11}, expect: {error: {}, output: [{fare: 1}]}}
          - {id: ok-terminate, input: {cars: 0}, expect: {terminate: {}, output: [{left: 10}, {fare: null}]}}
          - {id: ok-message, input: {cars: 0}, expect: {terminate: {terminate_message: stay in port}}}
          - {id: no-message, input: {cars: 0}, expect: {terminate: {terminate_message: sail}}}
          - {id: no-terminate, input: {}, expect: {terminate: {terminate_message: null}}}
          - {id: sk-later, skip: true, input: {cars: 11}, expect: {}}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body), "--with", cli.write("tariff.py", TARIFF)))


def test_a_failure_shows_both_sides_and_where_the_check_is(cli):
    cli.workflow("output: {crew: [{name: a}, {name: b}], size: 2}\nmain: {tasks: []}")
    body = """
        test_cases:
          - id: crew
            input: {}
            expect:
              output:
                - crew: [{name: a}, {name: c}]
              assert: ['{{ size == 3 }}']
    """
    done = cli("test", suite(cli, body))
    assert done.err.splitlines()[1:7] == [
        "  failed  crew",
        "    flow.test.yaml:8:11: crew differs, first at crew[1]['name']",
        "      expected: [{'name': 'a'}, {'name': 'c'}]",
        "      actual:   [{'name': 'a'}, {'name': 'b'}]",
        "    flow.test.yaml:9:16: {{ size == 3 }} is false",
        "      size: 2",
    ]
    assert done.failure["cases"][0]["failures"][1]["values"] == {"size": 2}


def test_a_mock_lasts_for_its_case_and_needs_no_real_activity(cli):
    cli.workflow(FERRY)
    body = """
        test_cases:
          - {id: ok-new, input: {cars: 2}, mocks: [{step_name: look-up, _: {each: 5}}], expect: {output: [{fare: 10}]}}
          - {id: ok-v1, input: {}, mocks: [{step_name: look-up, _raw_output: {each: 3}}], expect: {output: [{fare: 3}]}}
          - {id: ok-null, input: {}, mocks: [{step_name: look-up, _: null}], expect: {error: {error_type: TypeError}}}
          - {id: no-mock, input: {}, expect: {}}
    """
    done = cli("test", suite(cli, body))
    assert_as_their_ids_say(done)
    assert "'tariff' is not loaded" in done.err
    assert "--with FILE.py" in done.err


def test_mocks_reach_children_functions_machines_and_documents_built_at_run_time(cli):
    leaf = "{output: '{{ got }}', main: {task_name: ask, activity: {type: nowhere}, output: {as: got}}}"
    inner, built = (f"{{header: {{schema_version: 2.0.0, workflow_name: {name}}}, {leaf[1:]}" for name in "ab")
    cli.write("beside.yaml", inner.replace("name: a}", "name: c}"))
    cli.workflow(f"""
        context:
          text#literal: "{built}"
        functions: {{double: {{main: {{tasks: []}}}}}}
        output: {{all: '{{{{ all }}}}'}}
        main:
          tasks:
            - workflow: {{contents: [{inner}]}}
            - workflow: {{contents_yaml: '{{{{ text }}}}'}}
            - workflow: {{ref: c, mode: sync}}
            - {{task_name: whole, workflow: {{ref: unwritten, mode: sync}}}}
            - loop: {{in: [1, 2], do: {{task_name: ask, workflow: {{function: double}}}}}}
            - state_machine:
                initial_state: one
                states:
                  - {{name: one, on_exit: {{task_name: leave, activity: {{type: nowhere}}}}}}
                  - {{name: two, is_terminal: true}}
                transitions: [{{to_state: two, from_state: one}}]
          output: {{as: all}}
    """)
    body = """
        test_cases:
          - id: ok-all
            input: {}
            mocks:
              - {wfspec_name: a, step_name: ask, _: 1}
              - {wfspec_name: b, step_name: ask, _: 2}
              - {wfspec_name: c, step_name: ask, _: 3}
              - {step_name: whole, _: 4}
              - {step_name: ask, _: 5}
              - {step_name: leave, _: 6}
            expect: {output: [{all: [1, 2, 3, 4, [5, 5], two]}]}
          - id: no-such-document
            input: {}
            mocks: [{wfspec_name: a, step_name: ask, _: 1}, {wfspec_name: z, step_name: ask, _: 2}]
            expect: {error: {}}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body)))


def test_a_terminate_message_passed_on_from_a_function_is_not_the_runs_own(cli):
    cli.workflow("""
        functions: {stop: {main: {raise: {type: terminate, message: early}}}}
        output: '{{ got }}'
        main: {workflow: {function: stop}, output: {as: got}}
    """)
    body = """
        test_cases:
          - {id: no-terminate, input: {}, expect: {terminate: {}}}
          - {id: ok-output, input: {}, expect: {output: [{terminate_message: early}]}}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body)))


def test_a_unit_test_runs_one_task_and_sees_the_context(cli):
    cli.workflow(FERRY + "        - loop: {in: [1], do: {task_name: leave, raise: {type: break}}}")
    body = """
        test_groups:
          - step_name: look-up
            test_cases:
              - {id: ok-alone, input: {cars: 99}, mocks: [{_: {each: 2}}], expect: {output: [{fare: 198}, {deck: 10}]}}
              - {id: ok-defaults, input: {item: 4}, mocks: [{_: {each: 2}}], expect: {output: [{cars: 1}, {item: 4}]}}
          - step_name: too-many
            test_cases:
              - {id: ok-error, input: {deck: 0}, expect: {error: {error_type: Full}, output: [{deck: 0}]}}
              - {id: no-fare, input: {}, expect: {assert: ['{{ fare > 0 }}']}}
          - {step_name: nobody, test_cases: [{id: ok-terminate, input: {cars: 0}, expect: {terminate: {}}}]}
          - {step_name: leave, test_cases: [{id: ok-break, input: {}, expect: {output: [{cars: 1}]}}]}
          - {step_name: unwritten, skip: true, test_cases: [{id: sk-group, input: {}, expect: {}}]}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body, kind="unit")))


def test_a_unit_that_calls_its_own_workflow_gets_all_of_it(cli):
    cli.workflow("""
        output: '{{ below + n }}'
        context: {below: 0}
        main:
          task_name: down
          skip_if: '{{ n == 0 }}'
          workflow: {ref: flow, input: {n: '{{ n - 1 }}'}}
          output: {as: below}
    """)
    body = "test_groups: [{step_name: down, test_cases: [{id: ok, input: {n: 4}, expect: {output: [{below: 6}]}}]}]"
    assert results(cli("test", suite(cli, body, kind="unit"))) == {"ok": "passed"}


def test_shared_values_are_filled_in_and_other_braces_stay_text(cli):
    cli.workflow("output: {said: '{{ said }}', size: '{{ size }}'}\nmain: {tasks: []}")
    body = """
        test_data: {size: 3, both: {said: hi, size: 3}}
        test_cases:
          - {id: ok-whole, input: '{{ both }}', expect: {output: [{size: '{{ test_data["size"] }}'}]}}
          - {id: no-self, input: {said: '', size: '{{ size + 1 }}'}, expect: {output: [{size: '{{ size }}'}]}}
          - {id: ok-text, input: {said: '{{ you }} {{', size: 0}, expect: {assert: ['{{ len(said) == 12 }}']}}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body)))


def test_events_come_at_their_time_and_a_case_that_can_never_end_says_why(cli):
    cli.workflow("""
        output: {early: '{{ early is not None }}'}
        main:
          tasks:
            - {wait_for: {event: {event_type: bell}, timeout_sec: 2592000}, output: {as: early}}
            - {task_name: door, wait_for: {event: {event_type: knock}}}
    """)
    body = """
        test_cases:
          - id: ok-early
            input: {}
            events: [{at: 2592000, event_type: bell}, {event_type: knock}]
            expect: {output: [{early: true}]}
          - id: ok-late
            input: {}
            events: [{at: 2592001, event_type: bell}, {event_type: knock}]
            expect: {output: [{early: false}]}
          - {id: no-knock, input: {}, expect: {}}
    """
    done = cli("test", suite(cli, body))
    assert_as_their_ids_say(done)
    assert "can never end" in done.err
    assert "flow.yaml:6:7: flow waits in door for" in done.err
    assert "knock" in done.failure["cases"][2]["failures"][0]["message"]


def test_a_case_whose_timers_never_stop_fails_at_the_time_limit(cli):
    cli.workflow("main: {state_machine: {initial_state: idle, states: [{name: idle, timeout_sec: 60}]}}")
    done = cli("test", suite(cli, "test_cases: [{id: tick, input: {}, expect: {}}]"), "-t", "0.2")
    assert "gave up after 0.2 s" in done.failure["cases"][0]["failures"][0]["message"]


def test_a_bad_suite_is_refused_with_all_its_problems(cli):
    cli.workflow(FERRY)
    body = """
        test_cases:
          - {id: a, input: {}, expcet: {}}
          - {id: a, input: [], expect: {assert: [fare > 1], output: [{fare: '{{ 1 + }}'}]}}
          - {id: b, input: {}, expect: {}, mocks: [{step_name: lookup, _: 1}, {step_name: nobody, _: 1}]}
          - {id: c, input: {}, expect: {}, mocks: [{step_name: look-up}, {_: 1}, {wfspec_name: x, step_name: y, _: 1}]}
          - {id: d, input: {}, expect: {error: {}, terminate: {}}, events: [{at: -1}, {event_type: ''}]}
    """
    lines = cli("test", suite(cli, body)).refusal.splitlines()
    expected = [
        ("4:24", "did you mean 'expect'?"),
        ("5:10", "'a' is already used on line 4"),
        ("5:20", "must be a mapping"),
        ("5:42", "not one whole expression"),
        ("5:69", "1 +"),
        ("6:56", "no task with the task_name 'lookup'; did you mean 'look-up'?"),
        ("6:83", "only 'activity' and 'workflow' tasks"),
        ("7:44", "needs its result under '_'"),
        ("7:66", "lacks a 'step_name'"),
        ("7:88", "there is no workflow 'x'"),
        ("8:44", "both fail and terminate"),
        ("8:74", "seconds after the start"),
        ("8:79", "must be text and not empty"),
    ]
    assert len(lines) == len(expected), lines
    for line, (place, words) in zip(lines, expected, strict=True):
        assert line.startswith(f"flow.test.yaml:{place}: "), line
        assert words in line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "must be a mapping"),
        ("test_type: unit-test\nwfspec: {name: flow}\ntest_cases: [1]", "has 'test_groups', not 'test_cases'"),
        ("test_type: integration-test\nwfspec: {}", "lacks the required field 'test_cases'"),
        ("test_type: unit-test\nwfspec: {name: flow}\ntest_groups: [{step_name: x}]", "no task with the task_name 'x'"),
        ("test_type: integration-test\nwfspec: {name: gone}\ntest_cases: []", "there is no gone.yaml beside"),
        ("test_type: smoke\nwfspec: {content: 'main: 3'}\ntest_data: 4", "must be 'integration-test' or 'unit-test'"),
    ],
)
def test_a_suite_of_the_wrong_shape_is_refused(cli, text, words):
    cli.workflow(FERRY)
    assert words in cli("test", cli.write("flow.test.yaml", text)).refusal


def test_suites_are_found_by_folder_and_glob_and_workflows_around_them(cli):
    one = "test_cases: [{id: %s, input: {}, expect: {output: [{home: %s}]}}]"
    for name, home in (("a", "tests"), ("b", "src"), ("c", ".")):
        suite(cli, one % (name, name), f"tests/{name}.test.yaml", wfspec=f"{{name: {name}}}")
        for folder in {home, "."}:
            (cli.folder / folder).mkdir(exist_ok=True)
            text = f"header: {{schema_version: 2.0.0, workflow_name: {name}}}\nmain: {{tasks: []}}\n"
            cli.write(f"{folder}/{name}.yaml", text + f"output: {{home: {name if folder == home else 'wrong'}}}")
    cli.write("compose.yaml", "services: {")
    suite(cli, "skip: true\n" + one % ("d", "d"), "tests/deep/d.test.yml", wfspec="{name: unwritten}")

    assert results(cli("test")) == {"a": "passed", "b": "passed", "c": "passed", "d": "skipped"}
    assert results(cli("test", "**/[ab].*", "tests/a.test.yaml")) == {"a": "passed", "b": "passed"}
    assert "src: no suite was found" in cli("test", "tests", "src").refusal


def test_a_workflow_in_a_package_keeps_its_package(cli):
    manifest = {"wfspec_package_name": "flow", "wfspec_package_version": "1.2.3", "sources": ["src/*"]}
    cli.write("moco.json", json.dumps(manifest))
    body = "test_cases: [{id: ok, input: {}, expect: {output: [{version: 1.2.3}, {fare: 7}]}}]"
    suite(cli, body, "tests/flow.test.yaml")
    cli.workflow(FERRY, "ferry")
    cli.workflow("""
        output: {version: '{{ __sys_info__["wfspec_version"] }}', fare: '{{ trip["fare"] }}'}
        main: {workflow: {ref: flow/1.*/ferry}, output: {as: trip}}
    """)
    (cli.folder / "src").mkdir()
    for name in ("ferry.yaml", "flow.yaml", cli.write("tariff.py", TARIFF)):
        (cli.folder / name).rename(cli.folder / "src" / name)
    assert results(cli("test")) == {"ok": "passed"}


@pytest.mark.parametrize("style", ["", " |"], ids=["mapping", "text"])
def test_an_inline_workflow_fails_at_its_line_in_the_suite(cli, style):
    wfspec = f"""
  content:{style}
    header: {{schema_version: 2.0.0, workflow_name: inline}}
    main: {{raise: {{message: sunk}}}}"""
    done = cli("test", suite(cli, "test_cases: [{id: sinks, input: {}, expect: {}}]", wfspec=wfspec))
    assert "WorkflowError: sunk (in raise at flow.test.yaml:5:11)" in done.failure["cases"][0]["failures"][0]["message"]


def test_a_workflow_with_no_file_is_the_published_one(cli):
    for number in (1, 2):
        flow = cli.workflow(f"output: {{number: {number}}}\nmain: {{tasks: []}}")
        assert cli("run", flow, "--data", "data").code == 0
    (cli.folder / flow).unlink()
    case = "test_cases: [{id: %s, input: {}, expect: {output: [{number: %d}]}}]"
    suite(cli, case % ("newest", 2), "tests/newest.test.yaml")
    suite(cli, case % ("first", 1), "tests/first.test.yaml", wfspec="{name: flow, version: 1}")
    cli.start("serve", "--data", "data", "--nats-port", "0").ready()

    assert results(cli("test", "--data", "data")) == {"first": "passed", "newest": "passed"}


def test_verbose_shows_tasks_and_output_and_debug_sets_the_mode(cli):
    cli.workflow("""
        output: {debug: '{{ __sys_info__["debug_mode"] }}'}
        main: {task_name: note, set: [{tide#: high}]}
    """)
    case = "test_cases: [{id: ok, input: {}, expect: {output: [{debug: %s}]}, verbose: %s}]"
    quiet = cli("test", suite(cli, case % (False, False)))
    for loud in (cli("test", "flow.test.yaml", "--verbose"), cli("test", suite(cli, case % (False, True)))):
        assert "note done" in loud.err
        assert "the run completed: {'debug': False}" in loud.err
    debugged = cli("test", suite(cli, case % (True, False)), "--debug")

    assert results(quiet) == results(debugged) == {"ok": "passed"}
    assert ("tide: high" in quiet.err, "tide: high" in debugged.err) == (False, True)


def test_a_mock_is_evaluated_in_its_tasks_scope_and_an_error_in_it_fails_the_task(cli):
    cli.workflow(FERRY)
    body = """
        test_data: {base: 2, braces: '{{ cars }}'}
        test_cases:
          - id: ok-computed
            input: {cars: 3}
            mocks: [{step_name: look-up, _: {each: '{{ base + cars + deck }}'}}]
            expect: {output: [{fare: 45}]}
          - id: ok-text
            input: {}
            mocks: [{step_name: look-up, _: {each: '{{ braces }}'}}]
            expect: {assert: ['{{ len(fare) == 10 }}']}
          - {id: no-tripped, input: {}, mocks: [{step_name: look-up, _: {each: '{{ 1 / 0 }}'}}], expect: {}}
          - id: ok-not-reached
            input: {cars: 11}
            mocks: [{step_name: look-up, _: '{{ 1 / 0 }}'}]
            expect: {error: {error_type: Full}}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body)))


def test_a_unit_tests_input_is_evaluated_as_a_set_is(cli):
    cli.workflow(FERRY)
    body = """
        test_data: {cars: 2}
        test_groups:
          - step_name: look-up
            test_cases:
              - id: ok-in-order
                input: {half: '{{ deck // 2 }}', cars: '{{ half + cars }}', note#literal: '{{ x }}'}
                mocks: [{_: {each: 1}}]
                expect: {output: [{fare: 7}], assert: ['{{ len(note) == 7 }}']}
              - {id: no-unknown, input: {cars: '{{ lorries }}'}, mocks: [{_: {each: 1}}], expect: {}}
    """
    assert_as_their_ids_say(cli("test", suite(cli, body, kind="unit")))
