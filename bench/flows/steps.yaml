header: {schema_version: 2.0.0, workflow_name: steps}
input: {x: 0}
output: '{{ x }}'
main:
  tasks:
    - {activity: {type: increment, input: {x: '{{ x }}'}}, output: {as: x}}
    - {activity: {type: increment, input: {x: '{{ x }}'}}, output: {as: x}}
    - {activity: {type: increment, input: {x: '{{ x }}'}}, output: {as: x}}
