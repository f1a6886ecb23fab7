header: {schema_version: 2.0.0, workflow_name: backtracking}
main:
  set: [{found: '{{ bool(re.match("(a+)+$", "a" * 60 + "b")) }}'}]
  on_error: {catch: true}
