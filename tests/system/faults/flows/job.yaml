# Two calls that are unsafe to repeat, one on the node and one on a worker; a safe one; a timer; mail to another run.
header: {schema_version: 2.0.0, workflow_name: job}
input: {name: '', url: '', checker: ''}
context: {posted: null, asked: null}
output: '{{ [posted is not None, asked is not None, doubled] }}'
main:
  tasks:
    - activity: {type: http.request, input: {method: POST, url: '{{ url }}', content: '{{ name }}/post'}}
      output: {as: posted}
      on_error: {catch: true}
    - activity:
        type: nats.request
        input: {subject: till, data: '{{ name }}/ask'}
        options: {retry_policy: {timeout_sec: 5}}
      output: {as: asked}
      on_error: {catch: true}
    - activity: {type: double, input: {text: '{{ name }}'}}
      output: {as: doubled}
    - activity: {type: builtin.delay, input: {duration: 0.05}}
    - emit_event: {target_workflow_id: '{{ checker }}', event_type: job_done}
