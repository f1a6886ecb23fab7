header: {schema_version: 2.0.0, workflow_name: sets}
input: {count: 1}
context: {total: 0}
output: '{{ total }}'
main:
  loop:
    in: '{{ range(count) }}'
    do: {set: [{total: '{{ total + 1 }}'}]}
