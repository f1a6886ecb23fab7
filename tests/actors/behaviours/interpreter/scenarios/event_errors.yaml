- it: puts back the state, the context and scoped variables, also those changed in place
  metadata: &forgiving {on_event_error: dead_letter}
  context: {count: 0, nested: {list: [1]}}
  events: [[1, good], [2, bad], [3, good], [4, stop]]
  main:
    state_machine:
      initial_state: a
      states:
        - {name: a, on_enter: {set: [{mine@: [first]}]}}
        - {name: b, on_enter: {tasks: [!sleep 0.5, !fail Broken]}}
        - {name: z, is_terminal: true, on_enter: !note '{{ [count, nested, mine, "fresh" in __context__] }}'}
      transitions:
        - {from_state: a, trigger: {event_type: good, action: {set: [{count: '{{ count + 1 }}'}]}}}
        - from_state: a
          to_state: b
          trigger:
            event_type: bad
            action:
              set:
                - count: 99
                - fresh: 1
                - log: '{{ log + ["added"] }}'
                - _a: '{{ mine.append(2) }}'
                - popped: '{{ nested["list"].pop() }}'
                - '{{ nested["key"] }}': 1
        - {from_state: a, to_state: z, trigger: {event_type: stop}}
  dead: [bad]
  gives: [[2, {list: [1]}, [first], false]]

- it: puts back what parallel children of the action wrote
  metadata: *forgiving
  context: {count: 0}
  events: [[1, bad]]
  output: '{{ [count, log] }}'
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 5}, {name: z, is_terminal: true}]
      transitions:
        - trigger:
            event_type: bad
            action: {props: {execute_mode: parallel}, tasks: [{set: [{count: 1}]}, !note x, {tasks: [!sleep 1, !fail Broken]}]}
        - {to_state: z, trigger: {event_type: sys.timer}}
  dead: [bad]
  gives: [0, []]

- it: keeps the timers' deadlines and counts, and fires one that came due meanwhile
  metadata: *forgiving
  events: [[4, bad, 0], [8, bad, 2]]
  main:
    state_machine:
      initial_state: a
      states:
        - {name: a, timeout_sec: 3, max_timeout_attempts: 3}
        - {name: b, timeout_sec: 1, on_enter: {tasks: [!sleep '{{ event["data"] }}', !fail Broken]}}
        - {name: z, is_terminal: true}
      transitions:
        - {to_state: b, trigger: {event_type: bad}}
        - trigger: {event_type: sys.timer, action: !timed '{{ event["data"]["retry_count"] }}'}
        - {to_state: z, trigger: {event_type: sys.timer.final}}
  dead: [bad, bad]
  gives: [0@3, 1@6, 2@10]

- it: answers a request with 500, for an error in a condition as in an action
  metadata: *forgiving
  orders:
    - [1, request, {event_type: halve, data: text}]
    - [2, request, {event_type: halve, data: 0}]
    - [3, request, {event_type: halve, data: 4}]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: z, is_terminal: true}]
      transitions:
        - to_state: z
          trigger:
            event_type: halve
            condition: '{{ event["data"] >= 0 }}'
            action: {emit_event: {reply_to: '{{ event }}', data: '{{ 8 // event["data"] }}'}}
  answers: ['500: TypeError', '500: ZeroDivisionError', 2]
  dead: [halve, halve]
  gives: []

- it: takes back the automatic transitions that followed the event
  metadata: *forgiving
  events: [[1, go], [1, stop]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: b, on_enter: !note b}, {name: c, on_enter: !fail Broken}, {name: z, is_terminal: true}]
      transitions:
        - {from_state: a, to_state: b, trigger: {event_type: go}}
        - {from_state: b, to_state: c}
        - {from_state: a, to_state: z, trigger: {event_type: stop}}
  dead: [go]
  gives: []

- it: makes a dead letter of a timer's event too, and the timer goes on
  metadata: *forgiving
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 2}, {name: z, is_terminal: true, on_enter: !timed z}]
      transitions: [{to_state: z, trigger: {event_type: sys.timer, action: !down a}}]
  dead: [sys.timer]
  gives: [z@4]

- it: keeps a checkpoint's clock across an event that is taken back
  metadata: *forgiving
  events: [[1, bad], [6, stop]]
  output: '{{ __sys_info__["is_continue_as_new"] }}'
  main:
    state_machine:
      initial_state: a
      states:
        - {name: a, checkpoint_policy: {timeout_sec: 5, enforce: true}}
        - {name: b, on_enter: !fail Broken}
        - {name: z, is_terminal: true}
      transitions: [{to_state: b, trigger: {event_type: bad}}, {to_state: z, trigger: {event_type: stop}}]
  gives: true

- it: still fails for an error that no event caused
  metadata: *forgiving
  main: {state_machine: {initial_state: a, states: [{name: a, on_enter: !fail Early}]}}
  dead: []
  fails: Early

- it: still fails when the machine's own time is up in a callback
  metadata: *forgiving
  events: [[1, go]]
  main:
    state_machine:
      initial_state: a
      timeout_sec: 2
      states: [{name: a}]
      transitions: [{trigger: {event_type: go, action: !sleep 9}}]
  fails: StateMachineTimeoutError

- it: answers a request with 500 when the run fails, by default
  orders: [[1, request, {event_type: go}]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}]
      transitions: [{trigger: {event_type: go, action: !fail Broken}}]
  answers: ['500: Broken']
  dead: []
  fails: Broken
