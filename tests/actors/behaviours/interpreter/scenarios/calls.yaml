- it: hands an activity its input and takes its result
  main: {activity: {type: echo, input: '{{ {"value": {"k#": [1]} } }}'}, output: {as: log}}
  gives: {k#: [1]}

- it: pauses between attempts by the backoff, up to its cap
  main:
    tasks:
      - activity:
          type: flaky
          input: {failures: 4}
          options: {retry_policy: {max_attempts: 0, initial_interval_sec: 2, backoff_coefficient: 3, maximum_interval_sec: 20}}
        output: {as: attempt}
      - !timed '{{ attempt }}'
  gives: [5@46]

- it: evaluates the input once for all attempts, and raises only the last failure
  main:
    activity: {type: flaky, input: {failures: '{{ log.append("once") or 9 }}'}}
    on_error: {catch: true, do: !timed '{{ _["error_message"] }}'}
  gives: [once, attempt 3 slipped@3]

- it: ends all attempts at the overall limit, even during a pause
  main:
    activity:
      type: flaky
      input: {failures: 99}
      options: {retry_policy: {max_attempts: 0, schedule_to_close_timeout_sec: 10}}
    on_error: !catch
  gives: [TimeoutError@10]

- it: does not retry a listed error type or bad input
  main:
    tasks:
      - activity: {type: flaky, input: {failures: 9}, options: {retry_policy: {non_retryable_error_types: [Slipped]}}}
        on_error: !catch
      - {activity: {type: flaky, input: '{{ {"failurs": 1} }}'}, on_error: !catch }
      - {activity: {type: builtin.delay, input: {duration: '{{ "soon" }}'}, options: {retry_policy: {max_attempts: 3}}}, on_error: !catch }
  gives: [Slipped@0, ValidationError@0, ValueError@0]

- it: evaluates the header's policy in each task's scope, also in functions but not in other documents
  header:
    schema_version: 2.0.0
    workflow_name: scene
    metadata: {default_activity_retry_policy: {max_attempts: '{{ tries }}'}}
  functions: {f: {input: {tries: 4}, main: &slip {activity: {type: flaky, input: {failures: 9}}}}}
  main:
    tasks:
      - {loop: {in: [2], foreach: tries, do: *slip}, on_error: &tell {catch: true, do: !note '{{ _["error_message"] }}'}}
      - {workflow: {function: f}, on_error: *tell}
      - {workflow: {contents: [{header: !header c, main: *slip}]}, on_error: *tell}
  gives: [attempt 2 slipped, attempt 4 slipped, attempt 3 slipped]

- it: fails a task whose policy gives no number
  main: {activity: {type: echo, options: {retry_policy: {timeout_sec: '{{ "3" }}'}}}}
  fails: TypeError
  saying: timeout_sec

- it: runs delays and now on the workflow clock
  main:
    tasks:
      - activity: {type: builtin.delay, input: {duration: 1h30m}}
      - activity: {type: builtin.delay, input: {duration: 0}}
      - activity: {type: builtin.delay}
      - {activity: {type: builtin.now}, output: {data: '{{ (_ - began).seconds }}'}}
    output: {as: log}
  gives: [true, true, null, 5400]

- it: bounds each attempt of a delay by a stated time limit
  main:
    activity: {type: builtin.delay, input: {duration: 1m}, options: {retry_policy: {timeout_sec: 5, max_attempts: 2}}}
    on_error: !catch
  gives: [TimeoutError@11]

- it: reports an async activity once, after its retries, though its container has ended
  main:
    tasks:
      - tasks: [{activity: {type: flaky, input: {failures: 2}, options: {async_mode: true, async_event_topic: '{{ "jobs" }}'}}, output: {as: token}}]
      - {wait_for: {event: {topic: jobs}}, output: {as: done}}
      - {wait_for: {event: {topic: jobs}, timeout_sec: 60}, output: {as: again}}
  output:
    - '{{ [token.split(":")[:2], done["event_type"] == token, done["data"], again] }}'
    - '{{ [done["metadata"]["run_id"] == token.split(":")[2], "error" in done["metadata"], done["source"]] }}'
  gives: [[[async-activity, flaky], true, 3, null], [true, false, scene-1]]

- it: fails the starting task only for an error in an async activity's input
  main: {activity: {type: echo, input: {value: '{{ nobody }}'}, options: {async_mode: true}}}
  fails: NameError

- it: evaluates async_mode
  main:
    loop:
      in: [true, false]
      do: {activity: {type: echo, input: {value: direct}, options: {async_mode: '{{ item }}'}}, output: {data: '{{ _[:6] }}'}}
    output: {as: log}
  gives: [async-, direct]

- it: gives each call of a function its own defaults and a copy of its input
  context: {mine: [0]}
  functions:
    f: {input: {xs: []}, main: {set: [{_x: '{{ xs.append(1) }}'}]}, output: '{{ xs }}'}
  main:
    tasks: [{workflow: {function: f}}, {workflow: {function: f}}, {workflow: {function: f, input: {xs: '{{ mine }}'}}}]
    output: {as: log}
  output: '{{ log + [mine] }}'
  gives: [[1], [1], [0, 1], [0]]

- it: lets parallel children call one function at once
  functions: {f: {main: !sleep '{{ n }}', output: '{{ n }}'}}
  main:
    loop: {in: [2, 1], execute_mode: parallel, do: {workflow: {function: f, input: {n: '{{ item }}'}}}}
    output: {as: log}
  gives: [2, 1]

- it: ends only the function at a terminate
  functions: {f: {main: {raise: {type: terminate, message: enough}}, output: 1}}
  main: {workflow: {function: f}, output: {as: log}}
  gives: {result: 1, terminate_message: enough}

- it: fails functions that call each other in a ring
  functions: {f: {main: {workflow: {function: g}}}, g: {main: {workflow: {function: f}}}}
  main: {workflow: {function: f}}
  fails: RecursionError

- it: passes on a child's error whole, in every mode that waits
  main:
    tasks:
      - workflow: {contents: &broken [{header: !header c, main: {raise: {error_type: Jam, message: [1]}}}]}
        on_error: &whole {catch: true, do: !note '{{ list(_.values()) }}'}
      - {workflow: {contents: *broken, mode: sync}, on_error: *whole}
  gives: [[Jam, '[1]', [1]], [Jam, '[1]', [1]]]

- it: starts a retried sync child afresh, and hides its timeout from its handlers
  main:
    tasks:
      - workflow:
          mode: sync
          options: {retry_policy: {timeout_sec: 5, max_attempts: 2}}
          contents:
            - header: !header c
              main:
                tasks: [{emit_event: {target_workflow_id: scene-1}}, !sleep 9]
                on_error: {do: {emit_event: {target_workflow_id: scene-1}}}
        on_error: !catch
      - loop: {in: [1, 2, 3], do: {wait_for: {event: {}, timeout_sec: 60}, output: {data: '{{ _ and _["source"] }}'}}}
        output: {as: sources}
  output: '{{ log + [sources[0] != sources[1], sources[2]] }}'
  gives: [TimeoutError@11, true, null]

- it: ignores the policy of an inline child
  main:
    tasks:
      - workflow: {options: {retry_policy: {timeout_sec: 1}}, contents: [{header: !header c, main: !sleep 9}]}
      - !timed done
  gives: [done@9]

- it: cancels an async child when its parent fails, and leaves a detached one
  main:
    tasks:
      - workflow:
          mode: sync
          contents:
            - header: !header parent
              main:
                tasks:
                  - workflow: {ref: caller, mode: async, input: {name: async}}
                  - workflow: {ref: caller, mode: detached, input: {name: detached}}
                  - !fail Jam
            - header: !header caller
              main: {tasks: [!sleep 5, {emit_event: {event_type: '{{ name }}', target_workflow_id: scene-1}}]}
        on_error: !catch
      - loop: {in: [1, 2], do: {wait_for: {event: {}, timeout_sec: 60}, output: {data: '{{ _ and _["event_type"] }}'}}}
        output: {as: heard}
  output: '{{ log + heard }}'
  gives: [Jam@0, detached, null]

- it: gives children from parallel iterations different ids
  main:
    loop:
      in: [1, 2, 3]
      execute_mode: parallel
      do: {workflow: {mode: sync, contents: [{header: !header c, main: {set: []}, output: '{{ __sys_info__["workflow_id"] }}'}]}}
    output: {data: '{{ len(set(_)) }}', as: log}
  gives: 3

- it: tells a child who called it
  main:
    workflow:
      contents:
        - {header: !header middle, main: {workflow: {ref: leaf, mode: sync}, output: {as: it}}, output: '{{ it }}'}
        - {header: !header leaf, main: {set: []}, output: '{{ [__sys_info__["wfspec_name"], __sys_info__["wfspec_callstack"]] }}'}
    output: {as: log}
  gives: [leaf, [scene, middle]]

- it: evaluates contents_yaml before reading it, and finds later texts by ref
  context:
    helper#literal: "{header: {schema_version: 2.0.0, workflow_name: b}, main: {set: []}, output: '{{ n * 2 }}'}"
    n: 4
    tail#literal: "output: '{{ got }}'"
  main:
    workflow:
      mode: sync
      contents_yaml:
        - |
          header: {schema_version: 2.0.0, workflow_name: a}
          main: {workflow: {ref: b, input: {n: {{ n }} } }, output: {as: got} }
          {{ tail }}
        - '{{ helper }}'
    output: {as: log}
  gives: 8

- it: fails the calling task, in any mode, for a child that cannot be found or read
  main:
    tasks:
      - {workflow: {ref: nowhere, mode: async}, on_error: !catch }
      - {workflow: {contents_yaml: 'main: ['}, on_error: !catch }
      - {workflow: {contents_yaml: 'main: {set: []}', mode: detached}, on_error: !catch }
  gives: [WorkflowSpecError@0, WorkflowSpecError@0, WorkflowSpecError@0]

- it: lets a document call itself, down to the nesting limit
  input: {n: 0}
  main:
    workflow: {ref: scene, input: {n: '{{ n + 1 }}'}}
    output: {as: deepest}
    on_error: {catch: true, do: {set: [{deepest: '{{ [n, _["error_type"]] }}'}]}}
  output: '{{ deepest }}'
  gives: [100, RecursionError]

- it: picks the highest version that fits, compared as numbers
  files:
    old: {package: till 1.9.0, till.yaml: &till {header: !header till, main: {set: []}, output: '{{ __sys_info__["wfspec_version"] }}'}}
    newer: {package: till 1.10.0, till.yaml: *till}
    newest: {package: till 2.0.0, till.yaml: *till}
  main:
    loop:
      in: [till, 1.*/till, till/1.9.0/till, /default/till/*/till, {name: till/till, version: '1.*'}, till/3.*/till, /other/till]
      do: {workflow: {ref: '{{ item }}'}, on_error: {catch: true, do: {set: [{_type: '{{ _["error_type"] }}'}], output: {data: '{{ _type }}'}}}}
    output: {as: log}
  gives: [2.0.0, 1.10.0, 1.9.0, 2.0.0, 1.10.0, WorkflowSpecError, WorkflowSpecError]

- it: seeks a bare name in the caller's package, and elsewhere only if it is unique
  files:
    bar:
      package: bar 1.0.0
      bar.yaml: {header: !header bar, main: {workflow: {ref: menu}, output: {as: it}}, output: '{{ it }}'}
      menu.yaml: {header: !header menu, main: {set: []}, output: drinks}
    cafe:
      package: cafe 1.0.0
      cafe.yaml: {header: !header cafe, main: {workflow: {ref: hours}, output: {as: it}}, output: '{{ it }}'}
      menu.yaml: {header: !header menu, main: {set: []}, output: cakes}
    hours.yaml: {header: !header hours, main: {set: []}, output: nine to five}
  main:
    loop:
      in: [bar, cafe, cafe/menu, menu]
      do: {workflow: {ref: '{{ item }}'}, on_error: {catch: true, do: {set: [{_type: '{{ _["error_type"] }}'}], output: {data: '{{ _type }}'}}}}
    output: {as: log}
  gives: [drinks, nine to five, cakes, WorkflowSpecError]

- it: hides a published workflow behind a later entry of contents
  files: {menu.yaml: {header: !header menu, main: {set: []}, output: published}}
  main:
    tasks:
      - workflow:
          contents:
            - {header: !header a, main: {workflow: {ref: menu}, output: {as: it}}, output: '{{ it }}'}
            - {header: !header menu, main: {set: []}, output: embedded}
      - workflow: {ref: menu}
    output: {as: log}
  gives: [embedded, published]

- it: takes an activity's type from an expression, but neither an unknown one nor the shell
  main:
    loop:
      in: [delay, dilay, '']
      do:
        tasks:
          - activity: {type: '{{ "builtin." + item if item else "shell.run" }}', input: {duration: 5}}
            on_error: !catch
  gives: [WorkflowSpecError@5, PermissionError@5]
