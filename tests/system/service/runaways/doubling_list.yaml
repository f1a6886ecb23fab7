header: {schema_version: 2.0.0, workflow_name: doubling_list}
context: {items: [0]}
main: {loop: {in: '{{ range(99) }}', do: {set: [{items: '{{ items + items }}'}]}}}
