header: {schema_version: 2.0.0, workflow_name: quick}
input: {n: 0}
output: '{{ doubled }}'
main: {activity: {type: double, input: {n: '{{ n }}'}}, output: {as: doubled}}
