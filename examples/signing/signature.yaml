# Waits two days at a time for one signature. The loop is the route from `remind` back to `sign`.
name: signature
input_schema:
  type: object
  properties:
    party: {type: string}
    reminders: {type: integer, default: 2}
  required: [party]
tasks:
  - id: sign
    action:
      type: external
      input: {party: "$: input.party"}
      result_schema: {description: "whatever the signing service sends, passed on unread"}
    timeout: 2d
    on_error:
      - code: [external.timeout]
        goto: $remind
    output: "$: self.result"
    switch: end
  - id: remind
    output: "$: (self.previous ?? 0) + 1"
    switch:
      - case: self.output > input.reminders
        raise: {code: unsigned, message: no signature came}
      - goto: $sign
output:
  proof: "$: outputs.sign"
  reminded: "$: outputs.remind ?? 0"
