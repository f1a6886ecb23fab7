# A request for leave waits for a decision. The manager gets a reminder each day; after three, the director is asked.
header: {schema_version: 2.0.0, workflow_name: approval}

input: {employee: ada, days: 5}
context: {reminders: 0, decided_by: null}

output:
  decision: '{{ decision }}'
  decided_by: '{{ decided_by }}'
  reminders: '{{ reminders }}'

main:
  task_name: leave-request
  state_machine:
    initial_state: submitted
    states:
      - name: submitted
      - name: with_manager
        timers:
          - {name: remind, timeout_sec: 86400, max_timeout_attempts: 3}
      - name: with_director
        timeout_sec: 604800
      - {name: granted, is_terminal: true}
      - {name: refused, is_terminal: true}
      - {name: lapsed, is_terminal: true}

    transitions:
      # With no event type, these two are tried at once: a single day off needs nobody's consent.
      - from_state: submitted
        to_state: granted
        trigger: {condition: '{{ days <= 1 }}'}
      - from_state: submitted
        to_state: with_manager

      - from_state: with_manager
        trigger:
          event_type: sys.timer.remind
          action:
            task_name: remind-manager
            set:
              - reminders: '{{ reminders + 1 }}'
              - _reminder#: '{{ employee }} has waited {{ reminders }} day(s) for an answer'
      - from_state: with_manager
        to_state: with_director
        trigger: {event_type: sys.timer.remind.final}
      - from_state: with_director
        to_state: lapsed
        trigger: {event_type: sys.timer}

      - from_state: [with_manager, with_director]
        to_state: granted
        trigger:
          event_type: grant
          condition: '{{ event["data"]["by"] != employee }}'
          action:
            set:
              - decided_by: '{{ event["data"]["by"] }}'
      - from_state: [with_manager, with_director]
        to_state: refused
        trigger:
          event_type: refuse
          action:
            set:
              - decided_by: '{{ event["data"]["by"] }}'
  output:
    as: decision
