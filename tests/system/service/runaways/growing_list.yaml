header: {schema_version: 2.0.0, workflow_name: growing_list}
context: {items: []}
main: {loop: {in: '{{ range(10 ** 15) }}', do: {set: [{items: '{{ items + [uuid4() * 1000] }}'}]}}}
