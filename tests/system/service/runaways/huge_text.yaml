header: {schema_version: 2.0.0, workflow_name: huge_text}
main: {set: [{text: '{{ "x" * 10 ** 11 }}'}]}
