header: {schema_version: 2.0.0, workflow_name: doze}
input: {rounds: 1, seconds: 1}
main:
  loop:
    in: '{{ range(rounds) }}'
    do: {wait_for: {timeout_sec: '{{ seconds }}'}}
