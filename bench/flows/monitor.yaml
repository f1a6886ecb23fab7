header: {schema_version: 2.0.0, workflow_name: monitor}
context: {beats: 0}
main:
  state_machine:
    initial_state: alive
    states: [{name: alive, timeout_sec: 86400}, {name: silent, is_terminal: true}]
    transitions:
      - {to_state: silent, trigger: {event_type: sys.timer}}
      - trigger:
          event_type: beat
          action:
            tasks:
              - set: [{beats: '{{ beats + 1 }}'}]
              - emit_event: {reply_to: '{{ event }}', data: '{{ beats }}'}
