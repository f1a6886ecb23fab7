header:
  schema_version: 2.0.0
  workflow_name: labelled_steps
  metadata:
    labels: {team: billing, customer: 'customer-{{ input["x"] }}'}
input: {x: 0}
output: '{{ x }}'
main:
  tasks:
    - {activity: {type: increment, input: {x: '{{ x }}'}}, output: {as: x}}
    - {activity: {type: increment, input: {x: '{{ x }}'}}, output: {as: x}}
    - {activity: {type: increment, input: {x: '{{ x }}'}}, output: {as: x}}
