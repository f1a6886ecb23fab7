# A saga: each step notes how to undo itself, and a failure undoes the finished steps, last first.
header: {schema_version: 2.0.0, workflow_name: order}

input:
  sku: kettle
  quantity: 2
  card: '4242'
  country: Norway

context:
  undo: []

output: '{{ outcome }}'

main:
  tasks:
    - task_name: reserve-stock
      activity:
        type: reserve_stock
        input: {sku: '{{ sku }}', quantity: '{{ quantity }}'}
      output:
        set:
          - undo: '{{ undo + ["reservation"] }}'
        as: reservation

    - task_name: charge-card
      activity:
        type: charge_card
        input: {card: '{{ card }}', cents: '{{ reservation["cents"] }}'}
      output:
        set:
          - undo: '{{ undo + ["charge"] }}'
        as: charge

    - task_name: book-courier
      activity:
        type: book_courier
        input: {country: '{{ country }}'}
      output:
        data: {status: shipped, cents: '{{ charge["cents"] }}', courier: '{{ _ }}'}
        as: outcome

  on_error:
    catch: true
    do:
      tasks:
        - task_name: compensate
          loop:
            in: '{{ reversed(undo) }}'
            foreach: step
            do:
              switch:
                value: '{{ step }}'
                cases:
                  - match: charge
                    do:
                      task_name: refund-card
                      activity:
                        type: refund_card
                        input: {charge: '{{ charge }}'}
                  - match: reservation
                    do:
                      task_name: release-stock
                      activity:
                        type: release_stock
                        input: {reservation: '{{ reservation }}'}
          output:
            as: undone

        - task_name: give-up
          set:
            - outcome:
                status: cancelled
                reason: '{{ _["error_message"] }}'
                undone: '{{ undone }}'
