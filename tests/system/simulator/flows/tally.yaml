header:
  schema_version: 2.0.0
  workflow_name: tally
  metadata:
    triggers:
      - topic: default
        event_type: add
        action: deliver
        workflow_id: 'tally{{ event["data"]["to"][5:] }}'
        hold_sec: 3600
      - stream: TILL
        subject: till.sold
        as: {event_type: add}
        action: deliver
        workflow_id: 'tally{{ event["data"]["to"][5:] }}'
      - {stream: DOOR, subject: door.paid, as: {event_type: add}, action: deliver, workflow_id: vault}
context: {seen: []}
main:
  state_machine:
    initial_state: open
    states: [{name: open}]
    transitions:
      - trigger: {event_type: add, action: {set: [{_x: '{{ seen.append(event["data"]) }}'}]}}
      - trigger: {event_type: tell, action: {emit_event: {reply_to: '{{ event }}', data: '{{ seen }}'}}}
