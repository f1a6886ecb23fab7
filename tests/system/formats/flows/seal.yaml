name: seal
tasks:
  - id: sign
    action:
      type: external
      result_schema: {type: integer}
    output: "$: self.result"
    switch:
      - case: self.output > 1
        goto: end
      - goto: $sign
output: "$: outputs.sign"
