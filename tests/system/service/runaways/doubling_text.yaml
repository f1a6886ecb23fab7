header: {schema_version: 2.0.0, workflow_name: doubling_text}
context: {text: x}
main: {loop: {in: '{{ range(99) }}', do: {set: [{text: '{{ text + text }}'}]}}}
