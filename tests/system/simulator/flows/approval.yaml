header:
  schema_version: 2.0.0
  workflow_name: approval
  metadata:
    triggers:
      - {topic: desk, action: deliver, workflow_id: approval, hold_sec: 3600}
      - {stream: DOOR, subject: door.yes, as: {topic: desk}, action: deliver, workflow_id: door-approval, hold_sec: 3600}
input: {name: '', to: '', patience: 0}
context: {verdict: null}
main:
  tasks:
    - wait_for: {event: {topic: desk}, timeout_sec: '{{ patience }}'}
      output: {as: verdict}
      on_error: {catch: true}
    - emit_event:
        target_workflow_id: '{{ to }}'
        event_type: add
        data: {from: '{{ name }}', number: 0, approved: '{{ verdict is not None }}'}
