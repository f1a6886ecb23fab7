header:
  schema_version: 2.0.0
  workflow_name: pump
  metadata:
    labels: {site: 'site-{{ input["number"] % 100 }}', serial: 'SN{{ input["number"] }}'}
input: {number: 0}
context: {notices: 0}
main:
  state_machine:
    initial_state: fine
    states: [{name: fine, timeout_sec: 86400}, {name: alarm}]
    transitions:
      - {from_state: fine, to_state: alarm, trigger: {event_type: sys.timer}}
      - {to_state: alarm, trigger: {event_type: high}}
      - trigger: {event_type: notice, action: {set: [{notices: '{{ notices + 1 }}'}]}}
