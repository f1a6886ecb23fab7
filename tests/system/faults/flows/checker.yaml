# Each event is [checker, sender, number]. It notes any that is not its sender's next.
header:
  schema_version: 2.0.0
  workflow_name: checker
  metadata:
    triggers:
      - {topic: default, event_type: count, action: deliver, workflow_id: '{{ event["data"][0] }}'}
context: {next: {}, wrong: [], jobs: 0}
main:
  state_machine:
    initial_state: open
    states: [{name: open}]
    transitions:
      - trigger:
          event_type: count
          action:
            set:
              - _x: '{{ wrong.append(event["data"]) if next.get(event["data"][1], 0) != event["data"][2] else None }}'
              - _y: '{{ next.update({event["data"][1]: event["data"][2] + 1}) }}'
      - trigger: {event_type: job_done, action: {set: [{jobs: '{{ jobs + 1 }}'}]}}
      - trigger:
          event_type: tell
          action:
            emit_event:
              reply_to: '{{ event }}'
              data: {next: '{{ next }}', wrong: '{{ wrong[:10] }}', jobs: '{{ jobs }}'}
