header: {schema_version: 2.0.0, workflow_name: quadratic_search}
main: {set: [{found: '{{ re.findall(r"\w+[@#]", "a" * 10 ** 7) }}'}]}
