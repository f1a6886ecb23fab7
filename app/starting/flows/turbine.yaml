# One run for each wind turbine. Its first reading starts it, and it lives for as long as the turbine does.
header:
  schema_version: 2.0.0
  workflow_name: turbine
  metadata:
    on_event_error: dead_letter
    triggers:
      - topic: turbines
        action: start_or_deliver
        workflow_id: 'turbine:{{ event["data"]["turbine"] }}'

context: {readings: 0, celsius: null}

main:
  state_machine:
    event_source_topic: turbines
    initial_state: normal
    states:
      - name: normal
        timers: [{name: silence, timeout_sec: 30}]
      - name: silent
      - name: overheated
        on_enter:
          workflow:
            ref: repair
            mode: async
            input: {turbine: '{{ __sys_info__["workflow_id"] }}', celsius: '{{ celsius }}'}
    transitions:
      - from_state: [normal, silent]
        to_state: overheated
        trigger:
          event_type: reading
          condition: '{{ event["data"]["celsius"] > 90 }}'
          action: &record
            set:
              - readings: '{{ readings + 1 }}'
              - celsius: '{{ event["data"]["celsius"] }}'
      - {from_state: [normal, silent], to_state: normal, trigger: {event_type: reading, action: *record}}
      - {from_state: normal, to_state: silent, trigger: {event_type: sys.timer.silence}}
      - {from_state: overheated, trigger: {event_type: reading, action: *record}}
      - {from_state: overheated, to_state: normal, trigger: {event_type: repaired}}
      - trigger:
          event_type: report
          action:
            emit_event:
              reply_to: '{{ event }}'
              data:
                state: '{{ __sys_info__["state_machine"]["current_state"] }}'
                celsius: '{{ celsius }}'
                readings: '{{ readings }}'
