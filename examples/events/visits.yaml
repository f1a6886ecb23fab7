# One long-lived run for each customer, started by the first visit. It ends after an hour without one.
header:
  schema_version: 2.0.0
  workflow_name: visits
  metadata:
    on_event_error: dead_letter
    triggers:
      - topic: visits
        action: start_or_deliver
        workflow_id: 'visits:{{ event["data"]["name"] }}'

context: {pages: []}
output: '{{ pages }}'

main:
  state_machine:
    event_source_topic: visits
    initial_state: browsing
    states:
      - {name: browsing, timeout_sec: 3600}
      - {name: gone, is_terminal: true}
    transitions:
      - to_state: browsing
        trigger:
          event_type: viewed
          action: {set: [{pages: '{{ pages + [event["data"]["page"]] }}'}]}
      - {to_state: gone, trigger: {event_type: left}}
      - {to_state: gone, trigger: {event_type: sys.timer}}
