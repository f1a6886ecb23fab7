# A timer, and then a call to a worker.
header: {schema_version: 2.0.0, workflow_name: nap}
input: {seconds: 0}
main:
  tasks:
    - activity: {type: builtin.delay, input: {duration: '{{ seconds }}'}}
    - activity: {type: double, input: {text: z}}
