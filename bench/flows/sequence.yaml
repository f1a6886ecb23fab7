header: {schema_version: 2.0.0, workflow_name: sequence}
input: {count: 0}
context: {total: 0}
output: '{{ total }}'
main:
  loop:
    in: '{{ range(count) }}'
    do: {activity: {type: increment, input: {x: '{{ total }}'}}, output: {as: total}}
