# One run for each request. It asks two other services, and its output is the response.
header:
  schema_version: 2.0.0
  workflow_name: checkout
  metadata:
    triggers:
      - {topic: shop, event_type: checkout}

input: {sku: null, count: 1}
output: {cents: '{{ price * count }}', left: '{{ stock["left"] }}'}

main:
  tasks:
    - activity:
        type: nats.request
        input: {subject: prices.get, data: {sku: '{{ sku }}'}}
      output: {as: price}
    - activity:
        type: nats.request
        input: {subject: callboard.request.stock.reserve, data: {sku: '{{ sku }}', count: '{{ count }}'}}
      output: {as: stock}
