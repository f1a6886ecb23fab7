- it: fires a rule again in the same or the next cycle whenever one of its facts changes
  main:
    rules_engine:
      input: {facts: {n: 0}}
      rules:
        - {id: before, if: {with_facts: [n], expression: true}, then: {actions: [!note before]}}
        - {id: count, if: {with_facts: [n], expression: '{{ n < 2 }}'}, then: {set_facts: [{n: {set: [], output: {data: '{{ n + 1 }}'}}}]}}
        - {id: after, if: {with_facts: [n], expression: true}, then: {actions: [!note after]}}
    output: {as: derived}
  output: '{{ log + [derived] }}'
  gives: [before, after, before, after, before, {n: 2}]

- it: allows exactly max_iterations cycles
  main:
    loop:
      in: [3, 2]
      do:
        rules_engine:
          input: {facts: {n: 0}, max_iterations: '{{ item }}'}
          rules: [{id: count, if: {with_facts: [n], expression: '{{ n < 2 }}'}, then: {set_facts: [{n: {set: [], output: {data: '{{ n + 1 }}'}}}]}}]
        output: {set: [{_x: '{{ log.append(_) }}'}]}
        on_error: !catch
  gives: [{n: 2}, RulesIterationLimitError@0]

- it: counts a failing condition as false under not, and shows it nothing unlisted
  context: {limit: 1}
  main:
    rules_engine:
      input: {facts: {a: 1, b: 2}}
      rules:
        - {id: negated, if: {with_facts: [c], expression: {not: '{{ c > 1 }}'}}, then: {set_facts: [{x: 1}]}}
        - {id: unlisted, if: {with_facts: [a], expression: '{{ b == 2 }}'}, then: {set_facts: [{y: 1}]}}
        - {id: variable, if: {with_facts: [a], expression: '{{ limit == 1 }}'}, then: {set_facts: [{z: 1}]}}
        - {id: number, if: {with_facts: [a], expression: '{{ a }}'}, then: {set_facts: [{w: 1}]}}
    output: {as: log}
  gives: {}

- it: lets no condition change a fact behind the engine's back
  main:
    rules_engine:
      input: {facts: {queue: [1, 2]}}
      rules:
        - {id: pops, if: {with_facts: [queue], expression: '{{ queue.pop() == 2 }}'}, then: {set_facts: [{popped: true}]}}
        - {id: reads, if: {with_facts: [queue], expression: '{{ queue == [1, 2] }}'}, then: {set_facts: [{whole: true}]}}
    output: {as: log}
  gives: {popped: true, whole: true}

- it: takes a mapping for a task only if it has the shape of one
  main:
    rules_engine:
      rules:
        - id: r
          if: {with_facts: [], expression: true}
          then: {set_facts: [{task: {set: [{k: 1}]}}, {data: {set: [1], colour: red}}, {two: {set: [], tasks: []}}, {none: null}]}
    output: {as: log}
  gives: {task: {k: 1}, data: {set: [1], colour: red}, two: {set: [], tasks: []}, none: null}

- it: skips the rest of a firing after an error, keeps what it did, and goes on
  main:
    rules_engine:
      rules:
        - {id: a, if: &always {with_facts: [], expression: true}, then: {set_facts: [{kept: 1}, {bad: !fail Jam}, {lost: 1}], actions: [!note never]}}
        - {id: b, if: *always, then: {actions: [!sleep 2, !timed waited, !fail Jam, !note never]}}
        - {id: c, if: *always, then: {set_facts: [{last: 1}]}}
    output: {as: derived}
  output: '{{ log + [derived] }}'
  gives: [waited@2, {kept: 1, last: 1}]

- it: ends the workflow at a terminate in an action
  main:
    tasks:
      - rules_engine: {rules: [{id: a, if: {with_facts: [], expression: true}, then: {actions: [!raise terminate]}}]}
      - !note never
  gives: {result: [], terminate_message: ''}

- it: meets terminate_facts only by non-null assertions, after the whole firing
  main:
    rules_engine:
      input: {facts: {done: seeded}, terminate_facts: [done]}
      rules:
        - {id: a, if: &at_once {with_facts: [], expression: true}, then: {set_facts: [{done: null}], actions: [!note a]}}
        - {id: b, if: *at_once, then: {set_facts: [{done: false}], actions: [!note b]}}
        - {id: c, if: *at_once, then: {actions: [!note never]}}
  gives: [a, b]

- it: runs a resolver once, only when a tested rule needs it, and leaves its fact out of the result
  main:
    tasks:
      - set: [{scoped@: 1}]
      - rules_engine:
          input:
            facts: {price: null, given: 1}
            fact_resolvers:
              price: {tasks: [!sleep 1, !note '{{ ["scoped" in __context__, "given" in __context__] }}'], output: {data: 5}}
              broken: {tasks: [!note broken, !fail Jam]}
              given: !note never
              unused: !note never
          rules:
            - {id: a, if: {with_facts: [price, broken, given], expression: '{{ broken is None }}'}, then: {set_facts: [{a: 1}]}}
            - {id: b, if: {with_facts: [price, broken], expression: '{{ price == 5 }}'}, then: {set_facts: [{b: 1}]}}
        output: {as: derived}
  output: '{{ log + [derived] }}'
  gives: [[false, false], broken, {a: 1, b: 1}]

- it: proves goals in order by the first rule that succeeds, and asks a resolver last
  main:
    rules_engine:
      input:
        run_mode: backward
        facts: {first: null, hopeless: null}
        terminate_facts: [second]
        fact_resolvers: {step: !note never, leaf: {tasks: [!note leaf], output: {data: 1}}}
      rules:
        - {id: s, if: {with_facts: [], expression: true}, then: {set_facts: [{second: 1}], actions: [!note second]}}
        - {id: fails, if: {with_facts: [leaf], expression: '{{ leaf == 2 }}'}, then: {set_facts: [{first: wrong}]}}
        - {id: wins, if: {with_facts: [step], expression: '{{ step }}'}, then: {set_facts: [{first: right}], actions: [!note first]}}
        - {id: late, if: {with_facts: [], expression: true}, then: {set_facts: [{first: late}]}}
        - {id: step, if: {with_facts: [leaf], expression: '{{ leaf == 1 }}'}, then: {set_facts: [{step: true}]}}
    output: {as: derived}
  output: '{{ log + [derived] }}'
  gives: [leaf, first, second, {step: true, first: right, second: 1}]

- it: derives nothing backward without a goal
  main:
    rules_engine:
      input: {run_mode: backward, timeout_sec: 5}
      rules: [{id: a, if: {with_facts: [], expression: true}, then: {set_facts: [{a: 1}]}}]
    output: {data: '{{ [_, now() == began] }}', as: log}
  gives: [{}, true]

- it: stores an event's facts together, and leaves other and later events in the mailbox
  events: [[1, other, 1, in], [2, set_facts, oops, in], [3, set_facts, {a: 1, b: 1}, in], [4, set_facts, {a: 2}, in], [4, set_facts, 2, in]]
  main:
    tasks:
      - rules_engine:
          input: {keep_alive: true, fact_source_topic: in, terminate_facts: [apart]}
          rules: [{id: r, if: {with_facts: [a, b], expression: '{{ a != b }}'}, then: {set_facts: [{apart: true}], actions: [!timed apart]}}]
      - loop: {in: [1, 2], do: {wait_for: {event: {topic: in}, timeout_sec: 9}, output: {set: [{_x: '{{ log.append(_["data"]) }}'}]}}}
  gives: [apart@4, 1, 2]

- it: lets an event clear a derived fact for the rules but not for the result
  events: [[1, set_facts, {alarm: null}]]
  main:
    rules_engine:
      input: {keep_alive: true, timeout_sec: 5}
      rules:
        - {id: a, if: {with_facts: [], expression: true}, then: {set_facts: [{alarm: ringing}]}}
        - {id: b, if: {with_facts: [alarm], expression: '{{ alarm is None }}'}, then: {actions: [!timed cleared]}}
    output: {as: derived}
  output: '{{ log + [derived] }}'
  gives: [cleared@1, {alarm: ringing}]

- it: finishes an evaluation that is under way at the timeout, and takes no further event
  events: [[4, set_facts, {a: 1}], [6, set_facts, {a: 2}]]
  main:
    rules_engine:
      input: {keep_alive: true, timeout_sec: '{{ 5 }}'}
      rules:
        - {id: a, if: {with_facts: [a], expression: '{{ a > 0 }}'}, then: {set_facts: [{b: 1}], actions: [!sleep 3, !timed a]}}
        - {id: b, if: {with_facts: [b], expression: '{{ b > 0 }}'}, then: {actions: [!timed b]}}
  gives: [a@7, b@7]

- it: tries open goals and empty resolvers again after each live event
  events: [[1, set_facts, {noise: 1}], [2, set_facts, {key: 1}]]
  main:
    rules_engine:
      input:
        {run_mode: backward, keep_alive: true, terminate_facts: [open], fact_resolvers: {key: {tasks: [!timed asked], output: {data: null}}}}
      rules: [{id: r, if: {with_facts: [key], expression: '{{ key == 1 }}'}, then: {set_facts: [{open: true}], actions: [!timed open]}}]
  gives: [asked@0, asked@1, open@2]

- it: lets a live engine take what a machine on its topic passes over
  events: [[1, set_facts, {hot: true}]]
  main:
    props: {execute_mode: parallel, join_type: any}
    tasks:
      - state_machine: {initial_state: a, states: [{name: a}, {name: z, is_terminal: true}], transitions: [{to_state: z, trigger: {event_type: alarm}}]}
      - rules_engine:
          input: {keep_alive: true}
          rules: [{id: r, if: {with_facts: [hot], expression: '{{ hot is True }}'}, then: {actions: [!emit alarm]}}]
    output: {as: log}
  gives: z
