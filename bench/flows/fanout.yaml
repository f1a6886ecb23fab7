header: {schema_version: 2.0.0, workflow_name: fanout}
input: {count: 0}
output: '{{ total }}'
main:
  loop:
    in: '{{ range(count) }}'
    execute_mode: parallel
    do: {activity: {type: increment, input: {x: '{{ item }}'}}}
  output: {data: '{{ sum(_) }}', as: total}
