header:
  schema_version: 2.0.0
  workflow_name: pump
  metadata:
    on_event_error: dead_letter
    triggers:
      - topic: pumps
        workflow_id: 'pump:{{ event["data"]["pump"] }}'
        action: start_or_deliver
context: {readings: 0, highest: 0, limit: 6}
main:
  state_machine:
    event_source_topic: pumps
    initial_state: normal
    states:
      - name: normal
        timers: [{name: silence, timeout_sec: 3600}]
      - name: overpressure
        on_enter: {set: [{_alarm#: 'pressure is {{ event["data"]["bar"] }} bar'}]}
        timers: [{name: silence, timeout_sec: 3600}]
      - name: silent
      - name: retired
        is_terminal: true
    transitions:
      - to_state: overpressure
        trigger:
          event_type: reading
          condition: '{{ event["data"]["bar"] > limit }}'
          action: &count
            set:
              - readings: '{{ readings + 1 }}'
              - highest: '{{ max(highest, event["data"]["bar"]) }}'
      - {to_state: normal, trigger: {event_type: reading, action: *count}}
      - {to_state: silent, trigger: {event_type: sys.timer.silence}}
      - {to_state: retired, trigger: {event_type: retire}}
      - trigger:
          event_type: report
          action:
            emit_event:
              reply_to: '{{ event }}'
              data:
                state: '{{ __sys_info__["state_machine"]["current_state"] }}'
                readings: '{{ readings }}'
                highest: '{{ highest }}'
                limit: '{{ limit }}'
