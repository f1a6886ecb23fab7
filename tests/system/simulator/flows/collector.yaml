header:
  schema_version: 2.0.0
  workflow_name: collector
  metadata:
    triggers:
      - {topic: tray, action: start_or_deliver, workflow_id: collector}
main:
  tasks:
    - {wait_for: {event: {topic: tray}}, output: {as: item}}
    - activity: {type: look_up, input: {what: 'collector/{{ item["data"]["number"] }}/safe'}}
    - emit_event: {target_workflow_id: '{{ item["data"]["to"] }}', event_type: add, data: '{{ item["data"] }}'}
