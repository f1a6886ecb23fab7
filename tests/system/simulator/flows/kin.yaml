header: {schema_version: 2.0.0, workflow_name: kin}
input: {depth: 0, has_stray: false}
main:
  props: {execute_mode: parallel}
  tasks:
    - {wait_for: {event: {}}}
    - {skip_if: '{{ not has_stray }}', workflow: {ref: stray}}
    - skip_if: '{{ depth == 0 }}'
      loop: {in: [1, 2], execute_mode: parallel, do: {workflow: {ref: kin, input: {depth: '{{ depth - 1 }}'}}}}
