header: {schema_version: 2.0.0, workflow_name: many_copies}
context: {text: '{{ "x" * 10 ** 7 }}'}
main: {set: [{size: '{{ len([text.upper() for k in range(10 ** 5)]) }}'}]}
