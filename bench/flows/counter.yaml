header:
  schema_version: 2.0.0
  workflow_name: counter
  metadata:
    triggers:
      - {topic: counters, workflow_id: '{{ event["data"]["id"] }}', action: start_or_deliver}
context: {total: 0}
main:
  state_machine:
    initial_state: counting
    event_source_topic: counters
    states: [{name: counting}]
    transitions:
      - trigger:
          event_type: add
          action: {set: [{total: '{{ total + event["data"]["amount"] }}'}]}
      - trigger:
          event_type: add_and_tell
          action:
            tasks:
              - set: [{total: '{{ total + event["data"]["amount"] }}'}]
              - emit_event: {reply_to: '{{ event }}', data: '{{ total }}'}
