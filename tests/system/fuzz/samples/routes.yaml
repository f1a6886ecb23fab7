name: kiln
input_schema:
  type: object
  properties:
    degrees: {type: number, default: 900.5}
    label: {type: string, default: bisque}
    pots: {type: array, items: {type: integer}, default: [1, 2]}
tasks:
  - id: plan
    output:
      heat: "$: input.degrees * 2 - 1"
      names: "$: map(input.pots, (pot, place) => pot + place)"
    switch: next
  - id: fire
    action:
      type: fetch
      url: "http://kiln.invalid/${ input.label }"
      body: {heat: "$: outputs.plan.heat"}
      result_schema: {type: object, properties: {done: {type: boolean, default: false}}}
    on_error:
      - {code: [http.5%], goto: $cool}
    switch:
      - {case: "self.result.done", goto: end}
      - {goto: $cool}
  - id: cool
    action: {type: delay, for: 2h}
    switch: end
output: {heat: "$: outputs.plan.heat"}
