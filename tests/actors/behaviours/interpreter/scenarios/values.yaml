- it: builds the context from its entries, then the defaults, then what the caller gave
  context: {base: 1, twice: '{{ base * 2 }}', hidden: context}
  input: {base: 5, hidden: default, kept: '{{ inert }}', unset: , nulled: 3}
  given: {base: 7, nulled: null}
  main: {set: []}
  output: '{{ [base, twice, hidden, kept, unset, nulled] }}'
  gives: [7, 2, default, '{{ inert }}', null, null]

- it: takes an empty output for none
  main: {set: []}
  output:
  gives: {}

- it: lets no handler see an error in the output
  main: {set: [], on_error: {catch: true}}
  output: '{{ 1 / 0 }}'
  fails: ZeroDivisionError

- it: splits text at its braces
  main: {set: []}
  output: ['{{ 1 }}{{ 2 }}', ' {{ {"a": {"b": 1}} }} ', 'open {{ only', '{{ chr(123) * 2 }}', 'is {{ [None, 2.0] }}']
  gives: ['12', {a: {b: 1}}, 'open {{ only', '{{', 'is [None, 2.0]']

- it: keeps Python values exactly across a wait
  context:
    things: '{{ [(1, 2), {3, 1}, frozenset("ba"), range(3), b"x", 2 ** 70, dt.timedelta(1), {(1, 2): 3, 4: 5}] }}'
  main: {tasks: [{set: [{before: '{{ repr(things) }}'}]}, !sleep 1]}
  output: '{{ [before == repr(things), repr(things[1:3]), things[7][1, 2]] }}'
  gives: [true, "[{1, 3}, frozenset({'a', 'b'})]", 3]

- it: stores iterators and views as lists
  main: {set: [{a: '{{ (n for n in "xy") }}'}, {b: '{{ {"k": 1}.items() }}'}, {c: '{{ zip([1], [2]) }}'}]}
  output: '{{ repr([a, b, c]) }}'
  gives: "[['x', 'y'], [('k', 1)], [(1, 2)]]"

- it: walks a set in the same order in every process
  main: {loop: {in: '{{ {"pear", "fig", "kiwi", "date"} }}', do: {tasks: [!sleep 1, !note '{{ item }}']}}}
  gives: [date, fig, kiwi, pear]

- it: shares nothing between stored values
  context: {a: [[1]], rows: '{{ [[]] * 2 }}', bag: []}
  main:
    tasks:
      - set: [{b: '{{ a }}'}, {_x: '{{ bag.append(a) }}'}]
      - set: [{_x: '{{ a[0].append(2) }}'}, {_y: '{{ rows[0].append(0) }}'}]
      - loop: {in: '{{ a }}', do: {set: [{_x: '{{ item.clear() }}'}]}}
  output: '{{ [a, b, bag, rows] }}'
  gives: [[[1, 2]], [[1]], [[[1]]], [[0], []]]

- it: treats a task-local as a handle
  context: {table: {k: []}}
  main: {set: [{_row: '{{ table["k"] }}'}, {_x: '{{ _row.append(1) }}'}, {'{{ _row[0] }}': 9}]}
  output: '{{ table }}'
  gives: {k: [9]}

- it: keeps a task's result apart from the variable that it went to
  main:
    tasks:
      - {set: [], output: {data: [1], as: first}}
      - set: [{_x: '{{ first.append(2) }}'}]
    output: {as: results}
  output: '{{ [first, results] }}'
  gives: [[1, 2], [[1], {}]]

- it: gives each use of an anchor its own copy
  context: {a: &shared [1], b: *shared}
  main: {set: [{_x: '{{ a.append(2) }}'}]}
  output: '{{ [a, b] }}'
  gives: [[1, 2], [1]]

- it: grows a list by addition without touching its copies
  context: {xs: []}
  main:
    loop: {in: [1, 2], do: {set: [{xs: '{{ xs + [item] }}'}]}}
    output: {as: steps}
  output: '{{ steps }}'
  gives: [{xs: [1]}, {xs: [1, 2]}]

- it: binds a walrus only inside its expression
  main: {set: [{a: '{{ (n := 2) * n }}'}, {b: '{{ "n" in __context__ }}'}]}
  output: '{{ [a, b] }}'
  gives: [4, false]

- it: shows locals and the nearest scope in __context__, and no special name
  context: {k: outer}
  main:
    tasks:
      - set: [{k@: inner}, {_l: 1}]
        output: {data: '{{ [__context__["k"], __context__["_l"], "_" in __context__] }}', as: seen}
  output: '{{ seen }}'
  gives: [inner, 1, false]

- it: puts a scoped write outside every container where the output cannot see it
  main: {set: [{k@: 1}], output: {data: '{{ k }}', as: seen}}
  output: '{{ [seen, "k" in __context__] }}'
  gives: [1, false]

- it: opens no scope for a switch, a branch or a handler
  main:
    tasks:
      - switch: {value: 1, default: {set: [{a@: 1}]}}
      - branches: [{if: true, do: {set: [{b@: 2}]}}]
      - {raise: {}, on_error: {catch: true, do: {set: [{c@: 3}]}}}
      - {loop: {in: [4], do: {set: [{gone@: 0}]}}, output: {data: 4, as: d@}}
      - !note '{{ [a, b, c, d, "gone" in __context__] }}'
  gives: [[1, 2, 3, 4, false]]

- it: lets a container's output read its children's scoped values
  main: {tasks: [{set: [{k@: 5}]}, !sleep 1], output: {data: '{{ k }}', as: seen}}
  output: '{{ seen }}'
  gives: 5

- it: starts each iteration with an empty scope
  main:
    loop: {in: [1, 2], do: {set: [{_x: '{{ log.append("k" in __context__) }}'}, {k@: 1}]}}
  gives: [false, false]

- it: applies modifiers left to right, and on a result from the second one
  context: {n: 2, rule#literal: '{{ n + 1 }}', page: {title: hi}}
  main:
    set: [{a#python#python: '{{ rule }}'}, {b#jinja: "{{ page.title }}{{ nobody }}\n"}, {c#literal: [{k#: '{{ n }}'}]}]
    output: {data: '{{ rule }}', as: d#python#python}
  output: '{{ [a, b, c, d] }}'
  gives: [3, hi, [{k#: '{{ n }}'}], 3]

- it: reports a missed glom path as glom does
  main: {set: [{a#python_glom: '"log.3"'}]}
  fails: PathAccessError

- it: leaves a subscript assignment out of the result, and needs the steps before the last
  context: {plan: {acts: [a]}}
  main:
    tasks:
      - {set: [{'{{ plan["new"] }}': 1}, {'{{ plan["acts"][0] }}': b}], output: {as: stored}}
      - {set: [{'{{ plan["no"]["x"] }}': 1}], on_error: !catch }
      - {set: [{'{{ plan["acts"][1] }}': 1}], on_error: !catch }
      - {set: [{'{{ absent["x"] }}': 1}], on_error: !catch }
  output: '{{ [plan, stored, log] }}'
  gives: [{acts: [b], new: 1}, {}, [KeyError@0, IndexError@0, NameError@0]]

- it: reads the workflow clock through dt too
  main: !sleep 172800
  output: '{{ [(dt.date.today() - began.date()).days, dt.datetime.now(dt.timezone.utc) == now()] }}'
  gives: [2, true]

- it: describes the run and its user
  main: {set: []}
  output:
    - '{{ [__sys_info__[k] for k in ("workflow_id", "wfspec_name", "wfspec_callstack", "is_continue_as_new")] }}'
    - '{{ ["state_machine" in __sys_info__, __user_info__["user_id"], __user_info__["user_org"]] }}'
  gives: [[scene-1, scene, [], false], [false, default, null]]
