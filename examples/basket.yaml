# Starts the service in pricing.yaml, and asks it for all the prices at once.
header: {schema_version: 2.0.0, workflow_name: basket}

input:
  skus: [kettle, teapot, piano, cup, cup]

output:
  lines: '{{ lines }}'
  total: '{{ sum(line["cents"] or 0 for line in lines) }}'

main:
  tasks:
    - task_name: open-service
      workflow: {ref: pricing, mode: async}
      output:
        as: service

    - task_name: price-basket
      loop:
        in: '{{ skus }}'
        foreach: sku
        execute_mode: parallel
        do:
          task_name: ask-price
          request:
            target_workflow_id: '{{ service }}'
            topic: pricing
            event_type: quote
            data: {sku: '{{ sku }}'}
            timeout_sec: 30
          output:
            data: {sku: '{{ sku }}', cents: '{{ _["data"] }}'}
      output:
        as: lines

    - task_name: close-service
      emit_event: {target_workflow_id: '{{ service }}', topic: pricing, event_type: close}
