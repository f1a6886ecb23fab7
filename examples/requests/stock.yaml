# A service with one run for each product. A run takes its requests one at a time, so nothing is sold twice.
header:
  schema_version: 2.0.0
  workflow_name: stock
  metadata:
    on_event_error: dead_letter
    triggers:
      - topic: stock
        action: start_or_deliver
        workflow_id: 'stock:{{ event["data"]["sku"] }}'

context: {left: 5}

main:
  state_machine:
    event_source_topic: stock
    initial_state: open
    states: [{name: open}]
    transitions:
      - trigger:
          event_type: reserve
          condition: '{{ event["data"]["count"] <= left }}'
          action:
            tasks:
              - set: [{left: '{{ left - event["data"]["count"] }}'}]
              - emit_event: {reply_to: '{{ event }}', data: {left: '{{ left }}'}}
      - trigger:
          event_type: reserve
          action:
            emit_event:
              reply_to: '{{ event }}'
              metadata: {error: {code: 422, message: 'only {{ left }} left'}}
