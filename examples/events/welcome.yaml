# One run for each customer who signs up. It waits for the address to be confirmed.
header:
  schema_version: 2.0.0
  workflow_name: welcome
  metadata:
    triggers:
      - topic: customers
        event_type: signed_up
        workflow_id: 'welcome:{{ event["data"]["name"] }}'
      - topic: customers
        event_type: confirmed
        action: deliver
        workflow_id: 'welcome:{{ event["data"]["name"] }}'
        hold_sec: 600

input: {name: null}
output: '{{ verdict }}'

main:
  wait_for:
    event: {topic: customers, event_type: confirmed}
    timeout_sec: 86400
  output: {data: '{{ ("welcome, " if _ else "no word from ") + name }}', as: verdict}
