- it: shows the old state until on_enter, and the event in every callback
  events: [[1, go, 7]]
  main:
    task_name: door
    state_machine:
      initial_state: a
      states:
        - {name: a, on_exit: &where !note '{{ [__sys_info__["state_machine"]["current_state"], event["data"]] }}'}
        - {name: b, is_terminal: true, on_enter: *where, on_exit: !note never}
      transitions: [{from_state: [a], to_state: b, trigger: {event_type: go, action: *where}}]
    output: {set: [{_x: '{{ log.extend([_, "state_machine" in __sys_info__]) }}'}]}
  gives: [[a, 7], [a, 7], [b, 7], b, false]

- it: ends at once in a terminal initial state
  main:
    state_machine:
      initial_state: a
      states: [{name: a, is_terminal: true, on_enter: !note '{{ __sys_info__["state_machine"] }}'}, {name: b}]
      transitions: [{to_state: b}]
  gives: [{name: unnamed_state_machine, current_state: a, checkpointed_from_state: null, resumed_from_state: null}]

- it: hides the containers around a machine from its callbacks, but not from its own fields
  events: [[1, go, null, side]]
  main:
    tasks:
      - set: [{topic@: side}]
      - state_machine:
          initial_state: a
          event_source_topic: '{{ topic }}'
          states: [{name: a}, {name: b, is_terminal: true, on_enter: !note '{{ "topic" in __context__ }}'}]
          transitions: [{to_state: b, trigger: {event_type: go}}]
  gives: [false]

- it: lets events that come during a callback meet the next state
  events: [[1, go], [2, go]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: b}, {name: c}, {name: d, is_terminal: true, on_enter: !timed d}]
      transitions:
        - {from_state: a, to_state: b, trigger: {event_type: go, action: {tasks: [!sleep 5, !emit own]}}}
        - {from_state: b, to_state: c, trigger: {event_type: go}}
        - {from_state: c, to_state: d, trigger: {event_type: own}}
  gives: [d@6]

- it: evaluates an event type again for each event, in its place among the others
  context: {wanted: null}
  events: [[1, red], [2, pick, red], [3, red], [4, pick, null], [5, red], [6, stop]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: z, is_terminal: true}]
      transitions:
        - {from_state: [], trigger: {event_type: red, action: !timed global}}
        - {from_state: a, trigger: {event_type: '{{ wanted }}', action: !timed computed}}
        - {from_state: a, trigger: {event_type: pick, action: {set: [{wanted: '{{ event["data"] }}'}]}}}
        - {to_state: z, trigger: {event_type: stop}}
  gives: [global@1, computed@3, global@5]

- it: goes round a cycle of automatic transitions without a limit
  context: {n: 0}
  main:
    state_machine:
      initial_state: a
      states: [{name: a, on_enter: {set: [{n: '{{ n + 1 }}'}]}}, {name: z, is_terminal: true}]
      transitions:
        - {to_state: a, trigger: {}}
        - {from_state: a, to_state: z, trigger: {condition: '{{ n == 120 }}'}}
  output: '{{ n }}'
  gives: 120

- it: lets machines share a topic, each taking what the other passes over
  events: [[1, left], [2, right], [3, noise], [4, left], [20, stop], [21, stop]]
  main:
    tasks:
      - loop:
          in: [left, right]
          execute_mode: parallel
          do:
            tasks:
              - set: [{side: '{{ item }}'}]
              - state_machine:
                  initial_state: a
                  states: [{name: a}, {name: z, is_terminal: true}]
                  transitions:
                    - trigger: {event_type: '{{ side }}', action: {tasks: [!timed '{{ side }}', !sleep 5]}}
                    - {to_state: z, trigger: {event_type: stop, action: !timed '{{ side }} stops'}}
      - {wait_for: {event: {}, timeout_sec: 0}, output: {set: [{_x: '{{ log.append(_) }}'}]}}
  gives: [left@1, right@2, left@6, right stops@20, left stops@21, null]

- it: lets a waiting task take what a machine passes over, and drops it otherwise
  events: [[1, bell, 1], [3, bell, 2], [4, stop]]
  main:
    props: {execute_mode: parallel}
    tasks:
      - state_machine: {initial_state: a, states: [{name: a}, {name: z, is_terminal: true}], transitions: [{to_state: z, trigger: {event_type: stop}}]}
      - tasks: [!sleep 2, {wait_for: {event: {event_type: bell}}, output: {data: '{{ _["data"] }}', as: log}}]
  gives: 2

- it: lets a wait in a callback take an event before the machine sees it
  events: [[1, go], [2, stop], [3, bell], [4, stop]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: z, is_terminal: true}]
      transitions:
        - trigger: {event_type: go, action: {tasks: [!await bell, !timed '{{ event["event_type"] }}']}}
        - trigger: {event_type: bell, action: !note never}
        - {to_state: z, trigger: {event_type: stop, action: !timed stop}}
  gives: [go@3, stop@3]

- it: hands the outer machine what a nested one passed over, timers included
  events: [[1, go], [2, outer], [9, inner]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 5}, {name: z, is_terminal: true}]
      transitions:
        - trigger:
            event_type: go
            action:
              tasks:
                - state_machine:
                    initial_state: x
                    states: [{name: x, on_enter: !note '{{ event }}'}, {name: y, is_terminal: true}]
                    transitions:
                      - {to_state: y, trigger: {event_type: inner}}
                      - trigger: {event_type: sys.timer, action: !note stolen}
                - !timed '{{ event["event_type"] }}'
        - trigger: {event_type: outer, action: !timed outer}
        - {to_state: z, trigger: {event_type: sys.timer, action: !timed timer}}
  gives: [null, go@9, outer@9, timer@9]

- it: fires timers that are due together in declared order, the unnamed one first
  main:
    state_machine:
      initial_state: a
      states:
        - {name: a, timers: [{name: fast, timeout_sec: 2}, {name: slow, timeout_sec: 4}], timeout_sec: 4, max_timeout_attempts: 2}
        - {name: z, is_terminal: true}
      transitions:
        - {to_state: z, trigger: {event_type: sys.timer.final, action: !timed '{{ event["data"]["retry_count"] }}'}}
        - trigger: {event_type: '{{ event["event_type"] }}', action: !timed '{{ event["data"]["timer_name"] }}'}
  gives: [fast@2, None@4, fast@4, slow@4, fast@6, None@8, 2@8]

- it: queues timer events with other events by time, and puts final ahead of them
  events: [[1, slow], [2, note, early], [4, note, late], [30, stop]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timers: [{name: t, timeout_sec: 3, max_timeout_attempts: 1}]}, {name: z, is_terminal: true}]
      transitions:
        - trigger: {event_type: slow, action: !sleep 9}
        - trigger: {event_type: note, action: !timed '{{ event["data"] }}'}
        - trigger: {event_type: sys.timer.t, action: !timed tick}
        - trigger: {event_type: sys.timer.t.final, action: !timed final}
        - {to_state: z, trigger: {event_type: stop}}
  gives: [early@10, tick@10, final@10, late@10]

- it: removes a due timer when the state is left, and shows it to no wait
  events: [[1, slow], [2, go]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 3}, {name: b, timeout_sec: 100}, {name: z, is_terminal: true}]
      transitions:
        - trigger: {event_type: slow, action: {wait_for: {event: {event_type: sys.timer}, timeout_sec: 9}}}
        - {to_state: b, trigger: {event_type: go}}
        - {to_state: z, trigger: {event_type: sys.timer, action: !timed '{{ event["data"]["state_name"] }}'}}
  gives: [b@110]

- it: evaluates a timer's length at every arming
  context: {pause: 1}
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: '{{ pause }}'}]
      transitions:
        - trigger:
            event_type: sys.timer
            action: {tasks: [!timed '{{ event["data"]["timeout_sec"] }}', {set: [{pause: '{{ pause * 2 % 8 }}'}]}]}
    on_error: !catch
  gives: [1@1, 2@3, 4@7, ValueError@7]

- it: fails when the condition on final is false
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 2, max_timeout_attempts: 2}]
      transitions: [{trigger: {event_type: sys.timer.final, condition: false}}]
    on_error: !catch
  gives: [StateTimeoutRetriesExhaustedError@4]

- it: cancels a running callback at the machine's timeout, past the callback's handler
  main:
    state_machine:
      initial_state: a
      timeout_sec: '{{ 2 + 3 }}'
      states:
        - name: a
          on_enter: {tasks: [{set: [{kept: 1}]}, {props: {execute_mode: parallel}, tasks: [!sleep 9, !sleep 9]}], on_error: {catch: true}}
          on_exit: !note never
    on_error: !catch
  output: '{{ log + [kept] }}'
  gives: [StateMachineTimeoutError@5, 1]

- it: lets the outer machine's timeout end a nested one
  main:
    state_machine:
      initial_state: a
      timeout_sec: 5
      states: [{name: a, on_enter: {state_machine: {initial_state: x, timeout_sec: 9, states: [{name: x, timeout_sec: 1}]}, on_error: !catch }}]
    on_error: {catch: true, do: !timed outer}
  gives: [outer@5]

- it: goes on with a transition whose action handles its own error, and fails on a condition that is no bool
  events: [[1, go], [2, go]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: b, on_enter: !note b}]
      transitions:
        - {from_state: a, to_state: b, trigger: {event_type: go, action: {raise: {error_type: Jam}, on_error: !catch }}}
        - {from_state: b, trigger: {event_type: go, condition: '{{ event["data"] }}'}}
    on_error: !catch
  gives: [Jam@1, b, ConditionTypeError@2]

- it: ends the workflow at a terminate in a callback
  main:
    tasks:
      - state_machine: {initial_state: a, states: [{name: a, on_enter: !raise terminate}]}
      - !note never
  gives: {result: [], terminate_message: ''}

- it: refuses a break that would leave a callback
  main: {loop: {in: [1], do: {state_machine: {initial_state: a, states: [{name: a, on_enter: !raise break}]}}}}
  refused: "'break' must be inside"

- it: counts toward a checkpoint the events that matched and left the state as it was
  events: [[1, noise], [2, denied], [3, again], [4, look], [5, look], [6, stop]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a, on_enter: !timed enter, checkpoint_policy: {event_count: 3, enforce: true}}, {name: z, is_terminal: true}]
      transitions:
        - trigger: {event_type: denied, condition: false}
        - {to_state: a, trigger: {event_type: again}}
        - trigger:
            event_type: look
            action: !note '{{ [__sys_info__["is_continue_as_new"], __sys_info__["state_machine"]["resumed_from_state"]] }}'
        - {to_state: z, trigger: {event_type: stop}}
  gives: [enter@0, enter@3, [false, null], [true, a]]

- it: restarts timers at a checkpoint, but not the machine's deadline or automatic transitions
  main:
    state_machine:
      initial_state: a
      timeout_sec: 12
      states: [{name: a, timeout_sec: 2, checkpoint_policy: {timeout_sec: 5, enforce: true}}, {name: z, is_terminal: true}]
      transitions:
        - {to_state: z, trigger: {condition: '{{ __sys_info__["is_continue_as_new"] }}'}}
        - trigger: {event_type: sys.timer, action: !timed '{{ event["data"]["retry_count"] }}'}
    on_error: !catch
  gives: [0@2, 1@4, 0@7, 1@9, StateMachineTimeoutError@12]

- it: starts again in the initial state without auto_resume, here with a new context
  input: {n: 1}
  events: [[1, add]]
  main:
    state_machine:
      initial_state: init
      states:
        - {name: init, on_enter: !note '{{ [n, *list(__sys_info__["state_machine"].values())[2:]] }}'}
        - {name: busy, checkpoint_policy: {event_count: 1, enforce: true, auto_resume: false, serialize_context: false}}
        - {name: z, is_terminal: true}
      transitions:
        - {from_state: init, to_state: z, trigger: {condition: '{{ __sys_info__["is_continue_as_new"] }}'}}
        - {from_state: init, to_state: busy}
        - trigger: {event_type: add, action: {set: [{n: 2}]}}
  gives: [[1, busy, null]]

- it: waits with a checkpoint until the machine is at rest
  events: [[1, slow], [12, stop]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a, checkpoint_policy: {timeout_sec: 5, enforce: true}}, {name: z, is_terminal: true}]
      transitions:
        - trigger: {event_type: slow, action: {tasks: [!sleep 9, &restarted !timed '{{ __sys_info__["is_continue_as_new"] }}']}}
        - {to_state: z, trigger: {event_type: stop, action: *restarted}}
  gives: [False@10, True@12]
