header: {schema_version: 2.0.0, workflow_name: one_text_many_times}
context: {items: [], text: '{{ "x" * 10 ** 7 }}'}
main: {loop: {in: '{{ range(10 ** 15) }}', do: {set: [{items: '{{ items + [text] }}'}]}}}
