- it: lists the results of a container's children, with null for a skipped one
  main:
    tasks: [{set: [{a: 1}]}, {skip_if: true, set: []}, {set: [], output: {data: null}}, {tasks: []}]
    output: {as: log}
  gives: [{a: 1}, null, null, []]

- it: runs the output of a raise whose condition is false
  main: {raise: {if: false, message: '{{ 1 / 0 }}'}, output: {data: '{{ [_] }}', as: log}}
  gives: [null]

- it: sends an error in a raise's condition past its own handler
  main:
    tasks: [{raise: {if: '{{ 1 }}'}, on_error: {catch: true, do: !note own}}]
    on_error: !catch
  gives: [ConditionTypeError@0]

- it: keeps a message that is not text as the detail
  main:
    tasks:
      - {raise: {message: {code: 7}}, on_error: {catch: true, do: !note '{{ _ }}'}}
      - {raise: , on_error: {catch: true, do: !note '{{ _ }}'}}
  gives:
    - {error_type: WorkflowError, error_message: "{'code': 7}", error_detail: {code: 7}}
    - {error_type: WorkflowError, error_message: '', error_detail: null}

- it: lets a handler raise its error again
  main:
    raise: {error_type: Jam, message: stuck}
    on_error:
      catch: true
      do: {tasks: [!sleep 1, {raise: {error_type: '{{ _["error_type"] }}', message: 'still {{ _["error_message"] }}'}}]}
  fails: Jam
  saying: still stuck

- it: replaces the error with the handler's even without catch
  main: {raise: {error_type: First}, on_error: {do: !fail Second}}
  fails: Second

- it: gives an inner handler its own error until it ends
  main:
    raise: {error_type: Outer}
    on_error:
      catch: true
      do:
        tasks:
          - {raise: {error_type: Inner}, on_error: {catch: true, do: {tasks: [!sleep 1, !note '{{ _["error_type"] }}']}}}
          - {set: [{a: 1}], output: {set: [{_x: '{{ log.append(_) }}'}]}}
          - !note '{{ _["error_type"] }}'
  gives: [Inner, {a: 1}, Outer]

- it: hides a failed container's scope and a failed task's locals from the handler
  main:
    tasks: [{set: [{k@: 1}, {_l: 1}, {x: '{{ 1 / 0 }}'}]}]
    on_error: {catch: true, do: !note '{{ ["k" in __context__, "_l" in __context__] }}'}
  gives: [[false, false]]

- it: lets a handler's signal replace the error
  main:
    loop:
      in: [1, 2, 3, 4]
      do:
        raise: {if: '{{ item % 2 == 0 }}'}
        output: {data: '{{ item }}'}
        on_error: {do: {branches: [{if: '{{ item == 2 }}', do: !raise continue}, {else: , do: !raise break}]}}
    output: {as: log}
  gives: [1, null, 3]

- it: sends an exit in a container's handler to the container around it
  main:
    tasks:
      - {tasks: [!fail Jam], on_error: {catch: true, do: !raise exit}}
      - !note unreached
    output: {set: [{_x: '{{ log.append(_) }}'}]}
  gives: [[]]

- it: carries an exit through a loop and a switch, skipping their output and handlers
  main:
    tasks:
      - !note first
      - loop: {in: [1, 2], do: {switch: {value: 1, default: !raise exit}, output: {set: [{log: switch}]}}}
        output: {set: [{log: loop}]}
        on_error: !catch
      - !note unreached
  gives: [first]

- it: breaks only the nearest loop
  main:
    loop:
      in: [a, b]
      do:
        loop:
          in: '{{ range(10 ** 15) }}'
          foreach: n
          do: {raise: {if: '{{ n == 2 }}', type: break}, output: {data: '{{ item }}{{ n }}'}}
    output: {as: log}
  gives: [[a0, a1], [b0, b1]]

- it: gives null for an unset variable after terminate, and only for that
  context: {known: 1}
  main: {tasks: [{raise: {type: terminate, message: 'at {{ known }}'}}, {set: [{later: 2}]}]}
  output: {known: '{{ known }}', later: '{{ later }}', nested: ['x {{ later }}']}
  gives: {known: 1, later: null, nested: [null], terminate_message: at 1}

- it: still fails on another error in the output after terminate
  main: !raise terminate
  output: '{{ log[3] }}'
  fails: IndexError

- it: gives an empty list for nothing to run, and null under any
  main:
    tasks:
      - loop: {in: [], do: {set: []}}
      - loop: {in: [], execute_mode: parallel, do: {set: []}}
      - loop: {in: [], execute_mode: parallel, join_type: any, do: {set: []}}
      - {props: {execute_mode: parallel, join_type: any}, tasks: []}
      - {props: {join_type: any}, tasks: [{set: []}, {set: []}]}
    output: {as: log}
  gives: [[], [], null, null, [{}, {}]]

- it: loops over keys, characters, pairs and lines
  main:
    loop:
      in: [keys, text, pairs, lines]
      foreach: kind
      do:
        loop:
          in: '{{ {"keys": {"k": 1}, "text": "ab", "pairs": {"k": 1}.items(), "lines": StringIO("x\ny")}[kind] }}'
          index: i
          do: !note '{{ [i, item] }}'
  gives: [[0, k], [0, a], [1, b], [0, [k, 1]], [0, "x\n"], [1, y]]

- it: evaluates a match or a condition only when it is reached
  main:
    tasks:
      - switch:
          value: [1, 2]
          cases:
            - {match: [1, 2], do: !note member}
            - {match: [[1, 2]], do: !note wrapped}
            - {match: '{{ 1 / 0 }}', do: !note never}
      - switch: {value: null, cases: [{match: null, do: !note nothing}]}
      - branches: [{if: false, do: !note a}, {elif: {not: false}, do: !note b}, {elif: '{{ 1 / 0 }}', do: !note c}]
      - {branches: [{if: false, do: !note a}], output: {set: [{_x: '{{ log.append(_) }}'}]}}
  gives: [wrapped, nothing, b, null]

- it: restarts main at a checkpoint with the context but no scoped value
  context: {laps: 0}
  main:
    tasks:
      - !note '{{ [laps, "k" in __context__, __sys_info__["is_continue_as_new"], __sys_info__["workflow_id"]] }}'
      - set: [{laps: '{{ laps + 1 }}'}, {k@: 1}]
      - {skip_if: '{{ laps == 2 }}', checkpoint: {enforce: true}, on_error: !catch }
  gives: [[0, false, false, scene-1], [1, false, true, scene-1]]

- it: builds the context again from the input if a checkpoint does not keep it
  input: {n: 0, xs: []}
  given: {n: 5}
  main:
    skip_if: '{{ __sys_info__["is_continue_as_new"] }}'
    tasks:
      - set: [{n: 6}, {extra: 1}, {_x: '{{ xs.append(1) }}'}]
      - checkpoint: {enforce: true, serialize_context: false}
  output: '{{ [n, xs, "extra" in __context__] }}'
  gives: [5, [], false]

- it: evaluates a checkpoint's flags
  context: {laps: 0}
  main:
    tasks:
      - set: [{laps: '{{ laps + 1 }}'}]
      - checkpoint: {enforce: '{{ laps < 3 }}', serialize_context: '{{ laps > 0 }}'}
  output: '{{ laps }}'
  gives: 3

- it: keeps mail and async children over a checkpoint, and cancels siblings and async activities
  main:
    branches:
      - if: '{{ not __sys_info__["is_continue_as_new"] }}'
        do:
          tasks:
            - !emit kept
            - activity: {type: builtin.delay, input: {duration: 5}, options: {async_mode: true}}
            - workflow:
                mode: async
                contents:
                  - {header: !header late, main: {tasks: [!sleep 9, {emit_event: {event_type: child, target_workflow_id: scene-1}}]}}
            - props: {execute_mode: parallel}
              tasks:
                - tasks: [{set: [{sibling: 1}]}, !sleep 3, !note unreached]
                - tasks: [{set: [{own: 1}]}, {checkpoint: {enforce: true}}]
      - else:
        do:
          loop:
            in: [1, 2, 3]
            do: {wait_for: {event: {}, timeout_sec: 60}, output: {data: '{{ _ and _["event_type"] }}'}}
          output: {as: taken}
  output: '{{ [taken, log, own, "sibling" in __context__] }}'
  gives: [[kept, child, null], [], 1, false]

- it: ignores a checkpoint in a function or an inline child
  functions: {f: {main: {checkpoint: {enforce: true}}, output: f}}
  main:
    tasks:
      - workflow: {function: f}
      - workflow: {contents: [{header: !header c, main: {checkpoint: {enforce: true}}, output: c}]}
    output: {as: log}
  gives: [f, c]

- it: refuses an exit that has only a loop around it
  main: {loop: {in: [1], do: !raise exit}}
  refused: "'exit' must be inside"

- it: refuses a break in the handler of the loop that it would leave
  main: {loop: {in: [1], do: {set: []}}, on_error: {do: !raise break}}
  refused: "'break' must be inside"
