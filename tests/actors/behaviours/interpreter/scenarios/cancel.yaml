- it: ends a run at once if it has no on_cancel, and no handler sees that
  orders: [[1, cancel], [2, cancel]]
  main: {wait_for: {event: {}}, on_error: {catch: true, do: !work handler}}
  answers: [null, has ended (cancelled)]
  finished: []
  fails: Cancelled

- it: runs on_cancel once, on the context, and lets it wait
  metadata: {on_cancel: undo}
  orders: [[1, cancel], [2, cancel]]
  events: [[3, confirmed]]
  functions:
    undo: {main: {tasks: [!work 'free {{ seat }}', !await confirmed, !work 'refund {{ log[0] }}']}}
  main: {tasks: [{set: [{seat: 12}]}, !note card, !sleep 2, !work never]}
  answers: [null, null]
  finished: [free 12, refund card]
  fails: Cancelled

- it: skips on_cancel when the run is terminated
  metadata: {on_cancel: undo}
  orders: [[1, terminate, {reason: enough}]]
  functions: {undo: {main: !work undone}}
  main: !sleep 9
  finished: []
  fails: Terminated
  saying: enough

- it: lets terminate cut on_cancel short
  metadata: {on_cancel: undo}
  orders: [[1, cancel], [2, terminate]]
  functions: {undo: {main: {tasks: [!work first, !sleep 9, !work second]}}}
  main: !sleep 9
  finished: [first]
  fails: Terminated

- it: fails if on_cancel does, and a retry finishes that
  metadata: {on_cancel: undo}
  orders: [[1, cancel], [2, cancel], [3, retry]]
  functions: {undo: {main: {tasks: [!work first, !down second]}}}
  main: {tasks: [!sleep 2, !work never]}
  answers: [null, has ended (failed), null]
  finished: [first, second]
  fails: Cancelled

- it: takes a machine's events away from it, and runs no on_exit
  metadata: {on_cancel: undo}
  orders: [[1, cancel]]
  events: [[2, go]]
  functions: {undo: {main: {tasks: [!await go, !work heard]}}}
  main:
    state_machine:
      initial_state: a
      states: [{name: a, timeout_sec: 1.5, on_exit: !work exit}, {name: z, is_terminal: true}]
      transitions: [{to_state: z, trigger: {event_type: go}}, {to_state: z, trigger: {event_type: sys.timer}}]
  finished: [heard]
  fails: Cancelled

- it: lets each child that is cancelled with the run compensate
  orders: [[1, cancel], [20, cancel]]
  main:
    loop:
      in: [sync, async]
      execute_mode: parallel
      do:
        switch:
          value: '{{ item }}'
          cases:
            - match: sync
              do:
                workflow:
                  mode: sync
                  input: {who: sync}
                  contents: &saga
                    - header: {schema_version: 2.0.0, workflow_name: c, metadata: {on_cancel: undo}}
                      functions: {undo: {main: {tasks: [!sleep 5, !work '{{ who }}']}}}
                      main: !sleep 99
          default: {workflow: {mode: async, input: {who: async}, contents: *saga}}
  finished: [sync, async]
  fails: Cancelled

- it: gives up a failed run only by force
  orders: [[1, terminate], [2, terminate, {force: true}], [3, retry]]
  main: !down a
  answers: [--force, null, has ended (terminated)]
  fails: Terminated
