header: {schema_version: 2.0.0, workflow_name: endless_loop}
main: {loop: {in: '{{ range(10 ** 15) }}', do: {set: []}}}
