header: {schema_version: 2.0.0, workflow_name: fan_out}
main: {loop: {in: '{{ range(10 ** 9) }}', execute_mode: parallel, do: {wait_for: {event: {event_type: never}}}}}
