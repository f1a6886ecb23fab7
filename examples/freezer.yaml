# A monitor on live rules. Readings arrive as facts, and each rule is tried again when a fact that it lists changes.
header: {schema_version: 2.0.0, workflow_name: freezer}

input: {limit: -15, shift_sec: 28800}
context: {alerts: []}

output:
  alerts: '{{ alerts }}'
  conclusions: '{{ conclusions }}'

main:
  task_name: watch-freezer
  rules_engine:
    input:
      facts: {limit: '{{ limit }}', celsius: -20, door: shut}
      keep_alive: true
      fact_source_topic: sensors
      timeout_sec: '{{ shift_sec }}'
      terminate_facts: [engineer_called]
    rules:
      - id: too-warm
        if:
          with_facts: [celsius, limit]
          expression: '{{ celsius > limit }}'
        then:
          set_facts: [{warm: true}]

      # Facts are never withdrawn, so the opposite case needs a rule too.
      - id: cold-enough
        if:
          with_facts: [celsius, limit]
          expression: '{{ celsius <= limit }}'
        then:
          set_facts: [{warm: false}]

      - id: door-left-open
        if:
          with_facts: [warm, door]
          expression: '{{ warm and door == "open" }}'
        then:
          actions:
            - task_name: alert-kitchen
              set:
                - _alert#: shut the freezer door
                - alerts: '{{ alerts + [_alert] }}'

      - id: compressor-failed
        if:
          with_facts: [warm, door]
          expression: '{{ warm and door == "shut" }}'
        then:
          set_facts: [{engineer_called: true}]
          actions:
            - task_name: call-engineer
              set:
                - _alert#: warm with the door shut, so an engineer is on the way
                - alerts: '{{ alerts + [_alert] }}'
  output:
    as: conclusions
