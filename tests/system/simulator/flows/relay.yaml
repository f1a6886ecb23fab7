header: {schema_version: 2.0.0, workflow_name: relay}
input: {name: '', to: '', rounds: 0, pause: 0}
main:
  loop:
    in: '{{ range(rounds) }}'
    do:
      tasks:
        - set: [{charged: null}]
        - activity: {type: charge, input: {what: '{{ name }}/{{ item }}'}}
          output: {as: charged}
          on_error: {catch: true}
        - workflow: {ref: errand, mode: sync, input: {what: '{{ name }}/{{ item }}/errand'}}
          output: {as: errand}
        - wait_for: {timeout_sec: '{{ pause }}'}
          on_error: {catch: true}
        - emit_event:
            target_workflow_id: '{{ to }}'
            event_type: add
            data: {from: '{{ name }}', number: '{{ item }}', charged: '{{ [charged, errand] }}'}
