# Slow on purpose, so that there is time to kill it and watch it carry on.
header: {schema_version: 2.0.0, workflow_name: countdown}
input: {seconds: 6}
context: {counted: []}
output: '{{ counted }}'

main:
  loop:
    in: '{{ range(seconds, 0, -1) }}'
    foreach: n
    do:
      tasks:
        - task_name: count
          set:
            - _left#: '{{ n }}'
            - counted: '{{ counted + [n] }}'
        - task_name: pause
          wait_for: {timeout_sec: 1}
