header: {schema_version: 2.0.0, workflow_name: quadratic_key}
context: {numbers: '{{ list(range(300_000)) }}'}
main: {set: [{commonest: '{{ max(numbers, key=numbers.count) }}'}]}
