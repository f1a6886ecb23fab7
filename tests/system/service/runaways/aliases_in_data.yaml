header: {schema_version: 2.0.0, workflow_name: aliases_in_data}
context:
  text: '{{ "- &0 x\n" + "".join(f"- &{k + 1} [*{k}, *{k}]\n" for k in range(60)) }}'
main: {set: [{data: '{{ yaml.safe_load(text) }}'}]}
