# Collects a signature from every party, and says who held things up if one never comes.
name: contract
input_schema:
  type: object
  properties:
    parties: {type: array, items: {type: string}, default: [buyer, seller]}
    reminders: {type: integer, minimum: 0, default: 2}
tasks:
  - id: collect
    action:
      type: child_list
      name: signature
      over: "$: map(input.parties, party => {party: party, reminders: input.reminders})"
      result_schema:
        type: object
        properties: {reminded: {type: integer}}
        required: [reminded]
    on_error:
      - code: [unsigned]
        goto: $lapsed
    output: "$: map(self.result, signed => signed.reminded)"
    switch: end
  - id: lapsed
    output: "${ input.parties[error.child_index ?? 0] ?? 'somebody' }: ${ error.message }"
    switch: end
output:
  reminded: "$: outputs.collect"
  problem: "$: outputs.lapsed"
