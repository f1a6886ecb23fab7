header:
  schema_version: 2.0.0
  workflow_name: slow_trigger
  metadata:
    triggers: [{topic: words, match_expression: '{{ bool(re.match("(a+)+$", event["data"])) }}'}]
main: {set: []}
