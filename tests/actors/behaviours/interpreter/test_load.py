"""Large and endless workflows: their cost grows with their size, and they leave room for others."""

import asyncio
import cProfile

import pytest
from support.determinism import frozen_clock
from support.scenarios import play, read, write_files

import callboard
from callboard.actors.runtime.run import run_actor

# Each takes `n`, and gives it back.
LARGE = read("""
a fan-out of timers:
  loop: {in: '{{ range(n) }}', execute_mode: parallel, do: !sleep '{{ 1 + item % 7 }}'}
a fan-out of waits that are served in reverse:
  props: {execute_mode: parallel}
  tasks:
    - loop: {in: '{{ range(n) }}', execute_mode: parallel, do: !await 'e{{ item }}'}
    - loop: {in: '{{ range(n, 0, -1) }}', do: !emit 'e{{ item - 1 }}'}
a fan-out of waits that are told apart by a field, half of whose events come first:
  props: {execute_mode: parallel}
  tasks:
    - loop: {in: '{{ range(n - 1, -1, -2) }}', do: {emit_event: {data: '{{ item }}'}}}
    - loop:
        in: '{{ range(n) }}'
        execute_mode: parallel
        do: {wait_for: {event: {match_expression: '{{ event["data"] == item }}'}}}
    - tasks: [!sleep 1, {loop: {in: '{{ range(n - 2, -1, -2) }}', do: {emit_event: {data: '{{ item }}'}}}}]
a race that cancels a fan-out:
  loop: {in: '{{ range(n) }}', execute_mode: parallel, join_type: any, do: {wait_for: {event: {}, timeout_sec: 1}}}
async results that are collected in reverse:
  tasks:
    - loop:
        in: '{{ range(n) }}'
        do: {activity: {type: builtin.delay, input: {duration: 1}, options: {async_mode: true}}}
      output: {as: tokens}
    - loop: {in: '{{ tokens[::-1] }}', do: !await '{{ item }}'}
events that are matched from behind one that nobody wants:
  tasks:
    - loop: {in: '{{ range(n) }}', do: {emit_event: {data: '{{ item }}'}}}
    - loop: {in: '{{ range(1, n) }}', do: {wait_for: {event: {match_expression: '{{ event["data"] == item }}'}}}}
a fan-out that reads a large scoped value and appends to the context:
  tasks:
    - set: [{rows@: '{{ [[k] for k in range(n)] }}'}]
    - loop: {in: '{{ range(n) }}', execute_mode: parallel, do: {tasks: [!sleep 1, !note '{{ rows[item] }}']}}
a list that grows by addition:
  loop: {in: '{{ range(n) }}', do: {set: [{log: '{{ log + [[item]] }}'}]}}
a machine that works off a backlog:
  tasks:
    - loop: {in: '{{ range(n) }}', do: !emit '{{ ["work", "noise"][item % 2] }}'}
    - !emit stop
    - state_machine:
        initial_state: a
        states: [{name: a, timeout_sec: 9}, {name: z, is_terminal: true}]
        transitions: [{to_state: a, trigger: {event_type: work}}, {to_state: z, trigger: {event_type: stop}}]
""")

ENDLESS = read("""
checkpoints: {checkpoint: {enforce: true}}
continues: {loop: {in: '{{ range(10 ** 15) }}', do: !raise continue}}
continues in parallel: {loop: {in: '{{ range(10 ** 15) }}', execute_mode: parallel, do: !raise continue}}
skips: {loop: {in: '{{ range(10 ** 15) }}', do: {skip_if: true, set: []}}}
caught errors: {loop: {in: '{{ range(10 ** 15) }}', do: {raise: {}, on_error: {do: !raise continue}}}}
automatic transitions: {state_machine: {initial_state: a, states: [{name: a}], transitions: [{to_state: a}]}}
rules:
  rules_engine:
    input: {max_iterations: '{{ 10 ** 15 }}'}
    rules: [{id: r, if: {with_facts: [a], expression: true}, then: {set_facts: [{a: 1}, {a: 2}]}}]
""")


@pytest.mark.parametrize("name", LARGE)
def test_four_times_the_work_takes_about_four_times_the_calls(name, tmp_path):
    paths = write_files({"main": LARGE[name], "output": "{{ n }}"}, tmp_path)

    def calls(n):
        with frozen_clock(), cProfile.Profile() as profile:
            assert play({"given": {"n": n}}, paths) == {"gives": n}
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # Pays for imports and compiling.
    assert calls(2000) < 5 * calls(500)


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_workflow_yields_and_can_be_cancelled(name, tmp_path):
    async def cancel_it():
        async with callboard.memory(*write_files({"main": ENDLESS[name]}, tmp_path)) as board:
            run = await board.start("scene")
            before = await run.status()
            await run.cancel()
            return before.state, (await run.status()).state

    assert asyncio.run(cancel_it()) == ("running", "cancelled")


@pytest.mark.parametrize("budget", [10, run_actor.TURN_BUDGET], ids=["short turns", "long turns"])
@pytest.mark.parametrize("skip_time", [False, True])
def test_a_machine_s_timeout_ends_an_endless_cycle_of_automatic_transitions(tmp_path, monkeypatch, skip_time, budget):
    monkeypatch.setattr(run_actor, "TURN_BUDGET", budget)
    scenario = {"main": {"state_machine": ENDLESS["automatic transitions"]["state_machine"] | {"timeout_sec": 0.05}}}

    async def execute():
        async with callboard.memory(*write_files(scenario, tmp_path), skip_time=skip_time) as board:
            await board.execute("scene", timeout=60)

    with pytest.raises(callboard.WorkflowError) as caught:
        asyncio.run(execute())
    assert caught.value.error_type == "StateMachineTimeoutError"


def test_a_full_mailbox_refuses_a_sender_but_not_an_async_result(tmp_path):
    scenario = read("""
    main:
      tasks:
        - loop:
            in: '{{ range(100_001) }}'
            do: {emit_event: {topic: heap}, output: {set: [{sent: '{{ item + 1 }}'}]}}
          on_error: {catch: true}
        - workflow:
            mode: sync
            contents: [{header: !header c, main: {emit_event: {target_workflow_id: scene-1}}}]
          on_error: {catch: true, do: !note '{{ _["error_type"] }}'}
        - activity: {type: echo, input: {value: heard}, options: {async_mode: true}}
        - !sleep 60
        - {wait_for: {event: {}}, output: {as: result}}
    output: '{{ [sent, *log, result["data"]] }}'
    """)

    assert play(scenario, write_files(scenario, tmp_path)) == {"gives": [100_000, "EventDeliveryError", "heard"]}
