header:
  schema_version: 2.0.0
  workflow_name: doorman
  metadata:
    triggers:
      - {stream: DOOR, subject: door.opened, action: start_or_deliver, workflow_id: doorman}
main:
  tasks:
    - {wait_for: {event: {}}, output: {as: item}}
    - emit_event: {target_workflow_id: '{{ item["data"]["to"] }}', event_type: add, data: '{{ item["data"] }}'}
