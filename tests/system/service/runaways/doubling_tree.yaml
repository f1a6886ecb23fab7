header: {schema_version: 2.0.0, workflow_name: doubling_tree}
context: {tree: 0}
main: {loop: {in: '{{ range(99) }}', do: {set: [{tree: '{{ [tree, tree] }}'}]}}}
