# A field that is given something absurd fails its task, in the same words in every process. It never parks the run.

- it: fails a raise whose message cannot be written out
  main: {raise: {message: '{{ 10 ** 5000 }}'}}
  fails: ValueError

- it: names a field that was given a number too long to show
  main:
    tasks:
      - {emit_event: {topic: '{{ 10 ** 5000 }}'}, on_error: !catch }
      - {emit_event: {topic: '{{ [10 ** 5000] }}'}, on_error: !catch }
      - {loop: {in: '{{ 10 ** 5000 }}', do: {set: []}}, on_error: !catch }
      - {workflow: {ref: '{{ 10 ** 5000 }}'}, on_error: !catch }
      - {workflow: {ref: '{{ {"name": "x", "version": 10 ** 5000} }}'}, on_error: !catch }
      - {set: [{x: '{{ {}[10 ** 5000] }}'}], on_error: !catch }
  gives: [TypeError@0, TypeError@0, LoopTypeError@0, WorkflowSpecError@0, WorkflowSpecError@0, KeyError@0]

- it: keeps memory addresses out of its messages
  main:
    tasks:
      - {wait_for: {timeout_sec: '{{ now }}'}, on_error: &tell {catch: true, do: {set: [{_x: '{{ log.append(_["error_message"]) }}'}]}}}
      - {loop: {in: '{{ lambda: 1 }}', do: {set: []}}, on_error: *tell}
      - {workflow: {ref: '{{ (n for n in "a") }}'}, on_error: *tell}
      - {set: [{x: '{{ ({}[now] for n in "a") }}'}], on_error: *tell}
  output: '{{ [bool(re.search("[0-9a-f]{6}", message)) for message in log] }}'
  gives: [false, false, false, false]

- it: holds text that is not valid Unicode wherever it can come as data
  context: {odd: '{{ chr(0xD800) }}'}
  main:
    tasks:
      - workflow: {mode: sync, input: '{{ {odd: 1} }}', contents: [{header: !header c, main: !sleep 1}]}
      - rules_engine:
          input: {facts: '{{ {odd: None} }}', terminate_facts: '{{ [odd] }}', run_mode: backward, keep_alive: true, timeout_sec: 1}
          rules: []
      - emit_event: {reply_to: {correlation_id: '{{ odd }}', reply_to: '{{ odd }}', reply_topic: '{{ odd }}'}}
      - {raise: {error_type: '{{ odd }}', message: '{{ odd }}'}, on_error: {catch: true, do: !sleep 1}}
      - !timed done
  gives: [done@3]

- it: takes extreme numbers for a rules engine's limits
  main:
    tasks:
      - rules_engine: {input: {keep_alive: true, timeout_sec: '{{ -1e30 }}'}, rules: []}
      - rules_engine: {input: {keep_alive: true, timeout_sec: 1, max_iterations: '{{ 10 ** 30 }}'}, rules: []}
      - !timed done
  gives: [done@1]

- it: stops the clock before the calendar ends
  main:
    tasks:
      - loop: {in: '{{ range(12) }}', do: !sleep '{{ float("inf") }}'}
      - !emit bell
      - {wait_for: {event: {}}, output: {data: '{{ _["event_type"] }}', as: log}}
  gives: bell

- it: fails a wait whose length is no number
  main: {loop: {in: [soon, true, null], do: {wait_for: {timeout_sec: '{{ item }}'}, on_error: !catch }}}
  gives: [TypeError@0, TypeError@0, TypeError@0]

- it: fails a task that would send or store what cannot be stored
  functions: {f: {main: {set: []}, output: '{{ now }}'}}
  main:
    tasks:
      - {emit_event: {data: '{{ re.match("a", "a") }}'}, on_error: !catch }
      - {activity: {type: echo, input: {value: '{{ json }}'}}, on_error: !catch }
      - {workflow: {function: f, input: '{{ [1] }}'}, on_error: !catch }
      - {workflow: {function: f}, on_error: !catch }
      - {request: {target_workflow_id: x, metadata: text, timeout_sec: 1}, on_error: !catch }
  gives: [TypeError@0, TypeError@0, TypeError@0, TypeError@0, TypeError@0]

- it: names the limit that a value, an id or an expression is over
  context: {nest: []}
  main:
    tasks:
      - {set: [{x: '{{ "x" * 10 ** 9 }}'}], on_error: &limit {catch: true, do: !note '{{ re.findall("CALLBOARD_[A-Z_]+", _["error_message"]) }}'}}
      - {set: [{x: '{{ sum(range(10 ** 12)) }}'}], on_error: *limit}
      - {loop: {in: '{{ range(200) }}', do: {set: [{nest: '{{ [nest] }}'}]}}, on_error: *limit}
      - {emit_event: {target_workflow_id: '{{ "x" * 513 }}'}, on_error: *limit}
  gives: [[CALLBOARD_MAX_VALUE_BYTES], [CALLBOARD_MAX_EXPRESSION_WORK], [CALLBOARD_MAX_NESTING], [CALLBOARD_MAX_RUN_ID_LENGTH]]
