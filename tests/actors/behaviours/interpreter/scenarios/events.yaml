- it: takes an event that is due exactly at the deadline
  events: [[5, bell]]
  main: {wait_for: {event: {}, timeout_sec: 5}, output: {data: '{{ [_["event_type"], _["source"]] }}', as: log}}
  gives: [bell, null]

- it: takes a kept event or gives null at once when the timeout is 0
  main:
    tasks:
      - !emit bell
      - &look {wait_for: {event: {}, timeout_sec: 0}, output: {data: '{{ _ is not None }}'}}
      - *look
    output: {as: log}
  gives: [null, true, false]

- it: tests the topic and the type before the expression
  events: [[1, bell, 1, other], [2, knock, 1], [3, bell, {n: 1}], [4, bell, {n: 2}]]
  main:
    loop:
      in: [2, 1]
      do:
        tasks:
          - wait_for: {event: {event_type: bell, match_expression: '{{ event["data"]["n"] == item }}'}}
          - !timed '{{ item }}'
  gives: [2@4, 1@4]

- it: leaves an event in the mailbox when a match expression fails on it
  events: [[1, bell, 7]]
  main:
    tasks:
      - {wait_for: {event: {match_expression: '{{ event["data"]["n"] == 1 }}'}}, on_error: !catch }
      - {wait_for: {event: {}, timeout_sec: 0}, output: {set: [{_x: '{{ log.append(_["data"]) }}'}]}}
  gives: [TypeError@1, 7]

- it: gives an event to the longest waiter, whether or not it names the type
  events: [[5, bell], [6, bell], [7, bell]]
  main:
    props: {execute_mode: parallel}
    tasks:
      - tasks: [!sleep 3, !await bell, !timed third]
      - tasks: [!sleep 2, {wait_for: {event: {}}}, !timed second]
      - tasks: [!sleep 1, !await bell, !timed first]
  gives: [first@5, second@6, third@7]

- it: sends metadata as it is, whatever its shape
  main:
    loop:
      in: [urgent, [1], {k: 1}, null]
      do:
        tasks: [{emit_event: {metadata: '{{ item }}'}}, {wait_for: {event: {}}}]
        output: {data: '{{ _[1]["metadata"] }}'}
    output: {as: log}
  gives: [urgent, [1], {k: 1}, {}]

- it: keeps the order of one sender's events
  main:
    tasks:
      - workflow:
          mode: sync
          contents:
            - header: !header c
              main: {loop: {in: [a, b, c], do: {emit_event: {target_workflow_id: scene-1, topic: '{{ "t" }}', data: '{{ item }}'}}}}
      - loop: {in: [1, 2, 3], do: {wait_for: {event: {topic: t}}, output: {data: '{{ _["data"] }}'}}}
        output: {as: log}
  gives: [a, b, c]

- it: cannot send to a run that has ended, and suppresses only that
  main:
    tasks:
      - {workflow: {mode: async, contents: [{header: !header c, main: {set: []}}]}, output: {as: child}}
      - !sleep 1
      - {emit_event: {target_workflow_id: '{{ child }}'}, on_error: !catch }
      - {request: {target_workflow_id: '{{ child }}', timeout_sec: 60}, on_error: !catch }
      - {emit_event: {target_workflow_id: '{{ child }}', suppress_error: true}, on_error: !catch }
      - {emit_event: {data: '{{ nobody }}', suppress_error: true}, on_error: !catch }
      - {emit_event: {reply_to: {}, suppress_error: true}, on_error: !catch }
  gives: [EventDeliveryError@1, EventDeliveryError@1, NameError@1, ReplyError@1]

- it: starts one entity for racing senders, and a fresh one once it has ended
  files:
    tally.yaml:
      header: !header tally
      context: {seen: []}
      main:
        tasks:
          - loop: {in: [1, 2], do: {wait_for: {event: {}}, output: {set: [{_x: '{{ seen.append(_["data"]) }}'}]}}}
          - emit_event: {target_workflow_id: scene-1, data: '{{ seen }}'}
  main:
    loop:
      in: [[a, b], [c, d]]
      foreach: pair
      do:
        tasks:
          - loop:
              in: '{{ pair }}'
              execute_mode: parallel
              do: {emit_event: {target_workflow_id: 'tally:1', data: '{{ item }}', entity_workflow: {ref: tally}}}
          - {wait_for: {event: {}}, output: {set: [{_x: '{{ log.append(_["data"]) }}'}]}}
          - !sleep 1
  gives: [[a, b], [c, d]]

- it: ends an entity with the run that started it, not with one that only sent to it
  files:
    idle.yaml: {header: !header idle, main: !sleep 999}
    sender.yaml: {header: !header sender, main: {emit_event: {target_workflow_id: '{{ to }}', entity_workflow: {ref: idle}}}}
    founder.yaml:
      header: !header founder
      main: {emit_event: {target_workflow_id: '{{ to }}', entity_workflow: {ref: idle, mode: detached}}}
  main:
    tasks:
      - emit_event: {target_workflow_id: ours, entity_workflow: {ref: idle}}
      - workflow: {ref: sender, mode: sync, input: {to: ours}}
      - workflow: {ref: sender, mode: sync, input: {to: theirs}}
      - workflow: {ref: founder, mode: sync, input: {to: free}}
      - !sleep 1
      - loop:
          in: [ours, theirs, free]
          do: {emit_event: {target_workflow_id: '{{ item }}'}, on_error: {catch: true, do: !note '{{ item }} is gone'}}
  gives: [theirs is gone]

- it: ignores the source of an entity that is running, and needs it for one that is not
  main:
    tasks:
      - emit_event: {target_workflow_id: up, entity_workflow: {contents: [{header: !header idle, main: !sleep 999}]}}
      - {emit_event: {target_workflow_id: up, entity_workflow: {ref: nowhere}}, on_error: !catch }
      - !sleep 1
      - {emit_event: {target_workflow_id: down, suppress_error: true, entity_workflow: {ref: nowhere}}, on_error: !catch }
  gives: [WorkflowSpecError@1]

- it: makes a child's first event of entity_workflow_args
  main:
    workflow:
      mode: sync
      options: {entity_workflow_args: {is_entity_workflow: true, signal_name: desk, signal_input: {event_type: hello, data: 1}}}
      contents:
        - header: !header c
          main: {wait_for: {event: {topic: desk}, timeout_sec: 0}, output: {data: '{{ [_["event_type"], _["data"]] }}', as: it}}
          output: '{{ it }}'
    output: {as: log}
  gives: [hello, 1]

- it: matches replies to concurrent requests in any order, even from another run
  main:
    tasks:
      - workflow:
          mode: async
          contents:
            - header: !header desk
              main:
                tasks:
                  - {loop: {in: [1, 2], do: {wait_for: {event: {}}}}, output: {as: asked}}
                  - emit_event: {reply_to: '{{ asked[1]["metadata"] }}', data: '{{ asked[1]["data"] * 10 }}'}
                  - workflow: {ref: deputy, mode: sync, input: {asked: '{{ asked[0] }}'}}
            - {header: !header deputy, main: {emit_event: {reply_to: '{{ asked }}', data: '{{ asked["data"] * 100 }}'}}}
        output: {as: desk}
      - loop:
          in: [1, 2]
          execute_mode: parallel
          do: {request: {target_workflow_id: '{{ desk }}', data: '{{ item }}', timeout_sec: 60}, output: {data: '{{ _["data"] }}'}}
        output: {as: log}
  gives: [100, 20]

- it: lets a run ask itself, shows no wait the reply, and drops a second one
  main:
    props: {execute_mode: parallel}
    tasks:
      - request: {target_workflow_id: scene-1, topic: ask, reply_topic: back, metadata: {reply_to: forged, k: 1}, timeout_sec: 9}
        output: {data: '{{ [_["topic"], _["event_type"], _["data"], sorted(_["metadata"])] }}'}
      - tasks:
          - {wait_for: {event: {topic: ask}}, output: {as: asked}}
          - emit_event: {reply_to: '{{ asked }}', event_type: answer, data: 1, metadata: {mine: 1}}
          - emit_event: {reply_to: '{{ asked }}', data: 2}
        output: {data: '{{ [asked["metadata"]["reply_to"], asked["metadata"]["k"]] }}'}
      - wait_for: {event: {topic: back}, timeout_sec: 20}
    output: {as: log}
  gives: [[back, answer, 1, [correlation_id, mine]], [scene-1, 1], null]

- it: does not withdraw a request at its timeout, nor fail who answers a run that has ended
  main:
    tasks:
      - workflow:
          mode: sync
          contents: [{header: !header c, main: {request: {target_workflow_id: scene-1, timeout_sec: 2}}}]
        on_error: !catch
      - {wait_for: {event: {}}, output: {as: asked}}
      - emit_event: {reply_to: '{{ asked }}'}
      - !sleep 1
      - !timed answered
  gives: [RequestTimeoutError@2, answered@3]

- it: refuses an entity in a mode that would be waited for
  main: {emit_event: {target_workflow_id: x, entity_workflow: {ref: y, mode: sync}}}
  refused: mode
