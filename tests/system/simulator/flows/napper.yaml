header: {schema_version: 2.0.0, workflow_name: napper}
input: {name: '', naps: []}
main:
  loop:
    in: '{{ range(len(naps)) }}'
    do:
      tasks:
        - activity: {type: look_up, input: {what: '{{ name }}/{{ item }}/before/safe'}}
          on_error: {catch: true}
        - wait_for: {timeout_sec: '{{ naps[item] }}'}
          on_error: {catch: true}
        - activity: {type: look_up, input: {what: '{{ name }}/{{ item }}/after/safe'}}
          on_error: {catch: true}
