header: {schema_version: 2.0.0, workflow_name: slow_endless_loop}
main: {loop: {in: '{{ range(10 ** 15) }}', do: {set: [{total: '{{ sum(k * k for k in range(10 ** 5)) }}'}]}}}
