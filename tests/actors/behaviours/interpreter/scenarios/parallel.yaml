- it: starts children in written order and resumes them as their waits end
  main:
    props: {execute_mode: parallel}
    tasks:
      - tasks: [!note a, !sleep 2, !timed a]
      - tasks: [!note b, !sleep 1, !sleep 1, !timed b]
      - tasks: [!note c, !note c, !sleep 1, !timed c]
  gives: [a, b, c, c, c@1, a@2, b@2]

- it: lets the first of two equal timers finish its turn before the second fires
  main:
    props: {execute_mode: parallel}
    tasks:
      - tasks: [!sleep 5, {set: []}, {set: []}, {set: []}, !emit bell]
      - wait_for: {event: {event_type: bell}, timeout_sec: 5}
        output: {data: '{{ _ and _["event_type"] }}', as: log}
  gives: bell

- it: lists results in written order whatever the order of their ends
  main:
    loop: {in: [3, 1, 2], execute_mode: parallel, do: {wait_for: {timeout_sec: '{{ item }}'}, output: {data: '{{ item }}'}}}
    output: {as: log}
  gives: [3, 1, 2]

- it: shows a child its own writes first and then those of finished siblings
  context: {a: 0, b: 0}
  main:
    props: {execute_mode: parallel}
    tasks:
      - tasks: [{set: [{a: mine}]}, !note '{{ [a, b] }}', !sleep 2, !note '{{ [a, b] }}']
      - tasks: [{set: [{a: other}, {b: other}]}, !sleep 1]
  output: '{{ log + [a] }}'
  gives: [[mine, 0], [mine, other], mine]

- it: lands the writes of a child that fails and drops those of the cancelled
  main:
    props: {execute_mode: parallel}
    tasks:
      - {tasks: [{set: [{cancelled: 1}]}, !sleep 9], on_error: !catch , output: {as: log}}
      - tasks: [{set: [{failed: 1}]}, !fail Jam]
      - !note never started
    on_error: !catch
  output: '{{ [log, failed, "cancelled" in __context__] }}'
  gives: [[Jam@0], 1, false]

- it: lands nested writes in the enclosing child, to be dropped with it
  main:
    props: {execute_mode: parallel, join_type: any}
    tasks:
      - tasks: [{props: {execute_mode: parallel}, tasks: [{set: [{k: 1}]}]}, !note '{{ k }}', !sleep 9]
      - tasks: [!sleep 1, !note '{{ "k" in __context__ }}']
  output: '{{ log + ["k" in __context__] }}'
  gives: [1, false, false]

- it: gives each child its own copy of a scoped value, however it is changed
  main:
    tasks:
      - set: [{box@: {xs: []}}]
      - props: {execute_mode: parallel}
        tasks:
          - tasks: [{set: [{_x: '{{ box["xs"].append(1) }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{'{{ box["xs"] }}': [2]}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{_h: '{{ box["xs"] }}'}, {_x: '{{ _h.append(3) }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{_x: '{{ [v.append(4) for v in box.values()] }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{_x: '{{ __context__["box"]["xs"].append(5) }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{_x#jinja: '{{ box.xs.append(6) }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{_f: '{{ lambda: box["xs"].append(7) }}'}, {_x: '{{ _f() }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
          - tasks: [{set: [{_h: '{{ box }}'}, {_g: '{{ _h["xs"] }}'}, {_x: '{{ _g.append(8) }}'}]}, !sleep 1, !note '{{ box["xs"] }}']
      - !note '{{ box["xs"] }}'
  gives: [[1], [2], [3], [4], [5], [6], [7], [8], []]

- it: copies scoped values again for nested parallel work
  main:
    tasks:
      - set: [{xs@: []}]
      - loop:
          in: [a, b]
          execute_mode: parallel
          do:
            tasks:
              - set: [{_x: '{{ xs.append(item) }}'}]
              - loop:
                  in: [1, 2]
                  foreach: n
                  execute_mode: parallel
                  do: {tasks: [{set: [{xs@: '{{ xs + [n] }}'}, {_x: '{{ xs.append(0) }}'}]}, !sleep 1, !note '{{ xs }}']}
              - !note '{{ xs }}'
  gives: [[a, 1, 0], [a, 2, 0], [a], [b, 1, 0], [b, 2, 0], [b]]

- it: merges nothing back for a parallel container's output
  main:
    props: {execute_mode: parallel}
    tasks: [{set: [{k@: 1}]}]
    output: {data: '{{ "k" in __context__ }}', as: log}
  gives: false

- it: counts a skip or a caught error as a win
  main:
    tasks:
      - {props: {execute_mode: parallel, join_type: any}, tasks: [!sleep 9, {skip_if: true, set: []}, !note never]}
      - props: {execute_mode: parallel, join_type: any}
        tasks: [!fail Lost, {raise: {}, on_error: {catch: true, do: {set: [{by: handler}]}}}]
      - !timed over
    output: {as: results}
  output: '{{ results[:2] + log }}'
  gives: [null, {by: handler}, over@0]

- it: counts a continued iteration as neither a win nor a loss
  main:
    tasks:
      - loop: {in: [1, 2], execute_mode: parallel, join_type: any, do: !raise continue}
      - loop:
          in: [1, 2, 3]
          execute_mode: parallel
          join_type: any
          do: {raise: {if: '{{ item == 1 }}', type: continue}, output: {data: '{{ item }}'}}
      - loop:
          in: [1, 2]
          execute_mode: parallel
          join_type: any
          do: {tasks: [{raise: {if: '{{ item == 1 }}', error_type: Lost}}, !sleep 1, !raise continue]}
        on_error: !catch
    output: {as: results}
  output: '{{ results[:2] + log }}'
  gives: [null, 2, Lost@1]

- it: ends a parallel loop at a break with the finished iterations in written order
  main:
    loop:
      in: [2, 9, 3, 1]
      execute_mode: parallel
      do:
        tasks: [!sleep '{{ item }}', {set: [{last: '{{ item }}'}]}, {raise: {if: '{{ item == 3 }}', type: break}}]
        output: {data: '{{ item }}'}
    output: {as: results}
  output: '{{ [results, last, (now() - began).seconds] }}'
  gives: [[2, 1], 3, 3]

- it: ends a parallel container at an exit, with null under any
  main:
    tasks:
      - props: {execute_mode: parallel}
        tasks: [!sleep 9, {set: [{a: 1}]}, {switch: {value: 1, default: !raise exit}}, !note never]
      - {props: {execute_mode: parallel, join_type: any}, tasks: [!sleep 9, !raise exit]}
    output: {as: results}
  output: '{{ results + log }}'
  gives: [[{a: 1}], null]

- it: carries continue out of parallel work to the loop around it
  main:
    loop:
      in: [1, 2]
      do: {props: {execute_mode: parallel}, tasks: [{tasks: [!sleep 9, !note never]}, {tasks: [!sleep 1, !raise continue]}]}
    output: {as: results}
  output: '{{ [results, log, (now() - began).seconds] }}'
  gives: [[null, null], [], 2]

- it: carries terminate from a handler through two levels of parallel work, landing its writes
  main:
    props: {execute_mode: parallel}
    on_error: !catch
    tasks:
      - tasks: [{set: [{sibling: 1}]}, !sleep 9]
      - loop:
          in: [1]
          execute_mode: parallel
          do: {raise: {}, on_error: {do: {tasks: [{set: [{own: 1}]}, !sleep 1, !raise terminate]}}}
  output: {own: '{{ own }}', sibling: '{{ sibling }}'}
  gives: {own: 1, sibling: null, terminate_message: ''}

- it: cancels the sync child of a race's loser
  main:
    tasks:
      - props: {execute_mode: parallel, join_type: any}
        tasks:
          - workflow:
              mode: sync
              contents: [{header: !header slow, main: {tasks: [!sleep 5, {emit_event: {target_workflow_id: scene-1}}]}}]
          - !sleep 1
      - {wait_for: {event: {}, timeout_sec: 60}, output: {as: log}}
  gives: null

- it: leaves an event for later if the wait that it woke is cancelled before its turn
  main:
    tasks:
      - props: {execute_mode: parallel, join_type: any}
        tasks: [!await bell, !await bell, {tasks: [{emit_event: {event_type: bell, data: 1}}, {emit_event: {event_type: bell, data: 2}}]}]
      - loop: {in: [1, 2], do: {wait_for: {event: {}, timeout_sec: 0}, output: {data: '{{ _["data"] }}'}}}
        output: {as: log}
  gives: [1, 2]

- it: cancels parallel work nested hundreds of levels deep
  files:
    deep.yaml:
      header: !header deep
      main:
        props: &parallel {execute_mode: parallel}
        tasks:
          - props: *parallel
            tasks:
              - props: *parallel
                tasks:
                  - props: *parallel
                    tasks:
                      - branches:
                          - {if: '{{ n > 0 }}', do: {workflow: {ref: deep, input: {n: '{{ n - 1 }}'}}}}
                          - {else: , do: !sleep 9}
  main:
    props: {execute_mode: parallel, join_type: any}
    tasks: [{workflow: {ref: deep, input: {n: 90}}}, {tasks: [!sleep 1, !timed won]}]
  gives: [won@1]
