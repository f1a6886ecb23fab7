header: {schema_version: 2.0.0, workflow_name: monitor}
context: {readings: 0, bar: 0}
main:
  state_machine:
    initial_state: alive
    states: [{name: alive, timeout_sec: 86400}, {name: silent, is_terminal: true}]
    transitions:
      - {to_state: silent, trigger: {event_type: sys.timer}}
      - to_state: alive
        trigger:
          event_type: reading
          action: {set: [{readings: '{{ readings + 1 }}'}, {bar: '{{ event["data"]["bar"] }}'}]}
      - trigger:
          event_type: count
          action: {emit_event: {reply_to: '{{ event }}', data: '{{ readings }}'}}
