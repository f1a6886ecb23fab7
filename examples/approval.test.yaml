# Days of waiting, and each case takes milliseconds.
test_type: integration-test
wfspec: {name: approval}

test_cases:
  - id: an-unanswered-request-lapses
    input: {days: 5}
    expect:
      output: [{decision: lapsed}, {reminders: 3}]

  - id: nobody-grants-their-own-leave
    input: {employee: ada}
    events:
      - {at: 60, event_type: grant, data: {by: ada}}
      - {at: 90000, event_type: refuse, data: {by: manager}}
    expect:
      output: [{decision: refused}, {reminders: 1}]
