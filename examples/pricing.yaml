# A service: it answers requests until it is told to close. Prices creep up with demand.
header: {schema_version: 2.0.0, workflow_name: pricing}

input:
  cents: {kettle: 3900, teapot: 2450, cup: 600}
context: {quoted: 0}
output: {quoted: '{{ quoted }}'}

main:
  state_machine:
    event_source_topic: pricing
    initial_state: open
    states:
      - name: open
      - {name: closed, is_terminal: true}
    transitions:
      - from_state: open
        trigger:
          event_type: quote
          condition: '{{ event["data"]["sku"] in cents }}'
          action:
            task_name: send-price
            emit_event:
              reply_to: '{{ event }}'
              event_type: price
              data: '{{ cents[event["data"]["sku"]] * (10 + quoted // 3) // 10 }}'
            output:
              set:
                - quoted: '{{ quoted + 1 }}'
      - from_state: open
        trigger:
          event_type: quote
          action:
            task_name: send-regrets
            emit_event: {reply_to: '{{ event }}', event_type: not_sold}
      - from_state: open
        to_state: closed
        trigger: {event_type: close}
