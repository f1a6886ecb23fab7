- it: goes on in a sequence from the task that failed, with its variables
  retries: 1
  main:
    tasks:
      - set: [{mine@: kept}]
      - !work a
      - !down b
      - !timed '{{ mine }}'
      - !work c
  finished: [a, b, c]
  gives: [kept@1]

- it: goes on in a loop, with the results so far, however often it fails
  retries: 3
  main:
    loop: {in: [0, 1, 2], do: {activity: {type: work, input: {name: 'w{{ item }}', fails: '{{ item }}'}}}}
    output: {as: log}
  answers: [null, null, null]
  finished: [w0, w1, w2]
  gives: [w0, w1, w2]

- it: fails again while the cause remains
  retries: 2
  main: {tasks: [!work a, !fail Stubborn]}
  finished: [a]
  fails: Stubborn

- it: gives the task all of its attempts again
  retries: 1
  main:
    activity: {type: work, input: {name: a, fails: 3}, options: {retry_policy: {max_attempts: 2}}}
  finished: [a]
  gives: []

- it: calls an activity again if its output failed, since it may give a better result
  retries: 1
  main:
    activity: {type: builtin.now}
    output: {set: [{log: '{{ [1 // (_ - began).seconds] }}'}]}
  gives: [1]

- it: is refused for a run that is running or did not fail
  orders: [[1, retry], [3, retry]]
  main: !sleep 2
  answers: [is running, has ended (completed)]
  gives: []

- it: is refused for a run that an operator cancelled
  orders: [[1, cancel], [2, retry]]
  main: !sleep 9
  answers: [null, has ended (cancelled)]
  fails: Cancelled

- it: is refused if the failure was in an output over finished work
  retries: 1
  functions: {f: {main: {tasks: [!work a, !raise terminate]}, output: '{{ 1 / 0 }}'}}
  main: {workflow: {function: f}}
  answers: [would fail there again]
  finished: [a]
  fails: ZeroDivisionError

- it: brings parallel siblings back in every kind of wait, with their deadlines
  retries: 1
  events: [[0.5, lost], [4, go], [5, open, null, door], [6, set_facts, {lit: true}, lamp]]
  main:
    props: {execute_mode: parallel}
    tasks:
      - tasks: [!work done, {set: [{early: 1}]}]
      - tasks: [!sleep 2, !timed slept]
      - tasks: [{activity: {type: builtin.delay, input: {duration: 3}}}, !timed delayed]
      - tasks: [{set: [{held: 2}]}, !await go, !timed 'heard {{ held }}']
      - state_machine:
          event_source_topic: door
          initial_state: a
          states: [{name: a, on_enter: !work entered}, {name: z, is_terminal: true, on_enter: !timed opened}]
          transitions: [{to_state: z, trigger: {event_type: open}}]
      - rules_engine:
          input: {keep_alive: true, fact_source_topic: lamp, terminate_facts: [seen]}
          rules: [{id: r, if: {with_facts: [lit], expression: '{{ lit is True }}'}, then: {set_facts: [{seen: 1}], actions: [!timed lit]}}]
      - tasks:
          - activity: {type: flaky, input: {failures: 1}, options: {retry_policy: {initial_interval_sec: 7}}}
          - !timed paused
      - tasks: [!sleep 0.25, !down broken, !timed 'mended {{ early }}']
  finished: [done, entered, broken]
  gives: [mended 1@1.25, slept@2, delayed@3, heard 2@4, opened@5, lit@6, paused@7]

- it: keeps a result that came just after the failure, and makes again an attempt that was cut off
  retries: 1
  main:
    props: {execute_mode: parallel}
    tasks: [{activity: {type: work, input: {name: a, hangs: 1}}}, !down b, !work c]
    output: {as: log}
  finished: [a, b, c]
  gives: [a, b, c]

- it: keeps a result that came while a handler was at work
  retries: 1
  main:
    props: {execute_mode: parallel}
    tasks: [!down a, !work b]
    on_error: {do: !sleep 5}
  finished: [a, b]
  gives: []

- it: fires at once a timer that came due while the run lay failed
  orders: [[60, retry]]
  main:
    props: {execute_mode: parallel}
    tasks: [{tasks: [!sleep 10, !timed late]}, !down a]
  gives: [late@60]

- it: starts the parallel children that the failure had forestalled
  retries: 1
  main:
    loop:
      in: [a, b, c]
      execute_mode: parallel
      do: {tasks: [{raise: {if: '{{ item == "b" and now() == began }}'}}, !work '{{ item }}']}
  finished: [a, b, c]
  gives: []

- it: runs a race again, each child from where it failed
  retries: 1
  main:
    props: {execute_mode: parallel, join_type: any}
    tasks:
      - tasks: [!work a, !down b, !sleep 1, !note first]
      - tasks: [!work c, !sleep 3, {activity: {type: work, input: {name: d, fails: 9}}}]
  finished: [a, b, c]
  gives: [first]

- it: asks a request again that had no reply
  retries: 1
  main:
    props: {execute_mode: parallel}
    tasks:
      - request: {target_workflow_id: scene-1, topic: ask, timeout_sec: 9}
        output: {set: [{log: '{{ [_["data"]] }}'}]}
      - tasks:
          - wait_for: {event: {topic: ask}}
          - !down a
          - {wait_for: {event: {topic: ask}}, output: {as: asked@}}
          - emit_event: {reply_to: '{{ asked }}', data: second}
  gives: [second]

- it: keeps untaken events for the retry
  retries: 1
  events: [[1, go]]
  main: {tasks: [!sleep 2, !down a, !await go, !timed taken]}
  dead: []
  gives: [taken@3]

- it: goes back to the task that failed, and not to the handler that let the error go on
  retries: 1
  main:
    tasks: [!work a, !down b, !note b]
    on_error: {do: {tasks: [!work alarm, !note alarm]}}
  finished: [a, alarm, b]
  gives: [alarm, b]

- it: finishes a handler that failed, and then fails with the first error
  retries: 2
  main:
    tasks: [!down a, !timed a]
    on_error: {do: {tasks: [!work first, !down second, !timed handled]}}
  finished: [a, first, second]
  gives: [handled@1, a@2]

- it: goes on inside functions and inline children
  retries: 2
  functions:
    f: {main: {tasks: [{set: [{n: '{{ n + 1 }}'}]}, !down f]}, output: '{{ n }}'}
  main:
    tasks:
      - {workflow: {function: f, input: {n: 1}}, output: {as: n}}
      - workflow:
          input: {n: '{{ n }}'}
          contents: [{header: !header c, main: {tasks: [!work c1, !down c2]}, output: '{{ n * 10 }}'}]
        output: {as: log}
  finished: [f, c1, c2]
  gives: 20

- it: goes on inside the sync children that failed or were cancelled, at any depth
  retries: 1
  main:
    props: {execute_mode: parallel}
    tasks:
      - workflow:
          mode: sync
          contents: [{header: !header c, main: {tasks: [!work c1, !sleep 2, !down c2]}, output: mended}]
      - workflow:
          mode: sync
          contents:
            - header: !header d
              output: resumed
              main: {workflow: {mode: sync, contents: [{header: !header e, main: {tasks: [!work e1, !sleep 9, !work e2]}}]}}
    output: {as: log}
  finished: [c1, c2, e1, e2]
  gives: [mended, resumed]

- it: starts afresh a sync child that has compensated
  retries: 1
  main:
    props: {execute_mode: parallel}
    tasks:
      - tasks: [!sleep 1, !down a]
      - workflow:
          mode: sync
          contents:
            - header: {schema_version: 2.0.0, workflow_name: c, metadata: {on_cancel: undo}}
              functions: {undo: {main: {tasks: [!sleep 5, !work undone]}}}
              main: {tasks: [!work booked, !sleep 9]}
  finished: [a, booked, undone, booked]
  gives: []

- it: gives a child that ran out of time more of it
  retries: 1
  main:
    workflow:
      mode: sync
      options: {retry_policy: {timeout_sec: 4}}
      contents: [{header: !header c, main: {tasks: [!work a, !sleep 7]}}]
  finished: [a]
  gives: []

- it: takes a child's error for an error, whatever its name
  main:
    workflow: {mode: sync, contents: [{header: !header c, main: !fail Cancelled}]}
  fails: Cancelled

- it: brings back async children and async activities
  retries: 1
  main:
    tasks:
      - workflow:
          mode: async
          contents:
            - header: !header c
              main: {tasks: [!work c1, !sleep 5, {emit_event: {target_workflow_id: scene-1, event_type: back}}]}
      - {activity: {type: builtin.delay, input: {duration: 7}, options: {async_mode: true}}, output: {as: slow}}
      - !sleep 1
      - {activity: {type: work, input: {name: h, hangs: 1}, options: {async_mode: true}}, output: {as: cut}}
      - !down a
      - tasks: [!await '{{ cut }}', !timed cut, !await back, !timed child, !await '{{ slow }}', !timed slow]
  finished: [c1, h, a]
  gives: [cut@2, child@5, slow@7]

- it: goes on in a machine's callback, with its event, and makes dead letters of the untaken ones
  retries: 3
  events: [[1, go, 7], [1, untaken]]
  main:
    state_machine:
      initial_state: a
      states:
        - {name: a, on_exit: {tasks: [!note exit, !sleep 1, !down x]}}
        - {name: z, is_terminal: true, on_enter: {tasks: [!down n, !note '{{ event["data"] }}']}}
      transitions: [{to_state: z, trigger: {event_type: go, action: {tasks: [!note action, !down t]}}}]
  finished: [x, t, n]
  dead: [untaken]
  gives: [exit, action, 7]

- it: skips the event that made a condition fail, and keeps the state's timers
  retries: 1
  events: [[1, go, bad]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 10, on_enter: !note entered}, {name: z, is_terminal: true, on_enter: !timed z}]
      transitions:
        - {to_state: z, trigger: {event_type: go, condition: '{{ event["data"] > 1 }}'}}
        - {to_state: z, trigger: {event_type: sys.timer}}
  dead: [go]
  gives: [entered, z@10]

- it: starts afresh only the timer that ran out of attempts
  retries: 1
  main:
    state_machine:
      initial_state: a
      states:
        - {name: a, timeout_sec: 3, max_timeout_attempts: 2, timers: [{name: end, timeout_sec: 11}]}
        - {name: z, is_terminal: true, on_enter: !timed z}
      transitions:
        - trigger: {event_type: sys.timer, action: !timed '{{ event["data"]["retry_count"] }}'}
        - {to_state: z, trigger: {event_type: sys.timer.end}}
  gives: [0@3, 1@6, 0@10, z@11]

- it: gives a machine that timed out its time again, and finishes the callback that was cut short
  retries: 2
  events: [[9, go]]
  main:
    state_machine:
      initial_state: a
      timeout_sec: 3
      states:
        - {name: a, on_enter: {tasks: [!work first, !sleep 5, !timed second]}}
        - {name: z, is_terminal: true, on_enter: !timed z}
      transitions: [{to_state: z, trigger: {event_type: go}}]
  finished: [first]
  gives: [second@5, z@9]

- it: does not take a machine that lost a race for the cause of a later failure
  events: [[1, spare, null, other]]
  main:
    tasks:
      - props: {execute_mode: parallel, join_type: any}
        tasks: [{state_machine: {initial_state: a, states: [{name: a, on_enter: !fail Lost}]}}, !sleep 2]
      - !fail Later
  dead: []
  fails: Later
