header:
  schema_version: 2.0.0
  workflow_name: order
  metadata:
    triggers:
      - {stream: TILL, subject: till.ordered}
      - {topic: shop, event_type: ordered, limit: {running: 1}}
input: {name: '', to: ''}
main:
  emit_event:
    target_workflow_id: '{{ to }}'
    event_type: add
    data: {from: '{{ name }}', number: 0}
