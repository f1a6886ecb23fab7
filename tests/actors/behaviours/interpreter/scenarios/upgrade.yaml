- it: keeps the context, the state and kept events, and gives new entries their defaults
  given: {limit: 1}
  input: {limit: 0}
  events: [[1, note, 5, side], [3, go]]
  orders: [[2, upgrade], [2, upgrade]]
  main: &first
    state_machine:
      initial_state: a
      states: [{name: a, on_enter: !note old}, {name: z, is_terminal: true}]
      transitions: [{to_state: z, trigger: {event_type: go}}]
  next:
    context: {log: [reset], extra: '{{ 1 + 1 }}'}
    input: {limit: 9, more: 3}
    output: '{{ [log, limit, extra, more, side["data"], __sys_info__["wfspec_version"]] }}'
    main:
      state_machine:
        initial_state: z
        states: [{name: z, is_terminal: true}, {name: a, on_enter: !note never, on_exit: !note new}]
        transitions:
          - to_state: z
            trigger: {event_type: go, action: {wait_for: {event: {topic: side}}, output: {as: side}}}
  answers: [moved, not chosen]
  gives: [[old, new], 1, 2, 3, 5, '2']

- it: keeps the deadlines of timers by name, starts new ones and drops the others
  orders: [[2, upgrade]]
  main:
    state_machine:
      initial_state: a
      timeout_sec: 12
      states: [{name: a, timers: [{name: gone, timeout_sec: 3}, {name: kept, timeout_sec: 5}]}]
  next:
    main:
      state_machine:
        initial_state: a
        timeout_sec: 99
        states: [{name: a, timers: [{name: kept, timeout_sec: 6}, {name: fresh, timeout_sec: 7}]}]
        transitions:
          - trigger: {event_type: sys.timer.gone, action: !timed gone}
          - trigger: {event_type: sys.timer.kept, action: !timed kept}
          - trigger: {event_type: sys.timer.fresh, action: !timed fresh}
      on_error: !catch
  gives: [kept@5, fresh@9, kept@11, StateMachineTimeoutError@12]

- it: ends a timer that has had more attempts than the new version allows
  orders: [[3.5, upgrade]]
  main: {state_machine: {initial_state: a, states: [{name: a, timeout_sec: 1}]}}
  next:
    main:
      state_machine:
        initial_state: a
        states: [{name: a, timeout_sec: 1, max_timeout_attempts: 2}, {name: z, is_terminal: true, on_enter: !timed z}]
        transitions: [{to_state: z, trigger: {event_type: sys.timer.final}}]
  gives: [z@4]

- it: maps a state that was renamed, and leaves the run alone until it fits
  events: [[9, go]]
  orders:
    - [1, upgrade]
    - [2, upgrade, {map_state: {a: z}}]
    - [3, upgrade, {map_state: {a: b}, id: 'other-*'}]
    - [4, upgrade, {map_state: {a: b}, dry_run: true}]
    - [5, upgrade, {map_state: {a: b}, id: 'scene-?'}]
    - [6, upgrade, {to: '3'}]
  main: *first
  next: &renamed
    main:
      state_machine:
        initial_state: b
        states: [{name: b, on_exit: !note b}, {name: z, is_terminal: true}]
        transitions: [{to_state: z, trigger: {event_type: go}}]
  answers: [--map-state a=NEW, terminal, not chosen, moved, moved, 'refused: no version']
  gives: [old, b]

- it: changes nothing in a dry run
  events: [[9, go]]
  orders: [[1, upgrade, {map_state: {a: b}, dry_run: true}]]
  main: *first
  next: *renamed
  answers: [moved]
  gives: [old]

- it: goes back to an older version
  events: [[9, go]]
  orders: [[1, upgrade, {map_state: {a: b}}], [2, upgrade, {to: '1', map_state: {b: a}}]]
  main: *first
  next: *renamed
  answers: [moved, moved]
  gives: [old]

- it: finds a default that fails, in a dry run too, and the run goes on as it was
  events: [[9, go]]
  orders: [[1, upgrade, {dry_run: true}], [2, upgrade]]
  main: *first
  next: {context: {broken: '{{ 1 / 0 }}'}}
  answers: [ZeroDivisionError, ZeroDivisionError]
  gives: [old]

- it: lets a busy run finish its event, in a state that is gone, before it takes the next
  events: [[1, work], [2, work]]
  orders: [[3, upgrade, {dry_run: true}], [3, upgrade]]
  main:
    state_machine:
      initial_state: a
      states: [{name: a}, {name: passing, on_enter: {tasks: [!sleep 5, !timed old]}}]
      transitions: [{from_state: a, to_state: passing, trigger: {event_type: work}}, {from_state: passing, to_state: a}]
  next:
    main:
      state_machine:
        initial_state: a
        states: [{name: a}, {name: z, is_terminal: true, on_enter: !timed new}]
        transitions: [{to_state: z, trigger: {event_type: work}}]
  answers: [pending, pending]
  gives: [old@6, new@6]

- it: leaves a run whose machine is not its main
  orders: [[1, upgrade]]
  events: [[2, go]]
  main: {tasks: [*first]}
  next: {main: *first}
  answers: [not in a state machine]
  gives: [old]

- it: leaves a machine if the new main is something else
  orders: [[1, upgrade]]
  events: [[2, go]]
  main: *first
  next: {main: !note new}
  answers: [neither a state machine nor a rules engine]
  gives: [old]

- it: takes on the new topic and header, with the events that had been waiting there
  events: [[1, bad, null, side], [1, go, null, side], [3, go]]
  orders: [[2, upgrade], [4, cancel]]
  main: *first
  next:
    metadata: {on_event_error: dead_letter, on_cancel: undo}
    functions: {undo: {main: !work '{{ log }}!'}}
    main:
      state_machine:
        initial_state: a
        event_source_topic: side
        states: [{name: a}]
        transitions:
          - trigger: {event_type: bad, action: {tasks: [!note bad, !fail Broken]}}
          - trigger: {event_type: go, action: !timed go}
  dead: [bad]
  finished: ["['old', 'go@2']!"]
  fails: Cancelled

- it: starts the clock of the new version's checkpoint policy
  events: [[9, go]]
  orders: [[1, upgrade]]
  main: *first
  output: '{{ __sys_info__["is_continue_as_new"] }}'
  next:
    main:
      state_machine:
        initial_state: a
        states: [{name: a, checkpoint_policy: {timeout_sec: 5, enforce: true}}, {name: z, is_terminal: true}]
        transitions: [{to_state: z, trigger: {event_type: go}}]
  gives: true

- it: keeps a live engine's facts and deadline, tries its new rules, and fires no old one again
  events: [[1, set_facts, {heat: 5}], [3, set_facts, {heat: 9}]]
  orders: [[2, upgrade]]
  output: '{{ [log, derived, (now() - began).seconds] }}'
  main: &live
    rules_engine:
      input: {keep_alive: true, timeout_sec: 10, facts: {heat: 0}}
      rules:
        - &warm {id: warm, if: {with_facts: [heat], expression: '{{ heat > 3 }}'}, then: {set_facts: [{warm: 1}], actions: [!timed warm]}}
    output: {as: derived}
  next:
    main:
      rules_engine:
        input: {keep_alive: true, timeout_sec: 99, facts: {heat: 0, limit: 4}}
        rules:
          - {id: hot, if: {with_facts: [heat, limit], expression: '{{ heat > limit }}'}, then: {actions: [!timed hot]}}
          - *warm
      output: {as: derived}
  answers: [moved]
  gives: [[warm@1, hot@2, hot@3, warm@3], {warm: 1}, 10]

- it: leaves a live engine if the new one is not live
  orders: [[2, upgrade]]
  main: *live
  next: {main: {rules_engine: {rules: [*warm]}}}
  answers: [not live]
  gives: []
