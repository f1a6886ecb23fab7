header: {schema_version: 2.0.0, workflow_name: waiter}
output: '{{ answer }}'
main:
  wait_for: {event: {event_type: wake}}
  output: {data: '{{ _["data"] + 1 }}', as: answer}
