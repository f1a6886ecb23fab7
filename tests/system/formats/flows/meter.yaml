header:
  schema_version: 2.0.0
  workflow_name: meter
  metadata:
    triggers:
      - {topic: meters, action: start_or_deliver, workflow_id: '{{ event["data"]["id"] }}'}
context: {readings: []}
output: '{{ readings }}'
main:
  state_machine:
    initial_state: open
    event_source_topic: meters
    states: [{name: open, timeout_sec: 3.0e+9}, {name: shut, is_terminal: true}]
    transitions:
      - trigger: {event_type: read, action: {set: [{readings: '{{ readings + [event["data"]["value"]] }}'}]}}
      - {to_state: shut, trigger: {event_type: shut}}
